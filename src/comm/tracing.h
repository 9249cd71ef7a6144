// Showing calls to profiler plugins and NVTX tools. While no communicator has either, a call only
// looks at is_tracing().
#pragma once

#include <atomic>
#include <list>

#include "comm/batch.h"
#include "comm/kernel_events.h"
#include "comm/setup.h"

namespace tutti::comm {

inline constinit std::atomic<bool> some_rank_has_tracer{false};
// Whoever can use a communicator has seen its creation, and so the store.
inline bool is_tracing() noexcept { return some_rank_has_tracer.load(std::memory_order_relaxed); }

// What watches one rank. A group that holds its events may keep it beyond the communicator.
struct Tracer {
  // Null where nothing does.
  static std::shared_ptr<Tracer> open(const Session& session, const Setup& setup);

  bool has_ranges = false;
  std::unique_ptr<ProfilerPlugin> plugin;
  std::optional<SpanFollower> follower;
  std::array<uint64_t, size_t(Collective::Recv) + 1>
      calls_of_kind{};  // For the thread whose turn it is.
};

// Stands between a group and its batch.
class GroupTrace {
 public:
  GroupTrace() = default;
  GroupTrace(const GroupTrace&) = delete;
  ~GroupTrace() { clear(); }

  static void run_alone(ncclComm_t handle, const Request& request);
  // `depth` counts the open groups.
  void add(Batch& batch, ncclComm_t handle, const Request& request, int depth);
  void run(Batch& batch);
  // Ends the events of a group that does not run.
  void clear() noexcept;

 private:
  struct TracedCall {
    ProfiledCall profiled;
    void* api_event = nullptr;
    void* event = nullptr;
  };
  // A group's calls on one rank that has a plugin.
  struct Share {
    std::shared_ptr<Tracer> tracer;
    std::optional<cuda::Binding> gpu;
    int wanted_events = 0;  // Fixed for the group, so that no event lacks its parent.
    std::vector<TracedCall> calls{};
    void* api_event = nullptr;
    void* event = nullptr;
    void* launch_event = nullptr;
    std::list<std::pair<void*, TimedSpan>> spans{};  // By stream. One that blocks has no timer.
  };

  void add_unranged(Batch& batch, ncclComm_t handle, const Request& request, int depth);
  void run_unranged(Batch& batch);
  Share& share_of(const Communicator& comm, int depth, bool is_captured);
  static TimedSpan* span_for(Share& share, const ProfiledCall& call);
  static void start_events(Share& share);
  static void hand_over_spans(Share& share, std::chrono::nanoseconds blocked_for);

  std::vector<Share> shares_;
  bool has_ranges_ = false;
};

}  // namespace tutti::comm
