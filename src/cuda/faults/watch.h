// The CPU's side of the Board: what kernels report goes to the session, and its fault to them.
#pragma once

#include <atomic>

#include "control/island.h"
#include "cuda/rank/placement.h"

namespace tutti::cuda {

class Watch {
 public:
  // `crew` holds the ranks that share this rank's context.
  // Plans park where a time-sliced GPU has peers on other hosts.
  Watch(Island& island, Board& board, RankSet crew, bool plans_park);

  // Raises the fault that a kernel has found, if one has.
  void poll() noexcept;
  // Fails every present and future wait of this rank's kernels, which then hold their streams.
  void fail_waits() noexcept;
  // Kernels that fail from now on leave their outputs as they are.
  void abandon_buffers() noexcept;
  // Ends the waits in the device API's barriers. A fault alone must not, as those kernels would
  // then go on with what never came.
  void release_programs_kernels() noexcept;
  // Whether rank 0's kernel may be using the other ranks' buffers.
  bool agent_is_at_work() const noexcept;
  // Reports the wait that the GPU is in, together with the proxy's if there is one, and gives the
  // ranks of this host that it is for. About every 50 ms, always on the same thread.
  RankSet tick(const Wait* remote = nullptr) noexcept;

  // These two are for the sampler's thread. The first gives the wait that the stream is in, or that
  // a kernel has marked since anyone last looked.
  std::optional<WaitNote> present_wait() noexcept;
  // It counts replays, but a kernel that does not wait may leave it as it is.
  uint64_t calls_seen_running() const noexcept;

 private:
  RankSet take_marks() noexcept;  // It leaves them in marked_ for tick().
  WaitNote wait_note() const noexcept;
  RankSet find_ranks_that_close_gate() const noexcept;
  void open_gate_if_all_arrived() noexcept;
  RankSet find_missing_mandates() const noexcept;
  RankSet take_absent_ranks() noexcept;
  RankSet find_ranks_without_mandate(WaitNote& note) noexcept;

  Island& session_;
  Board& board_;
  RankBoard& own_;
  RankSet crew_;
  bool plans_park_;
  std::vector<int> absent_;  // It has room for all ranks.
  std::atomic<RankSet> marked_{0};
  uint64_t wait_id_ = 0;
  std::chrono::steady_clock::time_point since_, last_seen_;
};

// Session::still_waiting for a set of ranks. The wait's own list is ignored.
void report_wait(Session& session, Wait wait, RankSet absent) noexcept;

}  // namespace tutti::cuda
