// The loops in which whole blocks copy bulk data, from one source to several targets. They are
// written for kBlockThreads threads, and a block of twice as many works as two.
#pragma once

#include "cuda/device/memory_order.cuh"

namespace tutti::cuda {

// A block's place among those that share a job.
struct Share {
  uint32_t block, blocks;
  uint32_t* claims;  // If set, a counter at 0 from which the blocks take tiles as they go.
  // If set, a word that cuts the job short once it is not 0, so that a loan never lasts long.
  const uint32_t* poison;

  __device__ Share of_this_half() const {
    if (blockDim.x == kBlockThreads) return *this;
    return {2 * block + threadIdx.x / kBlockThreads, 2 * blocks, nullptr, poison};
  }
};

// A list of buffers, and one offset into all of them.
struct Side {
  std::byte* const* buffers;
  int count;
  size_t offset;

  __device__ std::byte* operator[](int index) const { return buffers[index] + offset; }
};

struct Fan {
  Side sources, targets;
  size_t bytes;
};

// The widest access, up to 16 bytes, that suits all of a fan's buffers, and where it applies.
struct Alignment {
  uint32_t width;
  ByteRange middle;

  __device__ static Alignment of(const Fan& fan) {
    const auto first = uint32_t(uintptr_t(fan.sources[0]));
    uint32_t differences = sizeof(uint4);
#pragma unroll 4
    for (int i = 1; i < fan.sources.count; ++i) differences |= first ^ uintptr_t(fan.sources[i]);
#pragma unroll 4
    for (int i = 0; i < fan.targets.count; ++i) differences |= first ^ uintptr_t(fan.targets[i]);
    const uint32_t lowest = differences & -differences;
    const uint32_t width = lowest == 8 ? 4 : lowest;
    const size_t head = min(size_t{-first & (width - 1)}, fan.bytes);
    return {width, {head, (fan.bytes - head) & ~size_t(width - 1)}};
  }
};

// The place of the thread's element outside the aligned middle, or else the fan's size. These go to
// the last block, which has the fewest tiles.
__device__ __forceinline__ size_t edge_element(const Fan& fan, ByteRange middle, const Share& share,
                                               uint32_t width) {
  const size_t at = size_t{threadIdx.x} * width;
  if (share.block != share.blocks - 1 || at >= fan.bytes - middle.bytes) return fan.bytes;
  return at < middle.offset ? at : at + middle.bytes;
}

// Past L1: slots are rewritten by peers while the kernel runs, and nothing is read twice. Callers
// zero `raw` first, since an array that is only partly set holds its registers through the kernel.
template <typename Raw, int kRows>
__device__ __forceinline__ void load_rows(const std::byte* place, int rows, Raw (&raw)[kRows]) {
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row < rows) raw[row] = __ldcg(reinterpret_cast<const Raw*>(place) + row * kBlockThreads);
  }
}

template <typename Raw, int kRows>
__device__ __forceinline__ void store_rows(const Side& targets, size_t at, int rows,
                                           const Raw (&raw)[kRows],
                                           const std::byte* except = nullptr) {
#pragma unroll 1
  for (int t = 0; t < targets.count; ++t) {
    if (targets[t] == except) continue;
    auto* place = reinterpret_cast<Raw*>(targets[t] + at);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row < rows) __stcg(place + row * kBlockThreads, raw[row]);
    }
  }
}

inline constexpr uint32_t kTilesToClaim = 16;
inline constexpr uint32_t kTilesPerCheck = 16;

// The values of the first two warps' first threads, for all threads.
__device__ __forceinline__ const uint32_t* tell_block(uint32_t value, uint32_t turn) {
  __shared__ uint32_t told[2][2];
  if (threadIdx.x == 0 || threadIdx.x == kWarpThreads)
    told[turn % 2][threadIdx.x / kWarpThreads] = value;
  __syncthreads();
  return told[turn % 2];
}

// Deals a range to the blocks in tiles of up to kRows rows, a row being one access by each thread.
// `visit` gets this thread's offset in the tile's first row, and the rows in which it has work.
template <typename Raw, int kRows, typename Visit>
__device__ __forceinline__ void for_each_tile(ByteRange range, const Share& of_block,
                                              Visit&& visit) {
  const Share share = of_block.of_this_half();
  constexpr uint32_t kBlockRowBytes = kBlockThreads * sizeof(Raw);
  if (range.bytes == 0) return;
  // A small range gets low tiles, so that every block has one.
  uint32_t rows = kRows;
  auto tiles = uint32_t(divide_up(range.bytes, kRows * kBlockRowBytes));
  if (tiles < share.blocks) {
    tiles = share.blocks;
    rows = (uint32_t(divide_up(range.bytes, kBlockRowBytes)) + tiles - 1) / tiles;
  }
  // Multiprocessors differ in speed, so over many tiles equal shares leave the fast ones idle.
  const bool claims = sizeof(Raw) == sizeof(uint4) && share.claims != nullptr &&
                      tiles > kTilesToClaim * share.blocks;
  // Slow warps may have yet to read what the previous job's last turn told them.
  if (claims) __syncthreads();
  const auto poison_at = [&](uint32_t turn) {
    return turn % kTilesPerCheck == 0 && share.poison != nullptr ? load_relaxed(*share.poison) : 0;
  };
#pragma unroll 1
  for (uint32_t tile = share.block, turn = 1; tile < tiles; ++turn) {
    // Each tile makes one claim, which brings the counter back to 0. Another warp
    // looks for poison, and neither waits for its answer until the tile has moved.
    uint32_t answer = 0;
    if (claims && threadIdx.x == 0) answer = atomicInc(share.claims, tiles - 1);
    if (claims && threadIdx.x == kWarpThreads) answer = poison_at(turn);
    if (!claims && poison_at(turn) != 0) return;
    const size_t at =
        size_t{tile} * (rows * kBlockRowBytes) + threadIdx.x % kBlockThreads * sizeof(Raw);
    if (at < range.bytes) {
      visit(range.offset + at, int(min(size_t{rows}, divide_up(range.bytes - at, kBlockRowBytes))));
    }
    if (claims) {
      const uint32_t* const answers = tell_block(answer, turn);
      if (answers[1] != 0) return;
      tile = answers[0];
    }
    tile += share.blocks;
  }
}

template <typename Raw, int kRows>
__device__ __forceinline__ void copy_range(const Fan& fan, ByteRange range, const Share& share) {
  const std::byte* source = fan.sources[0];
  for_each_tile<Raw, kRows>(range, share, [&](size_t at, int rows) {
    Raw raw[kRows]{};
    load_rows(source + at, rows, raw);
    store_rows(fan.targets, at, rows, raw, source);
  });
}

__device__ __forceinline__ void copy(const Fan& fan, const Alignment& alignment,
                                     const Share& share) {
  const ByteRange middle = alignment.middle;
  if (alignment.width == sizeof(uint4)) {
    copy_range<uint4, 12>(fan, middle, share);
  } else if (alignment.width == sizeof(uint32_t)) {
    copy_range<uint32_t, 16>(fan, middle, share);
  } else if (alignment.width == sizeof(uint16_t)) {
    copy_range<uint16_t, 16>(fan, middle, share);
  } else {
    copy_range<uint8_t, 16>(fan, middle, share);
  }
  const size_t at = edge_element(fan, middle, share, 1);
  if (at == fan.bytes) return;
  uint8_t byte[1]{};
  load_rows(fan.sources[0] + at, 1, byte);
  store_rows(fan.targets, at, 1, byte);
}

}  // namespace tutti::cuda
