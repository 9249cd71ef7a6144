// Drives all ranks of a group from the calling thread, and waits when none of them can move.
#pragma once

#include <optional>
#include <span>

#include "host/submit/host_executor.h"

namespace tutti::host {

// Notes the calls in their sessions, for other ranks' stall reports.
void record_calls(std::span<const Task> tasks) noexcept;

class Group {
 public:
  // From here on, stop() on any of the executors waits for run().
  explicit Group(std::span<const Task> tasks) noexcept;
  static Group settling(HostExecutor& executor) noexcept;

  // Records and runs a group of one collective. A small call is little but the way down to the
  // board, so this takes the shortest.
  static Executor* run_alone(const Task& task) noexcept;
  // The same for a group that holds only Sends and Recvs of one executor.
  static Executor* run_transfers(std::span<const Task> tasks) noexcept;

  // Returns the first executor that failed, or null. An executor may be destroyed once its own
  // share has ended, so its fault is copied to `fault` for those who cannot ask it.
  [[gnu::noinline]] Executor* run(std::optional<Fault>* fault = nullptr) noexcept;

 private:
  class Waiter;

  Group() = default;
  // For calls of one executor that have been counted.
  [[gnu::noinline]] static Executor* run_timed(std::span<const Task> tasks) noexcept;
  void add(const Task& task) noexcept;
  void link(HostExecutor& executor) noexcept;
  template <typename Visit>
  void for_each_lane(Visit visit) const noexcept {
    for (HostExecutor* at = first_; at != nullptr; at = at->next_in_group_) visit(at->lane());
  }

  HostExecutor* first_ = nullptr;  // A list through the executors, so that nothing is allocated.
};

}  // namespace tutti::host
