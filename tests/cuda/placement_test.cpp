#include "cuda/rank/placement.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/error.h"
#include "cuda/machines.h"
#include "cuda/rank/geometry.h"

namespace tutti::cuda {
namespace {

std::vector<PeerInfo> with_multiprocessors(std::vector<PeerInfo> peers, int multiprocessors) {
  for (PeerInfo& peer : peers) {
    peer.multiprocessors = multiprocessors;
    peer.free_threads = multiprocessors * kMostBlockThreads;
  }
  return peers;
}

TEST(Placement, OnlyPairsWithoutPeerAccessStageInHostMemory) {
  const Placement halves = place(machine(8, 1, 8), in_fours);
  EXPECT_EQ(halves.direct_peers, (std::vector<RankSet>{15, 15, 15, 15, 240, 240, 240, 240}));
  EXPECT_TRUE(halves.uses_host_memory());
  EXPECT_TRUE(halves.uses_gpu_staging());

  const Placement apart = place(machine(4, 1, 4), unlinked);
  EXPECT_EQ(apart.direct_peers, (std::vector<RankSet>{1, 2, 4, 8}));
  EXPECT_FALSE(apart.uses_gpu_staging());
  EXPECT_EQ(place(machine(8, 1, 8), switched).direct_peers, std::vector<RankSet>(8, 255));
}

TEST(Placement, APairWithAccessOneWayStagesInHostMemoryBothWays) {
  const PeerAccess access = [](int from, int to) { return std::optional(from != 0 || to != 2); };
  EXPECT_EQ(place(machine(4, 1, 4), access).direct_peers,
            (std::vector<RankSet>{0b1011, 0b1111, 0b1110, 0b1111}));
}

TEST(Placement, RanksOfOneContextHaveTheSameDirectPeers) {
  const std::vector<PeerInfo> peers{peer_at(0, 0), peer_at(0, 0), peer_at(1, 1), peer_at(2, 2)};
  const std::vector<RankSet> reachable{0b1111, 0b1011, 0b1111, 0b1111};
  EXPECT_EQ(choose_placement(peers, reachable, peers, {}).direct_peers,
            (std::vector<RankSet>{0b1011, 0b1011, 0b1100, 0b1111}));
}

TEST(Placement, TeamsAreEqualRunsOfRanksThatReachEachOther) {
  const auto length = [](const std::vector<int>& ranks, const PeerAccess& access) {
    const int count = int(ranks.size());
    return longest_team(ranks, place(machine(count, 1, count), access).direct_peers);
  };
  EXPECT_EQ(length({0, 1, 2, 3, 4, 5, 6, 7}, switched), 8);
  EXPECT_EQ(length({0, 1, 2, 3, 4, 5, 6, 7}, in_fours), 4);
  EXPECT_EQ(length({0, 1, 2, 3, 4, 5}, in_fours), 2);
  EXPECT_EQ(length({0, 1, 2, 3}, unlinked), 1);
  EXPECT_EQ(length({8, 9, 10, 11}, switched), 4);
  EXPECT_EQ(length({6, 7, 8, 9}, switched), 2);
  EXPECT_EQ(length({0, 1, 4, 5}, switched), 2);
  EXPECT_EQ(length({0, 2, 4, 6}, switched), 1);
}

TEST(Placement, RoundsAreStagedInOneSortOfMemory) {
  const Placement placement = place(machine(9, 1, 8), in_fours);
  EXPECT_FALSE(placement.walks_plans());
  EXPECT_TRUE(placement.uses_host_memory());
  EXPECT_FALSE(placement.uses_gpu_staging());
}

TEST(Placement, HostsThatShareAGpuWaitInStreams) {
  for (const int gpus : {1, 2}) {
    for (const Placement& placement :
         place_hosts({{peer_at(0, 0)}, {peer_at(1, gpus - 1)}}, switched)) {
      EXPECT_EQ(placement.gated, gpus == 1);
      EXPECT_EQ(placement.whole_ranks, 2);
      EXPECT_TRUE(placement.spans_hosts());
      EXPECT_TRUE(placement.walks_plans());
      EXPECT_EQ(lay_out_memory(placement).staging_bytes, 0U);
    }
  }
}

TEST(Placement, EightGpusWithPeerAccessWaitInKernelsAtSystemScope) {
  for (const int per_process : {1, 4, 8}) {
    const Placement placement = place(machine(8, per_process, 8), switched);
    EXPECT_EQ(placement.medium, Medium::PeerGpus);
    EXPECT_FALSE(placement.gated);
    EXPECT_FALSE(placement.uses_host_memory());
    EXPECT_TRUE(placement.system_scope);
    EXPECT_FALSE(placement.one_context);
    EXPECT_EQ(placement.one_process, per_process == 8);
    EXPECT_EQ(placement.blocks, 32);
    EXPECT_EQ(placement.threads, kMostBlockThreads);
  }
}

TEST(Placement, AnyPairWithoutPeerAccessRulesOutASingleCopy) {
  for (const PeerAccess access : {unlinked, in_fours}) {
    const Placement placement = place(machine(8, 1, 8), access);
    EXPECT_EQ(placement.medium, Medium::StagedGpus);
    EXPECT_TRUE(placement.uses_host_memory());
    EXPECT_FALSE(placement.single_copy);
    EXPECT_FALSE(placement.gated);
  }
  EXPECT_FALSE(place(machine(4, 1, 4), in_fours).uses_host_memory());
}

TEST(Placement, RanksThatEachSeeOnlyDeviceZeroAreToldApartByTheirGpus) {
  std::vector<PeerInfo> peers = machine(8, 1, 8);
  for (PeerInfo& peer : peers) peer.device = 0, peer.context_id = 1;
  const Placement tried = place(peers, hidden);
  EXPECT_EQ(tried.medium, Medium::PeerGpus);
  EXPECT_FALSE(tried.gated);
  // What follows when the mapping then fails.
  EXPECT_EQ(place(peers, unlinked).medium, Medium::StagedGpus);
}

TEST(Placement, OneGpuUnderDifferentNumbersIsStillShared) {
  std::vector<PeerInfo> peers = machine(2, 1, 1);
  peers[1].device = 3;
  EXPECT_EQ(place(peers, unlinked).medium, Medium::TimeSlicedGpu);
}

TEST(Placement, ThreadsOnOneGpuShareItsBlocks) {
  for (const int ranks : {2, 3, 8, 64}) {
    const Placement placement = place(machine(ranks, ranks, 1), unlinked);
    EXPECT_EQ(placement.medium, Medium::OneGpu);
    EXPECT_FALSE(placement.system_scope);
    EXPECT_TRUE(placement.single_copy);
    EXPECT_EQ(placement.blocks, kMultiprocessors / ranks);
  }
}

TEST(Placement, AnyTimeSlicedGpuMakesAllStreamsWait) {
  EXPECT_TRUE(place(machine(4, 1, 1), switched).gated);
  EXPECT_TRUE(place(machine(9, 1, 8), switched).gated);
  EXPECT_TRUE(place({peer_at(0, 0, 1), peer_at(0, 0, 2)}, switched).gated) << "two contexts";
  EXPECT_FALSE(place({peer_at(0, 0), peer_at(0, 0), peer_at(1, 1)}, switched).gated);
  EXPECT_TRUE(place_hosts({machine(2, 1, 2), machine(2, 1, 1, 1)}, switched)[0].gated);
}

TEST(Placement, SettingsForceAPath) {
  Settings settings;
  settings.gpu_wait = GpuWait::Kernel;
  const Placement as_if_apart = place(machine(4, 1, 1), switched, settings);
  const Placement apart = place(machine(4, 1, 4), switched);
  EXPECT_EQ(as_if_apart.medium, apart.medium);
  EXPECT_EQ(as_if_apart.blocks, apart.blocks);
  EXPECT_EQ(as_if_apart.threads, apart.threads);
  EXPECT_TRUE(as_if_apart.system_scope);

  settings = {};
  settings.p2p_disable = true;
  EXPECT_TRUE(place(machine(8, 1, 8), switched, settings).uses_host_memory());
  EXPECT_FALSE(place(machine(8, 1, 8), switched, settings).uses_gpu_staging());
  EXPECT_TRUE(place(machine(1, 1, 1), switched, settings).single_copy);
}

TEST(Placement, TheTightestRankSetsTheBlocks) {
  std::vector<PeerInfo> peers = machine(8, 1, 8);
  peers[5].max_blocks = 4;
  peers[2].single_copy = false;
  EXPECT_EQ(place(peers, switched).blocks, 4);
  EXPECT_FALSE(place(peers, switched).single_copy);
  EXPECT_EQ(place_hosts({peers, machine(8, 1, 8, 1)}, switched)[1].blocks, 4);
  peers = machine(8, 1, 8);
  for (PeerInfo& peer : peers) peer.min_blocks = 48;
  EXPECT_EQ(place(peers, switched).blocks, 48);
}

TEST(Placement, SeveralCommunicatorsOnOneGpuStayResidentTogether) {
  std::vector<PeerInfo> peers = machine(4, 4, 1);
  for (int communicator = 0; communicator < 5; ++communicator) {
    const Placement placement = place(peers, switched);
    for (PeerInfo& peer : peers) peer.free_threads -= 4 * placement.blocks * placement.threads;
  }
  EXPECT_GE(peers[0].free_threads, 0);
}

TEST(Placement, IdleCommunicatorsDoNotShrinkOneWithAGpuForEachRank) {
  std::vector<PeerInfo> peers = machine(8, 1, 8);
  const Placement first = place(peers, switched);
  for (const int free_threads : {kBlockThreads, 0, -100 * kBlockThreads}) {
    for (PeerInfo& peer : peers) peer.free_threads = free_threads;
    for (const Placement& later :
         {place(peers, switched), place_hosts({peers, machine(8, 1, 8, 1)}, switched)[0]}) {
      EXPECT_EQ(later.blocks, first.blocks);
      EXPECT_EQ(later.threads, first.threads);
    }
  }
}

TEST(Placement, ASmallGpuHoldsTheKernelsOfFourCommunicators) {
  for (const int multiprocessors : {4, 7, 14, 40, 58}) {
    std::vector<PeerInfo> peers = machine(4, 1, 4);
    peers[2].multiprocessors = multiprocessors;
    const Placement placement = place(peers, switched);
    EXPECT_GE(placement.blocks, 1);
    EXPECT_LE(4 * placement.blocks * placement.threads, multiprocessors * kMostBlockThreads);
  }
}

TEST(Placement, NoSettingAsksASmallGpuForMoreBlocksThanItHolds) {
  for (const int multiprocessors : {1, 2, 3, 14}) {
    for (const int sharers : {1, 2}) {
      auto peers = with_multiprocessors(machine(4, 4, 4 / sharers), multiprocessors);
      for (PeerInfo& peer : peers) peer.min_blocks = 64;
      const Placement placement = place(peers, switched);
      EXPECT_GE(placement.blocks, 1);
      EXPECT_LE(sharers * placement.blocks * placement.threads,
                multiprocessors * kMostBlockThreads);
    }
  }
}

TEST(Placement, MoreRanksThanAGpuHoldsAreRefused) {
  EXPECT_EQ(place(with_multiprocessors(machine(28, 28, 1), 14), switched).blocks, 1);
  EXPECT_THROW(place(with_multiprocessors(machine(29, 29, 1), 14), switched), Error);
}

TEST(Placement, RanksMeetOnTheCpuOnlyWhereQueuesAreShort) {
  EXPECT_FALSE(outnumbers_queues(1, 1));
  EXPECT_FALSE(outnumbers_queues(4, 8));
  EXPECT_TRUE(outnumbers_queues(8, 8));
  EXPECT_FALSE(outnumbers_queues(8, 32));
  EXPECT_TRUE(outnumbers_queues(64, 32));
}

}  // namespace
}  // namespace tutti::cuda
