#include "tuning/cost_model.h"

#include <gtest/gtest.h>

#include "schedule/cases.h"
#include "schedule/profile.h"

namespace tutti::cost_model_test {
namespace {

// Only the network costs anything.
Cluster limited_by(const LinkCosts& network, const Layout& layout) {
  Cluster cluster = describe_cluster(Medium::CpuMemory, layout);
  cluster.local = {0, {0, 0, 1e30}, {0, 0, 1e30}, false};
  cluster.network = network;
  return cluster;
}

TEST(CostModel, ChargesTheBytesThatTheSchedulesSendBetweenHosts) {
  constexpr size_t kBytes = size_t{1} << 36;
  for (const Layout& layout : {schedule_cases::even_layout(2, 8), schedule_cases::even_layout(6, 4),
                               schedule_cases::even_layout(4, 1)}) {
    const Cluster cluster = limited_by({0, 0, double(kBytes)}, layout);
    for (const auto& sample : schedule_cases::cases_on(layout, 0)) {
      const auto [choice, charged] =
          predict_best(cluster, sample.algorithm, sample.claim.kind, kBytes);
      const double sent = schedule_cases::busiest_host_traffic(sample, choice.channels);
      EXPECT_GE(charged, 0.999 * sent) << sample.name();
      // A tree also pays for levels that wait for each other.
      if (sample.algorithm == Algorithm::Tree) continue;
      EXPECT_LE(charged, 1.001 * sent) << sample.name();
    }
  }
}

// These profiles are worked out from the sizes of the groups, which need not be full.
TEST(CostModel, KnowsTheBusiestLinkOfTheNestedAlgorithms) {
  for (const auto& [hosts, ranks_per_host] : {std::pair(9, 8),
                                              {10, 1},
                                              {12, 4},
                                              {16, 1},
                                              {16, 2},
                                              {20, 4},
                                              {27, 3},
                                              {64, 1},
                                              {73, 2},
                                              {100, 1},
                                              {128, 2}}) {
    const Layout layout = schedule_cases::even_layout(hosts, ranks_per_host);
    for (const auto& sample : schedule_cases::cases_on(layout, 0)) {
      const Algorithm algorithm = sample.algorithm;
      if (!std::string_view(name_of(algorithm)).starts_with("Nested")) continue;
      for (const int channels : {1, 8}) {
        const SliceProfile profile =
            profile_of(shape_of(layout), algorithm, sample.claim.kind, 1 << 30, channels);
        const double sent = schedule_cases::busiest_host_traffic(sample, channels);
        EXPECT_NEAR(profile.busiest.carried / profile.parts / sent, 1, 0.13)
            << name_of(algorithm) << " " << name_of(sample.claim.kind) << " on " << hosts << " x "
            << ranks_per_host << ", " << channels << " channels";
      }
    }
  }
}

int messages_between_hosts(const schedule_cases::Case& sample, size_t bytes) {
  const std::vector<int>& host_of = sample.claim.layout.host_of_rank;
  int messages = 0;
  size_t rank = 0;
  for (const Schedule& schedule : sample.schedules()) {
    for (const Phase& phase : schedule.phases) {
      for (const Step& step : phase) {
        if (part_of(bytes, size_t(schedule.parts), size_t(step.part)).bytes == 0) continue;
        for (const Operand& target : step.targets) {
          messages +=
              target.place == Operand::Place::Peer && host_of[target.index] != host_of[rank];
        }
      }
    }
    ++rank;
  }
  return messages;
}

TEST(CostModel, CountsTheMessagesOfAllHostsButNotThoseOfEmptyParts) {
  for (const Layout& layout : {schedule_cases::even_layout(5, 4), schedule_cases::even_layout(6, 1),
                               schedule_cases::even_layout(9, 1)}) {
    const Cluster cluster = describe_cluster(Medium::CpuMemory, layout);
    for (const auto& sample : schedule_cases::cases_on(layout, 0)) {
      for (const size_t bytes : {8, 300, 1 << 20}) {
        const double counted =
            profile_of(cluster.shape(), sample.algorithm, sample.claim.kind, bytes)
                .sent_by_mean_host;
        EXPECT_NEAR(counted * cluster.hosts / messages_between_hosts(sample, bytes), 1, 0.35)
            << sample.name() << ", " << bytes << " bytes";
      }
    }
  }
}

TEST(CostModel, ChargesASharedCoreTheMessagesOfAllItsRanks) {
  Cluster cluster = limited_by({0, 1, 1e30}, schedule_cases::even_layout(8, 1));
  cluster.crowding = 8;
  const auto ends = [&](Algorithm algorithm, size_t bytes) {
    return predict_best(cluster, algorithm, Collective::AllReduce, bytes).seconds;
  };
  EXPECT_NEAR(ends(Algorithm::OneShot, 8), 2 * 8 * 7, 1e-6);
  EXPECT_NEAR(ends(Algorithm::Direct, 8), 2 * 2 * 7, 1e-6);
  EXPECT_NEAR(ends(Algorithm::Direct, 4096), 2 * 2 * 8 * 7, 1e-6);
  EXPECT_NEAR(ends(Algorithm::Tree, 4096), 2 * 2 * 2 * 7, 1e-6);
}

TEST(CostModel, LetsABurstShortenThePathButNotTheBusiestLinksTime) {
  Cluster cluster = limited_by({0, 0, 1024}, schedule_cases::even_layout(8, 1));
  const auto seconds = [&] {
    return predict_best(cluster, Algorithm::Tree, Collective::AllReduce, 1024).seconds;
  };
  EXPECT_DOUBLE_EQ(seconds(), 6);
  cluster.network.burst_speedup = 100;
  EXPECT_DOUBLE_EQ(seconds(), 2);
}

TEST(CostModel, ChargesTheTextbookLatencies) {
  const Cluster cluster = limited_by({1, 0, 1e30}, schedule_cases::even_layout(64, 1));
  const auto hops = [&](Algorithm algorithm) {
    return predict_best(cluster, algorithm, Collective::AllReduce, 8).seconds;
  };
  EXPECT_DOUBLE_EQ(hops(Algorithm::OneShot), 1);
  EXPECT_DOUBLE_EQ(hops(Algorithm::Direct), 2);
  EXPECT_DOUBLE_EQ(hops(Algorithm::Ring), 2 * 63);
  EXPECT_DOUBLE_EQ(hops(Algorithm::Tree), 2 * 6);
  EXPECT_DOUBLE_EQ(hops(Algorithm::Butterfly), 3);
}

TEST(CostModel, ChargesEachSliceItsLatencyUnlessDataFlowsOneWay) {
  const Cluster cluster = limited_by({1, 0, 1e30}, schedule_cases::even_layout(4, 1));
  const auto seconds = [&](Collective kind, int channels) {
    return predict_seconds(cluster, {Algorithm::Ring, Protocol::Simple, channels, 1 << 20}, kind,
                           size_t{64} << 20);
  };
  EXPECT_NEAR(seconds(Collective::AllReduce, 1), 16 * 6, 1e-6);
  EXPECT_NEAR(seconds(Collective::AllReduce, 8), 2 * 6, 1e-6);
  EXPECT_NEAR(seconds(Collective::Broadcast, 1), 3, 1e-6);
}

// On hosts of eight GPUs with NVLink, whose groups are full. docs/algorithms.md has the others.
TEST(CostModel, PredictsThatTheOrderOfASumCostsLittleUpTo1024Hosts) {
  for (const int hosts : {2, 4, 8, 32, 64, 128, 512, 1024}) {
    Cluster cluster = limited_by(kDefaultNetwork, schedule_cases::even_layout(hosts, 8));
    cluster.local.call = 3e-6;
    cluster.local.bulk = {1.5e-6, 0.05e-6, 360e9};
    cluster.local.handover = 5e-6;
    cluster.local.overlap_loss = 0.1;
    for (const Collective kind :
         {Collective::AllReduce, Collective::ReduceScatter, Collective::Reduce}) {
      const AlgorithmSet all =
          algorithms_where([&](Algorithm each) { return implements(each, kind); });
      const AlgorithmSet ordered = all & algorithms_where([&](Algorithm each) {
                                     return keeps_order(each, cluster.shape());
                                   });
      for (size_t size = 64; size <= size_t{1} << 32; size *= 4) {
        const size_t bytes = kind == Collective::ReduceScatter ? divide_up(size, hosts * 8) : size;
        EXPECT_LE(predict_winner(cluster, ordered, kind, bytes).seconds,
                  1.1 * predict_winner(cluster, all, kind, bytes).seconds)
            << name_of(kind) << " of " << size << " bytes on " << hosts << " hosts";
      }
    }
  }
}

TEST(CostModel, DescribesUnevenHosts) {
  const Cluster cluster = describe_cluster(Medium::PeerGpus, {{4, 9, 4, 1, 4, 9}});
  EXPECT_EQ(cluster.ranks, 6);
  EXPECT_EQ(cluster.hosts, 3);
  EXPECT_EQ(cluster.ranks_per_host, 3);
}

}  // namespace
}  // namespace tutti::cost_model_test
