// Who gives and who gets in each collective. The one-shot schedule and the executors' hand-written
// paths all follow from this. GPU code includes this file too.
#pragma once

#include "base/types.h"

namespace tutti {

// A buffer holds one segment of the call's count, or one segment per rank.
struct Pattern {
  bool root_gives = false;  // Only the root has an input.
  bool root_gets = false;   // Only the root has an output.
  bool scatters = false;    // Input segment p is meant for rank p.
  bool gathers = false;     // Output segment p comes from rank p.
  bool reduces = false;     // The givers' segments are combined in rank order.

  constexpr bool gives(int rank, int root) const noexcept { return !root_gives || rank == root; }
  constexpr bool gets(int rank, int root) const noexcept { return !root_gets || rank == root; }
  constexpr int input_segments(int ranks) const noexcept { return scatters ? ranks : 1; }
  constexpr int output_segments(int ranks) const noexcept { return gathers ? ranks : 1; }
  constexpr int input_segment_for(int getter) const noexcept { return scatters ? getter : 0; }
  constexpr int output_segment_from(int giver) const noexcept { return gathers ? giver : 0; }
};

constexpr Pattern pattern_of(Collective kind) noexcept {
  using enum Collective;
  return {
      .root_gives = kind == Broadcast || kind == Scatter,
      .root_gets = kind == Reduce || kind == Gather,
      .scatters = kind == ReduceScatter || kind == AlltoAll || kind == Scatter,
      .gathers = kind == AllGather || kind == AlltoAll || kind == Gather,
      .reduces = kind == Reduce || kind == ReduceScatter || kind == AllReduce,
  };
}

// A floating-point Avg holds a partial sum of `terms` inputs divided by 2 to this power, so that it
// is never larger than the largest of them. A step multiplies each source by the power of two that
// brings it to the scale of the step's result, which is exact, and adds them. The step that
// completes then divides by the number of ranks at that scale.
constexpr int average_shift(int terms) noexcept {
  int shift = 0;
  while ((1 << shift) < terms) ++shift;
  return shift;
}

// How a message within a host says that it is there: by a flag in each 8-byte store, by one in each
// 128-byte line, or by one after a fence. The values are NCCL's.
enum class Protocol : uint8_t { LL, LL128, Simple };
inline constexpr int kProtocolCount = 3;

constexpr const char* name_of(Protocol protocol) noexcept {
  return protocol == Protocol::LL ? "LL" : protocol == Protocol::LL128 ? "LL128" : "Simple";
}

struct ByteRange {
  size_t offset = 0;
  size_t bytes = 0;
};

// Part `index` of `parts` near-equal parts. Cuts fall on cache lines, so the last may be empty.
constexpr ByteRange part_of(size_t bytes, size_t parts, size_t index) noexcept {
  const size_t stride = round_up(divide_up(bytes, parts), 128);
  const size_t offset = stride * index < bytes ? stride * index : bytes;
  return {offset, bytes - offset < stride ? bytes - offset : stride};
}

}  // namespace tutti
