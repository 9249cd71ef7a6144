// How data lies in the tiles of a slot.
//
// Each row in a tile's lower half pairs up with the same row of its upper half, and a lane moves
// one vector of a row: with 32 lanes, there are eight rows of eight vectors. With Simple a tile is
// all data, and a fence and a flag follow the slot. With the other protocols a lane that carries
// flags spreads one vector over its places in a pair of rows, with a flag beside each word. Under
// LL every lane does. Under LL128 only a row's last lane does, which is enough where a row arrives
// whole. A flagged tile is always written whole.
#pragma once

#include "cuda/device/rank.cuh"
#include "protocol/gpu_plan.h"

namespace tutti::cuda {

inline constexpr uint32_t kRowLanes = kRowBytes / sizeof(uint4);
inline constexpr uint32_t kRowPairs = kWarpThreads / kRowLanes;
inline constexpr uint32_t kUpperRowsAt = kRowPairs * kRowBytes;

__device__ inline uint32_t offset_in_row() { return lane_index() % kRowLanes * sizeof(uint4); }

// In a copy, each of a warp's four groups of lanes has tiles to itself. It goes through them in
// strips of one vector for each lane, which are one or several rows.
inline constexpr uint32_t kGroups = 4;
inline constexpr uint32_t kGroupLanes = kWarpThreads / kGroups;
inline constexpr uint32_t kStripBytes = kGroupLanes * sizeof(uint4);
inline constexpr uint32_t kStripPairs = kUpperRowsAt / kStripBytes;

__device__ inline uint32_t offset_in_strip() { return lane_index() % kGroupLanes * sizeof(uint4); }

// Of data in each of a tile's upper rows. In a user's buffer those follow each other without gaps.
constexpr uint32_t upper_row_bytes(Protocol protocol) {
  return (tile_payload(protocol) - kUpperRowsAt) / kRowPairs;
}

__device__ inline bool carries_flags(Protocol protocol) {
  return offset_in_row() >= upper_row_bytes(protocol);
}

// Each 8 bytes of a line may arrive by themselves, so both halves of a tag change from message to
// message. Under LL they are the number alone, as 32 bits of a hash would repeat by chance.
__device__ inline uint64_t message_tag(Protocol protocol, uint64_t call_tag, uint32_t message) {
  const uint64_t base = protocol == Protocol::LL ? 0x100000001U : call_tag;
  return uint64_t{uint32_t(base >> 32) + message} << 32 | (uint32_t(base) + message);
}

// One lane's vectors of a pair of rows.
struct RowPair {
  uint4 lower, upper;

  // `place` is the lane's in the lower row. A flagged row must be stored, and loaded, by one
  // instruction, so the caller has the warp converge first.
  __device__ __forceinline__ static RowPair of_slot(bool wanted, const std::byte* place) {
    return {load_vector_if<true>(wanted, place),
            load_vector_if<true>(wanted, place + kUpperRowsAt)};
  }
  __device__ __forceinline__ static RowPair of_slot(bool wanted, const std::byte* place,
                                                    const RowPair& otherwise) {
    return {load_vector_if<true>(wanted, place, otherwise.lower),
            load_vector_if<true>(wanted, place + kUpperRowsAt, otherwise.upper)};
  }
  __device__ __forceinline__ void to_slot(bool wanted, std::byte* place) const {
    store_vector_if<true>(wanted, place, lower);
    store_vector_if<true>(wanted, place + kUpperRowsAt, upper);
  }

  __device__ __forceinline__ RowPair with_flags(bool carries, uint64_t tag) const {
    const auto low = uint32_t(tag);
    const auto high = uint32_t(tag >> 32);
    return {
        {lower.x, carries ? low : lower.y, carries ? lower.y : lower.z, carries ? high : lower.w},
        {carries ? lower.z : upper.x, carries ? low : upper.y, carries ? lower.w : upper.z,
         carries ? high : upper.w}};
  }
  __device__ __forceinline__ RowPair without_flags(bool carries) const {
    return {{lower.x, carries ? lower.z : lower.y, carries ? upper.x : lower.z,
             carries ? upper.z : lower.w},
            upper};
  }
  // Not 0 if a lane that carries flags has found others than `tag`.
  __device__ __forceinline__ uint32_t difference_from(uint64_t tag) const {
    const auto low = uint32_t(tag);
    const auto high = uint32_t(tag >> 32);
    return (lower.y ^ low) | (lower.w ^ high) | (upper.y ^ low) | (upper.w ^ high);
  }
};

// Where a lane's vectors lie in a tile of plain data, when the whole warp shares the tile.
struct LanePlaces {
  static constexpr int kNowhere = 1 << 30;

  int lower, upper;

  __device__ explicit LanePlaces(Protocol protocol)
      : lower(int(lane_index() * sizeof(uint4))),
        upper(carries_flags(protocol)
                  ? kNowhere
                  : int(kUpperRowsAt + lane_index() / kRowLanes * upper_row_bytes(protocol) +
                        offset_in_row())) {}

  // The tile has `left` bytes, or is whole.
  template <bool kIsSlot>
  __device__ __forceinline__ RowPair load(const std::byte* tile, int left,
                                          const RowPair& otherwise) const {
    return {load_vector_if<kIsSlot>(lower < left, tile + lower, otherwise.lower),
            load_vector_if<kIsSlot>(upper < left, tile + upper, otherwise.upper)};
  }
  template <bool kIsSlot>
  __device__ __forceinline__ void store(std::byte* tile, int left, const RowPair& rows) const {
    store_vector_if<kIsSlot>(lower < left, tile + lower, rows.lower);
    store_vector_if<kIsSlot>(upper < left, tile + upper, rows.upper);
  }
};

}  // namespace tutti::cuda
