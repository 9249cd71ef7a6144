#include "cuda/setup/placement.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "base/error.h"
#include "schedule/schedule.h"

namespace tutti::cuda {
namespace {

constexpr int kMultiprocessors = 132;
constexpr size_t kMebibyte = size_t{1} << 20;

Site site_at(int process, int gpu, int context = -1) {
  return {.process_key = uint64_t(process),
          .context_id = uint64_t(context < 0 ? gpu : context),
          .gpu = {char(gpu)},
          .device = gpu,
          .multiprocessors = kMultiprocessors,
          .free_blocks = kMultiprocessors * kBlocksPerMultiprocessor};
}

// Rank r is in process r / per_process, on GPU r % gpus.
std::vector<Site> machine(int ranks, int per_process, int gpus) {
  std::vector<Site> sites;
  sites.reserve(size_t(ranks));
  for (int rank = 0; rank < ranks; ++rank)
    sites.push_back(site_at(rank / per_process, rank % gpus));
  return sites;
}

// `link(a, b)` is what the driver says in the process of a rank on GPU a about GPU b.
Placement place(const std::vector<Site>& sites, auto&& link, const Settings& settings = {}) {
  std::vector<RankSet> reachable;
  for (int rank = 0; rank < int(sites.size()); ++rank) {
    const auto ask = [&](const GpuId& gpu) { return link(sites[rank].gpu[0], gpu[0]); };
    reachable.push_back(reachable_ranks(sites, rank, ask));
  }
  return choose_placement(sites, reachable, settings);
}

std::optional<bool> switched(int /*from*/, int /*to*/) { return true; }
std::optional<bool> unlinked(int /*from*/, int /*to*/) { return false; }
std::optional<bool> hidden(int /*from*/, int /*to*/) { return std::nullopt; }
std::optional<bool> two_islands(int from, int to) { return from / 4 == to / 4; }

TEST(Placement, OnlyPairsWithoutPeerAccessStageInHostMemory) {
  const Placement placement = place(machine(8, 1, 8), two_islands);
  EXPECT_TRUE(placement.in_host_memory);
  EXPECT_EQ(placement.direct_pairs, (std::vector<RankSet>{15, 15, 15, 15, 240, 240, 240, 240}));
  EXPECT_TRUE(place(machine(8, 1, 8), unlinked).direct_pairs.empty());
  EXPECT_TRUE(place(machine(8, 1, 8), switched).direct_pairs.empty());
}

TEST(Placement, HostsThatShareAGpuWaitInStreams) {
  for (const int gpus : {1, 2}) {
    const std::vector<Site> all = machine(2, 1, gpus);
    const std::vector<Site> island{all[0]};
    const Placement placement = relay_between_islands(place(island, switched), island, all, {});
    EXPECT_EQ(placement.gated, gpus == 1);
    EXPECT_EQ(placement.relayed_ranks, 2);
    EXPECT_EQ(lay_out_memory(1, placement).staging_bytes, 0U);
  }
}

TEST(Placement, EightGpusWithPeerAccessWaitInKernelsAtSystemScope) {
  for (const int per_process : {1, 4, 8}) {
    const Placement placement = place(machine(8, per_process, 8), switched);
    EXPECT_EQ(placement.medium, Medium::PeerGpus);
    EXPECT_FALSE(placement.gated);
    EXPECT_FALSE(placement.in_host_memory);
    EXPECT_TRUE(placement.system_scope);
    EXPECT_FALSE(placement.one_context);
    EXPECT_EQ(placement.one_process, per_process == 8);
    EXPECT_EQ(placement.channels, 32);
  }
}

TEST(Placement, AnyPairWithoutPeerAccessMovesAllFlagsToHostMemory) {
  for (const auto link : {unlinked, two_islands}) {
    const Placement placement = place(machine(8, 1, 8), link);
    EXPECT_EQ(placement.medium, Medium::StagedGpus);
    EXPECT_TRUE(placement.in_host_memory);
    EXPECT_FALSE(placement.single_copy);
    EXPECT_FALSE(placement.gated);
  }
  EXPECT_FALSE(place(machine(4, 1, 4), two_islands).in_host_memory);
}

TEST(Placement, RanksThatEachSeeOnlyDeviceZeroAreToldApartByTheirGpus) {
  std::vector<Site> sites = machine(8, 1, 8);
  for (Site& site : sites) site.device = 0, site.context_id = 1;
  const Placement tried = place(sites, hidden);
  EXPECT_EQ(tried.medium, Medium::PeerGpus);
  EXPECT_FALSE(tried.gated);
  // What follows when the mapping then fails.
  EXPECT_EQ(place(sites, unlinked).medium, Medium::StagedGpus);
}

TEST(Placement, OneGpuUnderDifferentNumbersIsStillShared) {
  std::vector<Site> sites = machine(2, 1, 1);
  sites[1].device = 3;
  EXPECT_EQ(place(sites, unlinked).medium, Medium::TimeSlicedGpu);
}

TEST(Placement, ThreadsOnOneGpuShareItsBlocks) {
  for (const int ranks : {2, 3, 8, 64}) {
    const Placement placement = place(machine(ranks, ranks, 1), unlinked);
    EXPECT_EQ(placement.medium, Medium::OneGpu);
    EXPECT_FALSE(placement.system_scope);
    EXPECT_TRUE(placement.single_copy);
    EXPECT_EQ(placement.channels, kMultiprocessors / ranks);
  }
}

TEST(Placement, AnyTimeSlicedGpuMakesAllStreamsWait) {
  EXPECT_TRUE(place(machine(4, 1, 1), switched).gated);
  EXPECT_TRUE(place(machine(9, 1, 8), switched).gated);
  EXPECT_TRUE(place({site_at(0, 0, 1), site_at(0, 0, 2)}, switched).gated) << "two contexts";
  EXPECT_FALSE(place({site_at(0, 0), site_at(0, 0), site_at(1, 1)}, switched).gated);
}

TEST(Placement, SettingsForceAPath) {
  Settings settings;
  settings.gpu_wait = GpuWait::Kernel;
  const Placement as_if_apart = place(machine(4, 1, 1), switched, settings);
  const Placement apart = place(machine(4, 1, 4), switched);
  EXPECT_EQ(as_if_apart.medium, apart.medium);
  EXPECT_EQ(as_if_apart.channels, apart.channels);
  EXPECT_TRUE(as_if_apart.system_scope);

  settings = {};
  settings.p2p_disable = true;
  EXPECT_TRUE(place(machine(8, 1, 8), switched, settings).in_host_memory);
  EXPECT_TRUE(place(machine(1, 1, 1), switched, settings).single_copy);
}

TEST(Placement, TheTightestRankSetsTheChannels) {
  std::vector<Site> sites = machine(8, 1, 8);
  sites[5].max_blocks = 4;
  sites[2].single_copy = false;
  EXPECT_EQ(place(sites, switched).channels, 4);
  EXPECT_FALSE(place(sites, switched).single_copy);
  sites = machine(8, 1, 8);
  for (Site& site : sites) site.min_blocks = 48;
  EXPECT_EQ(place(sites, switched).channels, 48);
}

TEST(Placement, SeveralCommunicatorsOnOneGpuStayResidentTogether) {
  std::vector<Site> sites = machine(4, 4, 1);
  for (int communicator = 0; communicator < 5; ++communicator) {
    const int blocks = 4 * place(sites, switched).channels;
    for (Site& site : sites) site.free_blocks -= blocks;
  }
  EXPECT_GE(sites[0].free_blocks, 0);
}

TEST(Placement, MoreRanksThanAGpuHoldsAreRefused) {
  std::vector<Site> sites = machine(64, 64, 1);
  for (Site& site : sites) site.multiprocessors = 14;
  EXPECT_THROW(place(sites, switched), Error);
}

TEST(Placement, RanksMeetOnTheCpuOnlyWhereQueuesAreShort) {
  EXPECT_FALSE(outnumbers_queues(1, 1));
  EXPECT_FALSE(outnumbers_queues(4, 8));
  EXPECT_TRUE(outnumbers_queues(8, 8));
  EXPECT_FALSE(outnumbers_queues(8, 32));
  EXPECT_TRUE(outnumbers_queues(64, 32));
}

TEST(Geometry, EveryAreaFitsAndTheTotalStaysInBounds) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 2000; ++trial) {
    const int ranks = 2 + int(random() % (kMaxRanks - 1));
    std::vector<Site> sites = machine(ranks, 1 + int(random() % ranks), 1 + int(random() % ranks));
    const int least = 1 + int(random() % 300);
    for (Site& site : sites) site.min_blocks = trial % 2 == 0 ? least : 1;
    const Placement placement = place(sites, switched);
    const Geometry g = lay_out_memory(ranks, placement);
    const size_t pairs = size_t(g.channels) * ranks;
    SCOPED_TRACE(testing::Message() << ranks << " ranks, " << g.channels << " channels");

    ASSERT_LE(pairs, size_t{kMaxChannelPeers});
    ASSERT_LE(g.pipe_lanes, g.channels);
    ASSERT_LE(kLoansAt + pairs * sizeof(uint32_t), g.queues_at);
    ASSERT_LE(g.queues_at + pairs * sizeof(Queue), g.pipes_at);
    ASSERT_LE(g.pipes_at + sizeof(Pipe) * ranks * g.pipe_lanes, g.headers_at);
    const size_t rows = placement.gated ? kRoundRing : 2 * size_t(g.channels);
    ASSERT_LE(g.headers_at + rows * ranks * sizeof(Header), g.lines_at);
    ASSERT_LE(g.lines_at + 2 * pairs * g.lines_per_slot * sizeof(Line), g.mailbox_bytes);
    ASSERT_TRUE(placement.gated || g.lines_per_slot >= 8);
    ASSERT_GT(g.slot_bytes, 0U);
    ASSERT_LE(pairs * kQueueDepth * g.slot_bytes, g.pipe_slots_at);
    ASSERT_GT(g.pipe_slot_bytes, 0U);
    const size_t pipe_slots = size_t(ranks - 1) * g.pipe_lanes * g.pipe_depth;
    ASSERT_LE(g.pipe_slots_at + pipe_slots * g.pipe_slot_bytes, g.staging_bytes);
    ASSERT_LE(kStateBytes + g.mailbox_bytes + g.staging_bytes, (placement.gated ? 160
                                                                : ranks <= 4    ? 38
                                                                                : 32) *
                                                                   kMebibyte);
  }
}

}  // namespace
}  // namespace tutti::cuda
