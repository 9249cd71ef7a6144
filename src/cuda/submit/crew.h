// The ranks of a communicator that share a CUDA context.
//
// Their kernels wait for each other, so one must not sit behind another in a stream or a hardware
// queue. Where that is likely, the ranks meet on the CPU: a call blocks until its partners have
// come, and whoever completes a match launches once for all of them.
#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/rank/placement.h"
#include "cuda/submit/lane.h"

namespace tutti::cuda {

class Crew {
 public:
  // The one that all ranks of this rank's context get, as long as one of them holds it.
  static std::shared_ptr<Crew> join(std::span<const PeerInfo> peers, int rank,
                                    const Geometry& geometry, const Placement& placement);
  Crew(RankSet members, const Geometry& geometry, const Placement& placement);

  RankSet members() const noexcept { return members_; }
  bool should_meet(std::span<Lane* const> lanes) const noexcept;

  // Returns once the lanes' calls have been launched, or it is better to launch the rest alone.
  // Each lane's order must be marked at the point where its inputs are ready.
  void meet(std::span<Lane* const> lanes);

  // Tells those who meet of transfers that are about to be launched without them.
  void note_launch(const Lane& lane);

  // Whom a member's GPU work was last seen waiting for.
  void note_awaited(int rank, RankSet awaited) noexcept { awaited_[rank] = awaited; }

 private:
  struct Patience;

  bool matches_transfers() const noexcept;
  bool is_served(const Lane& lane) const noexcept;
  RankSet missing_partners(const Lane& lane) const noexcept;
  bool keep_waiting(const Lane& lane, Patience& patience);
  size_t collectives_seated(int rank) const noexcept;
  std::vector<Portion> match_collectives() const;
  std::vector<Portion> match_transfers();
  size_t route_of(const Lane& lane, const Call& transfer) const noexcept;
  void count_launched(const Lane& lane, size_t transfers) noexcept;

  const RankSet members_;
  const Geometry geometry_;
  const bool holds_all_ranks_;
  const bool crowded_;
  std::atomic<bool> meets_on_default_stream_ = true;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<Lane*, kMaxRanks> seats_{};
  std::vector<int> surplus_;  // Per route: the Sends launched, less the Recvs.
  bool transfers_captured_ = false;
  uint64_t unmet_launches_ = 0;
  std::array<std::atomic<RankSet>, kMaxRanks> awaited_{};
};

}  // namespace tutti::cuda
