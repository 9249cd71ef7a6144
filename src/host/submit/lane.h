// One rank's share of the group that is running. One thread at a time drives it, from the first
// add() until leave().
#pragma once

#include <atomic>
#include <vector>

#include "control/executor.h"
#include "control/stopwatch.h"
#include "host/messages/one_sided_calls.h"
#include "host/ops/collectives.h"
#include "host/ops/remote_transfers.h"
#include "host/ops/transfers.h"

namespace tutti::host {

class Lane {
 public:
  // All ranks construct theirs together.
  Lane(Session& session, const Settings& settings, const Connect& connect, Statistics& statistics);

  // Times the group that the call, which has been counted, is about to be added to.
  void time(const Call& call) noexcept;
  // The call must outlast the group.
  [[gnu::noinline]] void add(const Call& call) noexcept;
  // For a collective that is alone in its group. Either finishes it and leaves, or else adds it.
  bool finish_at_once(const Call& call, Stamp stamp) noexcept;
  // The same for a group of nothing but this rank's Sends and Recvs.
  bool transfer_at_once(std::span<const Task> tasks) noexcept;
  // Waits, in place of a call, until the peers have matched the calls that ran ahead of them.
  void add_settling() noexcept;

  Progress advance() noexcept;
  void report_wait(std::chrono::steady_clock::time_point since) noexcept;
  // What the last turn was waiting for. A lane of one island only ever waits for memory.
  bool awaits_network() const noexcept;
  bool awaits_memory() noexcept;
  // After Done.
  bool gave_up() const noexcept { return gave_up_; }
  // Another thread may destroy the lane as soon as this has been called.
  void leave() noexcept;

  // Any thread may call these three. After stop(), no call touches its buffers.
  void wake() noexcept;
  bool is_running() const noexcept { return running_.load(); }
  void stop() noexcept;

  bool staging_is_unused() noexcept {
    return collectives_.staging_is_unused() && transfers_.staging_is_unused();
  }
  void report_unfinished_peers(std::chrono::steady_clock::time_point since) {
    collectives_.report_unfinished_peers(since);
  }

  Context& context() noexcept { return context_; }
  const Context& context() const noexcept { return context_; }
  PeerMemory& peer_memory() noexcept { return peer_memory_; }
  Stopwatch& stopwatch() noexcept { return stopwatch_; }
  OneSidedCalls& one_sided() noexcept { return one_sided_; }
  Board& board() noexcept { return collectives_.board(); }
  const Tuner& tuner() const noexcept { return collectives_.tuner(); }
  std::optional<Algorithm> algorithm_for(const Call& call) const noexcept {
    return collectives_.algorithm_for(call);
  }

 private:
  void enter() noexcept;
  Progress advance_collectives(bool failed);
  [[gnu::cold, gnu::noinline]] void add_bias(const Call& call) const noexcept;
  Progress advance_all(bool failed);
  [[gnu::noinline]] Progress advance_network(Progress within_island, bool failed) noexcept;
  [[gnu::noinline]] bool may_yet_finish() noexcept;
  [[gnu::noinline]] void give_up() noexcept;
  [[gnu::noinline]] void raise_current_exception() noexcept;

  Context context_;
  PeerMemory peer_memory_;
  Collectives collectives_;
  Transfers transfers_;
  RemoteTransfers remote_transfers_;
  OneSidedCalls one_sided_{context_.whole};

  std::vector<const Call*> calls_;  // The collectives.
  size_t next_call_ = 0;
  bool call_has_begun_ = false;
  bool settles_ = false;
  bool gave_up_ = false;
  bool was_stopped_ = false;
  int turns_after_fault_ = 0;  // How many more it gets.
  std::optional<std::chrono::steady_clock::time_point> fault_seen_;
  std::chrono::steady_clock::time_point moved_after_fault_;
  std::atomic<bool> running_{false};
  std::atomic<bool> stopped_{false};
  Stopwatch stopwatch_;
};

}  // namespace tutti::host
