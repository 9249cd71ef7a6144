// Picks how a call runs. Equal arguments give equal answers, so all ranks choose alike.
#pragma once

#include <array>
#include <vector>

#include "base/settings.h"
#include "schedule/pattern.h"
#include "schedule/schedule.h"
#include "tuning/cluster.h"

namespace tutti {

inline constexpr int kMostChannels = 16;

// What an executor runs on. Equal on all ranks.
struct Fabric {
  Medium medium = Medium::CpuMemory;
  Layout layout;
  // The largest segment that the executor's one-shot path holds. Across hosts there is no limit.
  size_t one_shot_capacity = 0;
  LinkCosts network = kDefaultNetwork;
  bool keeps_lines_whole = false;  // A 128-byte store arrives in one piece, as LL128 needs.
  int most_channels = kMostChannels;
  size_t most_chunk_bytes = size_t{4} << 20;  // The largest message that the executor would send.
};

struct Choice {
  Algorithm algorithm = Algorithm::OneShot;
  Protocol protocol = Protocol::LL;  // Of hops within a host. The network carries plain bytes.
  // On one host, how many different schedules to run; each may be spread over more thread blocks.
  int channels = 1;
  size_t chunk_bytes = 0;  // The most that one message should hold: a multiple of 128.

  bool operator==(const Choice&) const = default;
};

struct SizeRange {
  size_t up_to_bytes;
  Choice choice;
};

class Tuner {
 public:
  // Throws if NCCL_ALGO or NCCL_PROTO cannot be understood.
  Tuner(const Fabric& fabric, const Settings& settings);

  // A table look-up. On one host, OneShot is chosen only within the fabric's one_shot_capacity,
  // except on TimeSlicedGpu, which has nothing else. A Barrier gets the choice of an empty
  // AllReduce across hosts, and OneShot on one.
  const Choice& plan(Collective kind, size_t segment_bytes) const noexcept {
    if (size_t(kind) >= ranges_.size()) return barrier_;
    const SizeRange* range = ranges_[size_t(kind)].data();
    while (segment_bytes > range->up_to_bytes) ++range;
    return range->choice;
  }
  Algorithm choose(Collective kind, size_t segment_bytes) const noexcept {
    return plan(kind, segment_bytes).algorithm;
  }

  // Everything that plan() can return for a scheduled collective.
  const std::vector<SizeRange>& ranges(Collective kind) const { return ranges_[size_t(kind)]; }

  // Every algorithm that choose() can return for this collective.
  std::vector<Algorithm> candidates(Collective kind) const;

  // For any Collective, Send, Recv and Barrier included.
  double predict_seconds(Collective kind, size_t segment_bytes) const noexcept;

 private:
  Cluster cluster_;
  Choice barrier_;
  // Ascending, and the last reaches SIZE_MAX.
  std::array<std::vector<SizeRange>, kScheduledCollectiveCount> ranges_;
};

}  // namespace tutti
