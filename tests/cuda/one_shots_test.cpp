#include "cuda/submit/one_shots.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>
#include <vector>

namespace tutti::cuda {
namespace {

Work copy_of(size_t bytes) {
  Call call{};
  call.kind = Collective::AllGather;
  call.type = DataType::Uint8;
  call.count = bytes;
  Work work{};
  work.stamp = stamp_of(call);
  return work;
}

void expect_trip_fits(std::span<const Work> trip, uint32_t first_line, OneShotGrid grid,
                      const Geometry& geometry) {
  EXPECT_LE(trip.back().end_line - first_line, geometry.ring_lines / 2);
  uint32_t warps = 0;
  for (Work work : trip) {
    EXPECT_EQ(work.first_warp, warps);
    EXPECT_GE(work.warps, 1);
    warps += work.warps;
    const uint32_t lines = work.end_line - std::exchange(first_line, work.end_line);
    EXPECT_GE(lines * sizeof(uint64_t), segment_bytes_of(work.stamp));
    // A peer may make the same call alone.
    deal_one_shots({&work, 1}, geometry);
    EXPECT_EQ(work.end_line, lines);
  }
  EXPECT_LE(warps * kWarpThreads, grid.blocks * grid.threads);
}

TEST(OneShots, EveryCallGetsWarpsAndLinesWithinItsTrip) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    SCOPED_TRACE(trial);
    const Geometry geometry{.ranks = int(1 + random() % kMaxRanks),
                            .blocks = int(1 + random() % 40),
                            .threads = random() % 2 == 0 ? kBlockThreads : kMostBlockThreads,
                            .ring_lines = 1024U << random() % 8};
    const size_t largest = geometry.ring_lines / 2 * sizeof(uint64_t) >> random() % 12;
    std::vector<Work> works(1 + random() % kMaxCallsPerLaunch);
    for (Work& work : works) work = copy_of(random() % (largest + 1));
    const OneShotGrid grid = deal_one_shots(works, geometry);
    ASSERT_LE(grid.blocks, uint32_t(geometry.blocks));
    ASSERT_LE(grid.threads, uint32_t(kOneShotDensity * geometry.threads));
    for (size_t first = 0; first < works.size(); first += works[first].trip_calls) {
      ASSERT_GE(works[first].trip_calls, 1);
      ASSERT_LE(first + works[first].trip_calls, works.size());
      expect_trip_fits(std::span(works).subspan(first, works[first].trip_calls),
                       first == 0 ? 0 : works[first - 1].end_line, grid, geometry);
    }
  }
}

TEST(OneShots, ABlockTakesAWholeMultiprocessorOnlyIfHalfHasTooFewThreads) {
  const Geometry geometry{
      .ranks = 2, .blocks = 32, .threads = kMostBlockThreads, .ring_lines = 1U << 17};
  const auto threads_for = [&](size_t bytes) {
    Work work = copy_of(bytes);
    return deal_one_shots({&work, 1}, geometry).threads;
  };
  EXPECT_EQ(threads_for(128 << 10), 512U);
  EXPECT_EQ(threads_for(256 << 10), 1024U);
}

}  // namespace
}  // namespace tutti::cuda
