#include "cuda/submit/one_shots.h"

#include <algorithm>

namespace tutti::cuda {
namespace {

// A block of these leaves half its multiprocessor to the next kernel, which can then start early.
constexpr size_t kWarpsInHalf = kOneShotDensity * kBlockThreads / kWarpThreads;
// While there are blocks to spare.
constexpr size_t kWarpsPerBlock = kWarpsInHalf / 2;

size_t lines_of(const Work& work) noexcept {
  return std::max<size_t>(divide_up(segment_bytes_of(work.stamp), sizeof(uint64_t)), 1);
}

// With one line for each thread.
size_t warps_wanted(std::span<const Work> works) noexcept {
  size_t warps = 0;
  for (const Work& work : works) warps += divide_up(lines_of(work), kWarpThreads);
  return warps;
}

// Whole steps bring short calls back to the same few lines, which then stay in the cache.
uint32_t lines_taken(const Work& work, const Geometry& geometry) noexcept {
  return uint32_t(round_up(lines_of(work), geometry.ring_lines / kCallRing));
}

// Gives the calls' warps, which are at most `most`.
size_t deal_warps(std::span<Work> trip, size_t most) noexcept {
  // Each call but one may round its share up.
  const size_t lines_per_thread = divide_up(warps_wanted(trip), most + 1 - trip.size());
  size_t warps = 0;
  for (Work& work : trip) {
    work.first_warp = uint16_t(warps);
    work.warps = uint16_t(divide_up(warps_wanted({&work, 1}), lines_per_thread));
    warps += work.warps;
  }
  return warps;
}

}  // namespace

OneShotGrid deal_one_shots(std::span<Work> works, const Geometry& geometry) noexcept {
  const size_t wanted = warps_wanted(works);
  const size_t blocks = std::min<size_t>(divide_up(wanted, kWarpsPerBlock), geometry.blocks);
  // A thread moves its lines one after the other, so more threads beat an early start.
  const size_t widest = wanted > blocks * kWarpsInHalf
                            ? size_t(kOneShotDensity * geometry.threads / kWarpThreads)
                            : kWarpsInHalf;
  const size_t most_warps = blocks * widest;
  uint32_t lines = 0;
  for (Work& work : works) work.end_line = lines += lines_taken(work, geometry);

  size_t warps_per_block = 0;
  for (uint32_t start = 0; !works.empty();) {
    size_t calls = 1;
    while (calls < std::min(works.size(), most_warps) &&
           works[calls].end_line - start <= geometry.ring_lines / 2) {
      ++calls;
    }
    works[0].trip_calls = uint16_t(calls);
    const size_t for_data = divide_up(deal_warps(works.first(calls), most_warps), blocks);
    const size_t for_stamps = divide_up(calls * geometry.ranks, kWarpThreads);
    warps_per_block = std::max(warps_per_block, for_data + for_stamps);
    start = works[calls - 1].end_line;
    works = works.subspan(calls);
  }
  return {uint32_t(blocks), uint32_t(std::min(warps_per_block, widest) * kWarpThreads)};
}

}  // namespace tutti::cuda
