#pragma once

#include <bitset>
#include <vector>

#include "schedule/pattern.h"
#include "schedule/schedule.h"

namespace tutti {

inline constexpr int kMostChannels = 16;
inline constexpr size_t kMostChunkBytes = size_t{4} << 20;
inline constexpr size_t kChunkUnit = 128;

using AlgorithmSet = std::bitset<kAlgorithmCount>;
using ProtocolSet = std::bitset<kProtocolCount>;

constexpr AlgorithmSet just(Algorithm algorithm) { return {1ULL << unsigned(algorithm)}; }
constexpr ProtocolSet just(Protocol protocol) { return {1ULL << unsigned(protocol)}; }

AlgorithmSet algorithms_where(auto&& holds) {
  AlgorithmSet found;
  for (const Algorithm algorithm : kAllAlgorithms) found[size_t(algorithm)] = holds(algorithm);
  return found;
}

// How a call runs.
struct Choice {
  Algorithm algorithm = Algorithm::OneShot;
  Protocol protocol = Protocol::LL;  // Of hops within a host. The network carries plain bytes.
  // On one host, how many different schedules to run; each may be spread over more thread blocks.
  int channels = 1;
  size_t chunk_bytes = 0;  // The most that one message should hold: a multiple of kChunkUnit.

  bool operator==(const Choice&) const = default;
};

struct SizeRange {
  size_t up_to_bytes;
  Choice choice;

  bool operator==(const SizeRange&) const = default;
};

// Ascending, and the last reaches SIZE_MAX.
using SizeRanges = std::vector<SizeRange>;

inline const Choice& look_up(const SizeRanges& ranges, size_t segment_bytes) noexcept {
  const SizeRange* range = ranges.data();
  while (segment_bytes > range->up_to_bytes) ++range;
  return range->choice;
}

}  // namespace tutti
