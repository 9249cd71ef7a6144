// One warp's copy of up to eight tiles, which may belong to different steps. Each group of
// lanes takes two tiles, so that it needs only two sets of addresses for its sixteen loads.
#pragma once

#include "cuda/device/move.cuh"

namespace tutti::cuda {

// The sources are either all flagged, or none is. With `kAccess` of Plain, some may be a user's.
template <Protocol kProtocol, Access kAccess>
class WarpCopy {
 public:
  // False if the flags are long in coming. Nothing has been stored then.
  __device__ __forceinline__ static bool run(Move& move) {
    const Tile first = tile_at(move, lane_index() / kGroupLanes);
    const Tile second = tile_at(move, lane_index() / kGroupLanes + kTilesInFlight / 2);
    RowPair first_rows[kStripPairs];
    RowPair second_rows[kStripPairs];
#pragma unroll 1
    for (uint32_t tries = 1;; ++tries) {
      load(first, first_rows);
      load(second, second_rows);
      if (kAccess != Access::Flagged) break;
      if (!any_in_warp(lacks_flags(first, first_rows) | lacks_flags(second, second_rows))) break;
      if (tries == kTriesWithWholeTiles) return false;
    }
    store(move, first, first_rows);
    store(move, second, second_rows);
    return true;
  }

 private:
  static constexpr uint32_t kPayload = tile_payload(kProtocol);

  struct Tile {
    const Operand* source;
    uint32_t index;  // Within its step.
    int left;        // The step's bytes from the lane's place in the tile's first row on.
    bool exists;
  };

  __device__ __forceinline__ static Tile tile_at(Move& move, uint32_t number) {
    const uint32_t step = number >> move.tile_shift;
    const uint32_t index = number - (step << move.tile_shift);
    const Operand* source = move.operands() + (step < move.sources ? step : 0);
    const int left = step < move.sources ? int(source->bytes - index * kPayload) : 0;
    return {source, index, left - int(offset_in_strip()), left > 0};
  }

  // The lane's places in a tile of plain data.
  static constexpr int lower_at(uint32_t pair) { return int(pair * kStripBytes); }
  __device__ static int upper_at(uint32_t pair) {
    constexpr uint32_t kRowsInStrip = kStripBytes / kRowBytes;
    constexpr uint32_t kData = upper_row_bytes(kProtocol);
    const auto of_strip = int(kUpperRowsAt + pair * kRowsInStrip * kData);
    if constexpr (kRowsInStrip == 1) return of_strip;
    // Plain data has no gaps for the flags of the strip's earlier rows.
    return of_strip - int(offset_in_strip() / kRowBytes * (kRowBytes - kData));
  }
  __device__ static bool carries() {
    return kProtocol != Protocol::Simple && carries_flags(kProtocol);
  }

  __device__ __forceinline__ static void load(const Tile& tile, RowPair (&rows)[kStripPairs]) {
    constexpr bool kIsSlot = kAccess != Access::User;
    const std::byte* const place =
        tile.source->at +
        (tile.index * (kAccess == Access::Flagged ? kTileBytes : kPayload) + offset_in_strip());
    const int upper_left = carries() ? 0 : tile.left;
    if (kAccess == Access::Flagged) __syncwarp();
#pragma unroll
    for (uint32_t pair = 0; pair < kStripPairs; ++pair) {
      if constexpr (kAccess == Access::Flagged) {
        rows[pair] = RowPair::of_slot(tile.exists, place + lower_at(pair));
      } else {
        rows[pair] = {load_vector_if<kIsSlot>(lower_at(pair) < tile.left, place + lower_at(pair)),
                      load_vector_if<kIsSlot>(upper_at(pair) < upper_left, place + upper_at(pair))};
      }
    }
  }

  __device__ __forceinline__ static bool lacks_flags(const Tile& tile,
                                                     const RowPair (&rows)[kStripPairs]) {
    const uint64_t tag = tile.source->tag;
    uint32_t difference = 0;
#pragma unroll
    for (const RowPair& pair : rows) difference |= pair.difference_from(tag);
    return (difference != 0) & tile.exists & carries();
  }

  template <bool kIsSlot>
  __device__ __forceinline__ static void store_plain(std::byte* place, int left,
                                                     const RowPair (&rows)[kStripPairs]) {
    const int upper_left = carries() ? 0 : left;
#pragma unroll
    for (uint32_t pair = 0; pair < kStripPairs; ++pair) {
      store_vector_if<kIsSlot>(lower_at(pair) < left, place + lower_at(pair), rows[pair].lower);
      store_vector_if<kIsSlot>(upper_at(pair) < upper_left, place + upper_at(pair),
                               rows[pair].upper);
    }
  }

  __device__ __forceinline__ static void store(Move& move, const Tile& tile,
                                               RowPair (&rows)[kStripPairs]) {
    const Operand& source = *tile.source;
    const uint32_t targets = tile.exists ? source.targets : 0;
    if (!any_in_warp(targets > 0)) return;
    if constexpr (kAccess == Access::Flagged) {
#pragma unroll
      for (RowPair& pair : rows) pair = pair.without_flags(carries());
    }
    uint32_t turn = 0;
#pragma unroll 1
    do {
      const Operand& target = move.operands()[source.first_target + (turn < targets ? turn : 0)];
      const bool is_wanted = turn < targets && target.at != source.at;
      const bool is_flagged = kProtocol != Protocol::Simple && target.is_flagged();
      std::byte* const place =
          target.at + (tile.index * (is_flagged ? kTileBytes : kPayload) + offset_in_strip());
      if (kProtocol != Protocol::Simple && any_in_warp(is_wanted && is_flagged)) {
        const uint64_t tag = target.tag;
#pragma unroll
        for (uint32_t pair = 0; pair < kStripPairs; ++pair) {
          rows[pair]
              .with_flags(carries(), tag)
              .to_slot(is_wanted && is_flagged, place + lower_at(pair));
        }
      }
      if (is_wanted && target.access == Access::User) store_plain<false>(place, tile.left, rows);
      if (is_wanted && target.access == Access::Plain) store_plain<true>(place, tile.left, rows);
    } while (any_in_warp(++turn < targets));
  }
};

template <Protocol kProtocol, Access kAccess>
__device__ __noinline__ bool try_copy(Move& move) {
  assume_shared(&move);
  return WarpCopy<kProtocol, kAccess>::run(move);
}

template <Protocol kProtocol>
__device__ __forceinline__ bool try_copy_under(Move& move, Access access) {
  if (access == Access::User) return try_copy<kProtocol, Access::User>(move);
  if constexpr (kProtocol != Protocol::Simple) {
    if (access == Access::Flagged) return try_copy<kProtocol, Access::Flagged>(move);
  }
  return try_copy<kProtocol, Access::Plain>(move);
}

// False if flags are long in coming. Nothing has been stored then: call await_last_rows, and retry.
__device__ __forceinline__ bool try_copy_tiles(Move& move, bool is_bounced) {
  Access access = move.operands()->access;
  if (is_bounced && access == Access::User) access = Access::Plain;
  if (move.protocol == Protocol::Simple) return try_copy_under<Protocol::Simple>(move, access);
  return move.protocol == Protocol::LL128 ? try_copy_under<Protocol::LL128>(move, access)
                                          : try_copy_under<Protocol::LL>(move, access);
}

}  // namespace tutti::cuda
