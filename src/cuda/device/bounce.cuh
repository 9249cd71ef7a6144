// Brings a user's bytes to a warp's scratch memory and back, at any alignment and length.
#pragma once

#include "cuda/device/move.cuh"
#include "cuda/device/realign.cuh"

namespace tutti::cuda {

// A group copies up to a tile, with aligned vectors at both ends and in one trip to memory. No
// load reaches past the source's end. `kFetches` says that the target is the scratch memory. The
// user's side must not push that and the slots out of the cache.
template <bool kFetches>
__device__ __forceinline__ void copy_unaligned(std::byte* target, const std::byte* source,
                                               uint32_t bytes) {
  constexpr uint32_t kRows = kTileBytes / kStripBytes;
  constexpr uint32_t kEdgeRows = 6;  // For up to 15 bytes before the vectors, and 31 after them.
  const uint32_t lane = lane_index() % kGroupLanes;
  const uint32_t head = min(bytes, uint32_t(-uintptr_t(target) % sizeof(uint4)));
  const uint32_t shift = uintptr_t(source + head) % sizeof(uint4);
  const uint32_t whole = (bytes - head + shift) / sizeof(uint4);
  const uint32_t vectors = shift == 0 || whole == 0 ? whole : whole - 1;
  const std::byte* const from = source + head - shift + offset_in_strip();
  const auto edge_at = [&](uint32_t row) {
    const uint32_t at = row * kGroupLanes + lane;
    return at < head ? at : at + vectors * uint32_t{sizeof(uint4)};
  };
  const auto load = [](bool is_wanted, const std::byte* place) {
    if (kFetches) return load_vector_if<false>(is_wanted, place);
    return is_wanted ? __ldcg(reinterpret_cast<const uint4*>(place)) : uint4{};
  };
  uint4 first[kRows];
  uint4 second[kRows];
  uint8_t edges[kEdgeRows]{};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    const bool is_wanted = row * kGroupLanes + lane < vectors;
    first[row] = load(is_wanted, from + row * kStripBytes);
    second[row] = load(is_wanted && shift != 0, from + row * kStripBytes + sizeof(uint4));
  }
#pragma unroll
  for (uint32_t row = 0; row < kEdgeRows; ++row) {
    if (edge_at(row) < bytes)
      edges[row] = __ldcg(reinterpret_cast<const uint8_t*>(source) + edge_at(row));
  }
  std::byte* const to = target + head + offset_in_strip();
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if (row * kGroupLanes + lane >= vectors) break;
    const uint4 vector = shifted(first[row], second[row], shift);
    if (kFetches) {
      __stcg(reinterpret_cast<uint4*>(to + row * kStripBytes), vector);
    } else {
      store_vector_if<false>(true, to + row * kStripBytes, vector);
    }
  }
#pragma unroll
  for (uint32_t row = 0; row < kEdgeRows; ++row) {
    if (edge_at(row) < bytes) __stcg(reinterpret_cast<uint8_t*>(target) + edge_at(row), edges[row]);
  }
}

// The same in a fifth of the instructions, for the usual case: only the length is odd. That is
// what a small call between hosts spends its time on.
__device__ __forceinline__ void copy_aligned(std::byte* target, const std::byte* source,
                                             uint32_t bytes) {
  constexpr uint32_t kRows = kTileBytes / kStripBytes;
  constexpr uint32_t kEdgeRows = divide_up(sizeof(uint4), kGroupLanes);
  const uint32_t lane = lane_index() % kGroupLanes;
  const uint32_t vectors = bytes / sizeof(uint4);
  const auto edge_at = [&](uint32_t row) {
    return vectors * uint32_t{sizeof(uint4)} + row * kGroupLanes + lane;
  };
  uint4 rows[kRows]{};
  uint8_t edges[kEdgeRows]{};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if (row * kGroupLanes + lane < vectors)
      rows[row] = __ldcg(reinterpret_cast<const uint4*>(source) + (row * kGroupLanes + lane));
  }
#pragma unroll
  for (uint32_t row = 0; row < kEdgeRows; ++row) {
    if (edge_at(row) < bytes)
      edges[row] = __ldcg(reinterpret_cast<const uint8_t*>(source) + edge_at(row));
  }
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if (row * kGroupLanes + lane < vectors)
      __stcg(reinterpret_cast<uint4*>(target) + (row * kGroupLanes + lane), rows[row]);
  }
#pragma unroll
  for (uint32_t row = 0; row < kEdgeRows; ++row) {
    if (edge_at(row) < bytes) __stcg(reinterpret_cast<uint8_t*>(target) + edge_at(row), edges[row]);
  }
}

__device__ __forceinline__ void copy_tile(std::byte* target, const std::byte* source,
                                          uint32_t bytes, bool fetches) {
  if ((uintptr_t(target) | uintptr_t(source)) % sizeof(uint4) == 0)
    return copy_aligned(target, source, bytes);
  if (fetches) return copy_unaligned<true>(target, source, bytes);
  copy_unaligned<false>(target, source, bytes);
}

// Fetches the move's bounced sources, or else delivers its bounced targets.
static __device__ __noinline__ void bounce(Move& move, bool fetches) {
  assume_shared(&move);
  const uint32_t steps = move.combines ? 1 : move.sources;
  __syncwarp();
#pragma unroll 1
  for (uint32_t tile = lane_index() / kGroupLanes; tile < steps << move.tile_shift;
       tile += kGroups) {
    const uint32_t step = tile >> move.tile_shift;
    const uint32_t at = (tile - (step << move.tile_shift)) * kTileBytes;
    const std::byte* const source = fetches ? move.bounced_sources[step] : move.scratch_of(step);
    std::byte* const target = fetches ? move.scratch_of(step) : move.bounced_targets[step];
    const uint32_t bytes = move.operands()[step].bytes;
    if (source == nullptr || target == nullptr || at >= bytes) continue;
    copy_tile(target + at, source + at, min(bytes - at, kTileBytes), fetches);
  }
  __syncwarp();
}

// Points an operand at a user's bytes, or at scratch memory in their place. The entries for bounced
// operands must have been cleared. True if it is bounced.
__device__ __forceinline__ bool place_user_operand(Move& move, Operand& operand, std::byte* buffer,
                                                   uint32_t step, bool is_source,
                                                   bool must_bounce) {
  const bool is_whole = (uintptr_t(buffer) | operand.bytes) % sizeof(uint4) == 0;
  if (operand.bytes == 0 || (is_whole && !must_bounce)) {
    operand.at = buffer;
    operand.access = Access::User;
    return false;
  }
  operand.at = move.scratch_of(step);
  operand.access = Access::Plain;
  if (is_source) {
    move.bounced_sources[step] = buffer;
  } else {
    move.bounced_targets[step] = buffer;
  }
  return true;
}

}  // namespace tutti::cuda
