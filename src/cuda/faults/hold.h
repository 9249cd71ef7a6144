// The CPU's side of a stream that a failed call holds: its release, and the grace after which the
// kernel traps. It outlives the communicator, as a graph may still be replayed.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string_view>

#include "cuda/faults/board.h"
#include "cuda/rank/context.h"
#include "cuda/rank/stream_order.h"
#include "protocol/gpu_memory.h"

namespace tutti::cuda {

class Hold {
 public:
  // `rank` is the one that the program knows.
  Hold(const Context& context, const StreamOrder& order, RankBoard& board, int rank,
       bool follows_agent, std::optional<double> grace_seconds) noexcept
      : context_(context),
        order_(order),
        board_(board),
        rank_(rank),
        follows_agent_(follows_agent),
        grace_seconds_(grace_seconds) {}

  // Whether a stream waits for rank 0's kernel to do its call.
  bool waits_for_agent() const noexcept;

  void note_fault_returned() noexcept { is_known_ = true; }
  // The program has shown that it knows, so what it has enqueued may run on.
  void release() noexcept;
  // Graphs that are replayed once that work has ended are held again, with the short grace.
  void rearm_when_idle() noexcept;

  // About every 50 ms, on one thread at a time. True if the grace has run out: the caller then
  // calls trap().
  bool tick() noexcept;
  void trap(std::string_view reason) noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  bool has_ended() const noexcept { return order_.query() != driver::kNotReady; }
  void rearm() noexcept;

  const Context& context_;
  const StreamOrder& order_;
  RankBoard& board_;
  int rank_;
  bool follows_agent_;
  std::optional<double> grace_seconds_;
  std::atomic<bool> is_known_ = false, rearms_ = false;

  Clock::time_point last_tick_;
  std::optional<double> held_seconds_;
  double quiet_seconds_ = 0;
  uint64_t releases_seen_ = 0;
};

}  // namespace tutti::cuda
