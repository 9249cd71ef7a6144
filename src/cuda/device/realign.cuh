// Ragged data starts or ends between two 16-byte boundaries. A warp shifts a tile of it in shared
// memory, so that global memory still sees aligned vectors, and each byte only once.
#pragma once

#include "cuda/device/tile.cuh"

namespace tutti::cuda {

inline constexpr int kVectorBytes = sizeof(uint4);

// The 16 bytes that start `shift` bytes into `first`.
__device__ __forceinline__ uint4 shifted(uint4 first, uint4 second, uint32_t shift) {
  uint32_t words[8]{first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
  const uint32_t bits = shift % 4 * 8;
  return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
          __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], words[4], bits)};
}

// A warp's piece of a user's buffer.
struct alignas(16) Piece {
  std::byte* at;
  int bytes;
  // Of a piece that has been rounded: where its data starts and ends, from `at` on.
  uint16_t start, end;

  __device__ bool is_ragged() const {
    return bytes > 0 && (uintptr_t(at) | uint32_t(bytes)) % kVectorBytes != 0;
  }
  // The aligned vectors to load. They may start early, but never reach past the buffer's end.
  __device__ Piece rounded() const {
    const auto shift = int(uintptr_t(at) % kVectorBytes);
    return {at - shift, (shift + bytes) & -kVectorBytes, uint16_t(shift), uint16_t(shift + bytes)};
  }
};

struct Realignment {
  uint4 tile[kTileBytes / kVectorBytes + 1];
  uint4 rests[kTilesInFlight];  // What each tile has after its whole vectors.

  __device__ __forceinline__ void put(const RowPair& rows, LanePlaces lanes) {
    __syncwarp();
    tile[uint32_t(lanes.lower) / kVectorBytes] = rows.lower;
    if (lanes.upper != LanePlaces::kNowhere)
      tile[uint32_t(lanes.upper) / kVectorBytes] = rows.upper;
    __syncwarp();
  }

  // A branch for each whole number of words spares `shifted` most of its instructions.
  __device__ __forceinline__ RowPair take(LanePlaces lanes, uint32_t shift) const {
    const uint4* const lower = tile + uint32_t(lanes.lower) / kVectorBytes;
    const uint4* const upper = tile + uint32_t(lanes.upper) % kTileBytes / kVectorBytes;
    const auto by = [&](uint32_t word_bytes) {
      const uint32_t bytes = word_bytes | shift % 4;
      return RowPair{shifted(lower[0], lower[1], bytes), shifted(upper[0], upper[1], bytes)};
    };
    if (shift < 8) return shift < 4 ? by(0) : by(4);
    return shift < 12 ? by(8) : by(12);
  }
};

// A warp's shared memory. `Scratch` is a Realignment, or a union that starts with one.
template <typename Scratch>
__device__ Scratch& shared_by_warp() {
  __shared__ Scratch of_warps[kMostBlockThreads / kWarpThreads];
  return of_warps[threadIdx.x / kWarpThreads];
}
template <typename Scratch>
__device__ Realignment& realignment_in() {
  return reinterpret_cast<Realignment&>(shared_by_warp<Scratch>());
}

inline constexpr int kLanesPerRest = kWarpThreads / kTilesInFlight;

// Each lane gives the rounded piece of the tile whose rest it helps to load, and where that starts.
// Inline, as a call would first wait for the loads of the whole vectors.
template <typename Scratch>
__device__ __forceinline__ void load_rests(Piece piece, int tile_at, int payload) {
  constexpr int kBytes = kVectorBytes / kLanesPerRest;
  const int at = min(piece.bytes, tile_at + payload) + int(lane_index() % kLanesPerRest) * kBytes;
  uint8_t bytes[kBytes]{};
#pragma unroll
  for (int i = 0; i < kBytes; ++i) {
    if (at + i >= piece.start && at + i < piece.end)
      bytes[i] = __ldcg(reinterpret_cast<const uint8_t*>(piece.at) + at + i);
  }
  memcpy(reinterpret_cast<uint8_t*>(realignment_in<Scratch>().rests) + lane_index() * kBytes, bytes,
         kBytes);
  __syncwarp();
}

// Turns a tile's `whole` bytes of vectors, and its rest, into its rows.
template <typename Scratch>
__device__ __noinline__ RowPair realign(RowPair rows, LanePlaces lanes, int number, int whole,
                                        uint32_t shift) {
  Realignment& own = realignment_in<Scratch>();
  own.put(rows, lanes);
  if (lane_index() == 0 && whole >= 0) own.tile[uint32_t(whole) / kVectorBytes] = own.rests[number];
  __syncwarp();
  return own.take(lanes, shift);
}

template <typename Scratch>
__device__ __noinline__ void store_ragged_tile(RowPair rows, LanePlaces lanes, std::byte* target,
                                               int bytes) {
  Realignment& own = realignment_in<Scratch>();
  own.put(rows, lanes);
  const auto head = int(-uintptr_t(target) % kVectorBytes);
  const int whole = max(bytes - head, 0) & -kVectorBytes;
  const LanePlaces plain(Protocol::Simple);
  plain.store<false>(target + head, whole, own.take(plain, head));
  // A lane for each byte before the vectors, and for each after them.
  const int edge = int(lane_index()) + (int(lane_index()) < head ? 0 : whole);
  if (edge < bytes) {
    __stcg(reinterpret_cast<uint8_t*>(target) + edge, reinterpret_cast<uint8_t*>(own.tile)[edge]);
  }
  __syncwarp();
}

}  // namespace tutti::cuda
