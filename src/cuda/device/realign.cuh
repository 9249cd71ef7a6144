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

class SharedTile {
 public:
  __device__ SharedTile() {
    constexpr int kVectors = kTileBytes / kVectorBytes + 1;
    __shared__ uint4 tiles_of_warps[kMostBlockThreads / kWarpThreads][kVectors];
    vectors_ = tiles_of_warps[threadIdx.x / kWarpThreads];
  }

  __device__ void put(const RowPair& rows, const LanePlaces& lanes, int bytes) const {
    if (lanes.lower < bytes) vectors_[lanes.lower / kVectorBytes] = rows.lower;
    if (lanes.upper < bytes) vectors_[lanes.upper / kVectorBytes] = rows.upper;
  }
  __device__ uint4 vector_at(int offset, uint32_t shift) const {
    const uint4* const first = vectors_ + uint32_t(offset) % kTileBytes / kVectorBytes;
    return shifted(first[0], first[1], shift);
  }
  __device__ uint8_t* bytes() const { return reinterpret_cast<uint8_t*>(vectors_); }

 private:
  uint4* vectors_;
};

// A tile of a user's input. It is loaded as aligned vectors from just before its start, and then
// the rest of up to 15 bytes, so that no load reaches past the buffer's end.
struct RaggedSource {
  static constexpr int kRestLanes = kVectorBytes / sizeof(uint32_t);

  uint32_t shift;
  int end;  // From the first vector on.

  __device__ RaggedSource(const std::byte* tile, int left, int payload)
      : shift(uintptr_t(tile) % kVectorBytes),
        end(left > 0 ? min(left, payload) + int(shift) : 0) {}

  __device__ int whole_bytes() const { return end & -kVectorBytes; }
  __device__ int rest_at() const {
    return whole_bytes() + int(lane_index() % kRestLanes * sizeof(uint32_t));
  }

  // The lane's word of the rest.
  __device__ __forceinline__ uint32_t load_rest(const std::byte* tile) const {
    const auto* const place = reinterpret_cast<const uint8_t*>(tile - shift + rest_at());
    uint32_t bytes[sizeof(uint32_t)]{};
#pragma unroll
    for (int i = 0; i < int{sizeof(uint32_t)}; ++i) {
      if (rest_at() + i < end) bytes[i] = __ldcg(place + i);
    }
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
  }
};

// Turns what was loaded into the tile's rows. Some lanes bring its rest.
static __device__ __noinline__ RowPair realign(RaggedSource source, Protocol protocol, RowPair rows,
                                               uint32_t rest, bool brings_rest) {
  const SharedTile tile;
  const LanePlaces lanes(protocol);
  __syncwarp();
  tile.put(rows, lanes, source.whole_bytes());
  if (brings_rest) *reinterpret_cast<uint32_t*>(tile.bytes() + source.rest_at()) = rest;
  __syncwarp();
  return {tile.vector_at(lanes.lower, source.shift), tile.vector_at(lanes.upper, source.shift)};
}

// The tile has `left` bytes, or is whole.
static __device__ __noinline__ void store_ragged_tile(std::byte* target, int left,
                                                      Protocol protocol, RowPair rows) {
  const SharedTile tile;
  const int bytes = min(left, int(tile_payload(protocol)));
  __syncwarp();
  tile.put(rows, LanePlaces(protocol), bytes);
  __syncwarp();
  const auto head = int(-uintptr_t(target) % kVectorBytes);
  const int whole = max(bytes - head, 0) & -kVectorBytes;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int at = (half * kWarpThreads + int(lane_index())) * kVectorBytes;
    store_vector_if<false>(at < whole, target + head + at, tile.vector_at(at, head));
  }
  // A lane for each byte before the vectors, and for each after them.
  const int edge = int(lane_index()) + (int(lane_index()) < head ? 0 : whole);
  if (edge < bytes) __stcg(reinterpret_cast<uint8_t*>(target) + edge, tile.bytes()[edge]);
  __syncwarp();
}

}  // namespace tutti::cuda
