// The CPU's side of the Board: what kernels report goes to the session, and its fault to them.
#pragma once

#include "control/session.h"
#include "cuda/setup/placement.h"

namespace tutti::cuda {

class Watch {
 public:
  // `crew` holds the ranks that share this rank's context.
  Watch(Session& session, Board& board, RankSet crew);

  // Raises the fault that a kernel has found, if one has.
  void poll() noexcept;
  // Ends every present and future wait of this rank's kernels and streams.
  void release() noexcept;
  // Kernels that fail from now on leave their outputs as they are.
  void abandon_buffers() noexcept;
  // Whether rank 0's kernel may be using the other ranks' buffers.
  bool agent_is_at_work() const noexcept;
  // Reports the wait that the GPU is in, and gives whom it is for. For the control thread alone.
  RankSet tick() noexcept;

 private:
  RankSet take_absent_ranks() noexcept;
  RankSet find_ranks_without_mandate(WaitNote& note) noexcept;

  Session& session_;
  Board& board_;
  RankBoard& own_;
  RankSet crew_;
  uint64_t wait_id_ = 0;
  std::chrono::steady_clock::time_point since_, last_seen_;
};

// Session::still_waiting for a set of ranks. The wait's own list is ignored.
void report_wait(Session& session, Wait wait, RankSet absent) noexcept;

}  // namespace tutti::cuda
