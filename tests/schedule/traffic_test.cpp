#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>

#include "cases.h"

namespace tutti::schedule_cases {
namespace {

double total_of(const std::vector<double>& sent) {
  return std::accumulate(sent.begin(), sent.end(), 0.0);
}

TEST(Traffic, AllReduceSendsTheLeastPossibleFromEachRank) {
  for (const int ranks : {2, 3, 8, 13}) {
    for (const Algorithm algorithm : {Algorithm::Direct, Algorithm::Ring}) {
      const Case sample = case_of(algorithm, Collective::AllReduce, Layout::on_one_host(ranks));
      for (const auto& sent : traffic_of(sample)) {
        EXPECT_NEAR(total_of(sent), 2.0 * (ranks - 1) / ranks, 1e-9) << sample.name();
      }
    }
  }
}

TEST(Traffic, DirectAllReduceLoadsAllLinksEvenlyAndInTurn) {
  const Case sample = case_of(Algorithm::Direct, Collective::AllReduce, Layout::on_one_host(8));
  const auto traffic = traffic_of(sample);
  const std::vector<Schedule> schedules = sample.schedules();
  for (int from = 0; from < 8; ++from) {
    EXPECT_EQ(schedules[from].phases.size(), 3U);
    for (int to = 0; to < 8; ++to) EXPECT_EQ(traffic[from][to], from == to ? 0 : 2.0 / 8);
  }
  for (size_t turn = 0; turn < 7; ++turn) {
    std::set<int> receivers;
    for (const Schedule& schedule : schedules) {
      receivers.insert(schedule.phases[0][turn].targets[0].index);
    }
    EXPECT_EQ(receivers.size(), 8U);
  }
}

TEST(Traffic, BroadcastSendsTheMessageOnceFromTheRootAndNeverBack) {
  for (const int ranks : {2, 3, 8}) {
    for (const Algorithm algorithm : {Algorithm::Direct, Algorithm::Ring, Algorithm::Tree}) {
      const Case sample = case_of(algorithm, Collective::Broadcast, Layout::on_one_host(ranks), 1);
      const auto traffic = traffic_of(sample);
      EXPECT_NEAR(total_of(traffic[1]), 1, 1e-9) << sample.name();
      for (const auto& sent : traffic) {
        EXPECT_LE(total_of(sent), 1 + 1e-9) << sample.name();
        EXPECT_EQ(sent[1], 0) << sample.name();
      }
    }
  }
}

TEST(Traffic, RingEntersEachHostOnce) {
  const Layout layout{{5, 2, 5, 9, 2, 5, 9, 2, 2}};
  for (const Case& sample : cases_on(layout, 4)) {
    if (sample.algorithm != Algorithm::Ring) continue;
    const auto traffic = traffic_of(sample);
    int crossings = 0;
    for (int from = 0; from < 9; ++from) {
      for (int to = 0; to < 9; ++to) {
        crossings += traffic[from][to] > 0 && layout.host_of_rank[from] != layout.host_of_rank[to];
      }
    }
    const Collective kind = sample.claim.kind;
    const bool is_chain = kind == Collective::Broadcast || kind == Collective::Reduce;
    EXPECT_EQ(crossings, is_chain ? 2 : 3) << sample.name();
  }
}

TEST(Traffic, TreeAllReduceSendsAtMostTwiceTheMessageFromAHost) {
  for (const int hosts : {2, 3, 12, 13}) {
    const Case sample = case_of(Algorithm::Tree, Collective::AllReduce, even_layout(hosts, 4));
    EXPECT_LE(busiest_host_traffic(sample), 2) << sample.name();
  }
}

TEST(Traffic, HierarchicalAllReduceCrossesHostsAsIfEachWereOneRank) {
  const Case sample = case_of(Algorithm::Hierarchical, Collective::AllReduce, even_layout(4, 8));
  EXPECT_NEAR(busiest_host_traffic(sample), 2.0 * 3 / 4, 1e-9);
  const auto traffic = traffic_of(sample);
  for (int from = 0; from < 32; ++from) {
    for (int to = 0; to < 32; ++to) {
      if (from / 8 == to / 8) continue;
      EXPECT_EQ(traffic[from][to] > 0, from % 8 == to % 8) << from << " to " << to;
    }
  }
}

TEST(Traffic, BandwidthAlgorithmsSpreadTheLeastPossibleOverTheNetwork) {
  for (const int ranks : {2, 5, 16}) {
    for (const Algorithm algorithm :
         {Algorithm::Direct, Algorithm::Ring, Algorithm::Hierarchical}) {
      const Case sample = case_of(algorithm, Collective::AllReduce, even_layout(ranks, 1));
      const int peers = algorithm == Algorithm::Ring ? 1 : ranks - 1;
      const double least = 2.0 * (ranks - 1) / ranks;
      for (const auto& sent : traffic_of(sample)) {
        EXPECT_NEAR(total_of(sent), least, 1e-9) << sample.name();
        EXPECT_NEAR(*std::max_element(sent.begin(), sent.end()), least / peers, 1e-9)
            << sample.name();
      }
    }
  }
  for (const auto& sent :
       traffic_of(case_of(Algorithm::Hierarchical, Collective::AllReduce, even_layout(4, 4)))) {
    EXPECT_NEAR(total_of(sent), 2.0 * 15 / 16,
                1.0 / 16 + 1e-9);  // And its host's sum of one share.
  }
}

// The ranks of the first host that send to another.
std::set<int> senders_to_other_hosts(const Case& sample) {
  const std::vector<int>& host_of = sample.claim.layout.host_of_rank;
  const auto traffic = traffic_of(sample);
  std::set<int> senders;
  for (int from = 0; from < int(host_of.size()); ++from) {
    for (size_t to = 0; to < host_of.size(); ++to) {
      if (traffic[from][to] > 0 && host_of[from] == 0 && host_of[to] != 0) senders.insert(from);
    }
  }
  return senders;
}

TEST(Traffic, ChannelsLeaveAHostThroughDifferentRanksAndFollowTheLayout) {
  for (const Algorithm algorithm : {Algorithm::Ring, Algorithm::Tree, Algorithm::OneShot}) {
    Case sample = case_of(algorithm, Collective::AllReduce, even_layout(3, 4));
    std::set<std::set<int>> exits;
    for (; sample.channel < 4; ++sample.channel) exits.insert(senders_to_other_hosts(sample));
    EXPECT_EQ(exits.size(), 4U) << sample.name();
  }
  Case sample = case_of(Algorithm::Ring, Collective::AllGather, even_layout(2, 3));
  sample.claim.layout.rings = {{0, 1, 2, 3, 4, 5}, {2, 0, 1, 5, 4, 3}};
  sample.channel = 3;
  const auto traffic = traffic_of(sample);
  for (const auto& [from, to] : {std::pair(2, 0), {0, 1}, {1, 5}, {5, 4}, {4, 3}, {3, 2}}) {
    EXPECT_EQ(traffic[from][to], 5) << from << " to " << to;
  }
}

TEST(Traffic, SmallCallsCrossTheNetworkInFewMessages) {
  const auto per_host = [](Algorithm algorithm, int hosts, int ranks_per_host) {
    return busiest_host_traffic(
        case_of(algorithm, Collective::AllReduce, even_layout(hosts, ranks_per_host)));
  };
  EXPECT_EQ(per_host(Algorithm::OneShot, 2, 1), 1);
  EXPECT_EQ(per_host(Algorithm::OneShot, 2, 8), 1);
  EXPECT_EQ(per_host(Algorithm::Butterfly, 64, 1), 3 * 3);
  EXPECT_EQ(per_host(Algorithm::Butterfly, 64, 8), 2 * 7);
  EXPECT_LE(most_remote_peers(Algorithm::Butterfly, Collective::AllReduce, even_layout(64, 8)), 3);
}

TEST(Traffic, HierarchicalBroadcastEntersEachHostOnce) {
  for (const Layout& layout :
       {even_layout(2, 8), even_layout(5, 3), Layout{{0, 1, 1, 2, 1, 0, 1}}}) {
    const Case sample = case_of(Algorithm::Hierarchical, Collective::Broadcast, layout);
    EXPECT_GE(senders_to_other_hosts(sample).size(), 2U) << sample.name();
    const auto traffic = traffic_of(sample);
    std::map<int, double> entering;
    for (int from = 0; from < layout.ranks(); ++from) {
      for (int to = 0; to < layout.ranks(); ++to) {
        const int host = layout.host_of_rank[to];
        if (layout.host_of_rank[from] != host) entering[host] += traffic[from][to];
      }
    }
    for (const auto& [host, amount] : entering) EXPECT_NEAR(amount, host == 0 ? 0 : 1, 1e-9);
  }
}

}  // namespace
}  // namespace tutti::schedule_cases
