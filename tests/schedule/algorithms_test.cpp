#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>

#include "base/error.h"
#include "cases.h"

namespace tutti::schedule_cases {
namespace {

bool runs_in_full() {
  const char* const full = std::getenv("TUTTI_TEST_FULL");
  return full != nullptr && std::atoi(full) != 0;
}

int remote_peers_of(const Schedule& schedule, const Layout& layout, int rank) {
  std::vector<bool> named(size_t(layout.ranks()));
  for (const Phase& phase : schedule.phases) {
    for (const Step& step : phase) {
      for (const auto* operands : {&step.sources, &step.targets}) {
        for (const Operand& operand : *operands) {
          if (operand.place != Operand::Place::Peer) continue;
          named[operand.index] = layout.host_of_rank[operand.index] != layout.host_of_rank[rank];
        }
      }
    }
  }
  return int(std::count(named.begin(), named.end(), true));
}

void expect_proven(const Case& sample) {
  const Layout& layout = sample.claim.layout;
  const std::vector<Schedule> schedules = sample.schedules();
  EXPECT_EQ(find_flaw(sample.claim, schedules).value_or(""), "") << sample.name();
  int most = 0;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    most = std::max(most, remote_peers_of(schedules[rank], layout, rank));
  }
  EXPECT_LE(most, most_remote_peers(sample.algorithm, sample.claim.kind, layout)) << sample.name();
}

void expect_all_proven(const Layout& layout, int root, int channel = 0) {
  for (const Case& sample : cases_on(layout, root, channel)) expect_proven(sample);
}

// Calls visit for every way to spread the ranks over hosts.
void for_each_layout(Layout& layout, int ranks, int hosts, auto&& visit) {
  if (layout.ranks() == ranks) return visit(layout);
  for (int host = 0; host <= hosts; ++host) {
    layout.host_of_rank.push_back(host);
    for_each_layout(layout, ranks, std::max(hosts, host + 1), visit);
    layout.host_of_rank.pop_back();
  }
}

TEST(Algorithms, AreRightOnEveryLayoutOfAFewRanksWithEveryRoot) {
  for (int ranks = 2; ranks <= 5; ++ranks) {
    Layout empty;
    for_each_layout(empty, ranks, 0, [&](const Layout& layout) {
      for (int root = 0; root < ranks; ++root) expect_all_proven(layout, root);
    });
  }
}

TEST(Algorithms, AreRightOnRegularClusters) {
  for (const int ranks : {6, 7, 8, 9, 15, 16, 17, 33}) {
    expect_all_proven(Layout::on_one_host(ranks), ranks - 1);
    expect_all_proven(even_layout(ranks, 1), ranks / 2);
  }
  expect_all_proven(even_layout(2, 8), 9);
  expect_all_proven(even_layout(7, 3), 20);
  expect_all_proven(even_layout(8, 8), 0);
}

TEST(Algorithms, AreRightOnSeededUnevenLayouts) {
  std::mt19937 random(1);
  for (int ranks = 6; ranks <= 30; ++ranks) {
    const Layout layout = seeded_layout(ranks, random);
    expect_all_proven(ranks % 2 == 0 ? layout : with_seeded_rings(layout, random),
                      int(random() % unsigned(ranks)), int(random() % 16));
  }
}

TEST(Algorithms, AreRightOnEveryChannel) {
  std::mt19937 random(3);
  for (int channel = 0; channel < 16; ++channel) {
    const Layout layout{{1, 0, 0, 2, 1, 0, 0, 1, 2}};
    expect_all_proven(layout, channel % 9, channel);
    expect_all_proven(with_seeded_rings(layout, random), channel % 9, channel);
  }
}

TEST(Algorithms, TreesAndButterfliesAreRightAtEverySizeToSeventy) {
  for (int size = 2; size <= 70; ++size) {
    expect_proven(case_of(Algorithm::Tree, Collective::AllReduce, even_layout(size, 1)));
    expect_proven(case_of(Algorithm::Tree, Collective::Reduce, even_layout(1, size), size / 3));
    expect_proven(
        case_of(Algorithm::Butterfly, Collective::AllReduce, even_layout(size, 1 + size % 3)));
  }
}

// Those that keep the order on any number of hosts.
void expect_nested_proven(const Layout& layout, int root, int channel) {
  for (const Case& sample : cases_on(layout, root, channel)) {
    if (keeps_order(sample.algorithm, JobShape{1000, 500})) expect_proven(sample);
  }
}

TEST(Algorithms, KeepTheOrderOnEveryNumberOfHostsToEighty) {
  std::mt19937 random(6);
  for (int hosts = 7; hosts <= 80; ++hosts) {
    const Layout layout = even_layout(hosts, hosts < 36 ? 1 + hosts % 4 : 1 + hosts % 5 / 4);
    expect_nested_proven(layout, int(random() % unsigned(layout.ranks())), int(random() % 16));
  }
  for (const int hosts : {9, 17, 33}) expect_nested_proven(even_layout(hosts, 8), hosts * 8 - 1, 3);
}

TEST(Algorithms, KeepTheOrderOnSeededUnevenHosts) {
  std::mt19937 random(7);
  for (int round = 0; round < (runs_in_full() ? 500 : 30); ++round) {
    const unsigned hosts = 2 + random() % (round % 3 == 0 ? 140 : 30);
    const unsigned fewest = 1 + random() % (hosts > 30 ? 2 : 9);
    Layout layout;
    for (unsigned host = 0; host < hosts; ++host) {
      const size_t ranks = fewest + (random() % 3 == 0 ? random() % 5 : 0);
      layout.host_of_rank.insert(layout.host_of_rank.end(), ranks, int(host));
    }
    std::shuffle(layout.host_of_rank.begin(), layout.host_of_rank.end(), random);
    expect_nested_proven(round % 2 == 0 ? layout : with_seeded_rings(layout, random),
                         int(random() % unsigned(layout.ranks())), int(random() % 16));
  }
}

TEST(Algorithms, SmallAllReducesKeepTheOrderOnEveryShapeOfGroups) {
  const int step = runs_in_full() ? 1 : 13;
  for (int ranks_per_host = 1; ranks_per_host <= 9; ++ranks_per_host) {
    for (int hosts = 2 + ranks_per_host % step; hosts <= 150; hosts += step) {
      const Layout layout = even_layout(hosts, ranks_per_host);
      if (!runs_in_full() && layout.ranks() > 300) break;
      for (const Algorithm algorithm : {Algorithm::NestedButterfly, Algorithm::NestedDeep}) {
        expect_proven(case_of(algorithm, Collective::AllReduce, layout));
      }
    }
  }
}

TEST(Algorithms, SmallAllReducesSpreadTheSumOfATinyLastGroup) {
  std::vector<Layout> layouts{even_layout(65, 8), even_layout(129, 2), even_layout(585, 1)};
  for (int hosts = 500; runs_in_full() && hosts <= 650; hosts += hosts % 64 < 10 ? 1 : 9) {
    layouts.push_back(even_layout(hosts, 1 + hosts % 3));
  }
  for (const Layout& layout : layouts) {
    const Case sample = case_of(Algorithm::NestedButterfly, Collective::AllReduce, layout);
    expect_proven(sample);
    expect_proven(case_of(Algorithm::NestedDeep, Collective::AllReduce, layout));
    EXPECT_LE(busiest_host_traffic(sample), 50) << sample.name();
  }
}

TEST(Algorithms, KeepTheOrderOfTheRealHostsWhereEveryRankUsesTheNetwork) {
  std::mt19937 random(8);
  for (int ranks = 2; ranks <= 32; ranks += 3) {
    Layout layout = even_layout(ranks, 1);
    layout.real_host_of_rank =
        (ranks % 4 == 3 ? Layout::on_one_host(ranks) : seeded_layout(ranks, random)).host_of_rank;
    expect_all_proven(layout, ranks / 2, ranks % 5);
  }
}

TEST(Algorithms, KeepTheOrderThroughFourLevelsOfGroups) {
  expect_nested_proven(even_layout(513, 1), 512, 1);
  for (const Algorithm algorithm :
       {Algorithm::Nested, Algorithm::NestedTree, Algorithm::NestedButterfly}) {
    expect_proven(case_of(algorithm, Collective::AllReduce, even_layout(586, 2)));
  }
}

TEST(Algorithms, AreRightAt1024Ranks) {
  std::mt19937 random(2);
  const Layout layout = seeded_layout(1024, random);
  expect_proven(case_of(Algorithm::Tree, Collective::AllReduce, layout));
  expect_proven(case_of(Algorithm::Butterfly, Collective::AllReduce, layout));
  expect_proven(case_of(Algorithm::Butterfly, Collective::AllReduce, even_layout(128, 8)));
  expect_proven(case_of(Algorithm::Tree, Collective::Broadcast, layout, 77));
  expect_proven(case_of(Algorithm::Ring, Collective::Reduce, layout, 1023));
  expect_proven(case_of(Algorithm::OneShot, Collective::Gather, layout, 500));
}

TEST(Algorithms, HierarchicalAllReduceIsRightAt1024Ranks) {
#if !defined(NDEBUG) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "two million steps are too slow unoptimized or under a sanitizer";
#endif
  expect_proven(case_of(Algorithm::Hierarchical, Collective::AllReduce, even_layout(128, 8)));
}

class At1024Ranks : public testing::TestWithParam<int> {};

// The parameter is the number of hosts, or 0 for uneven ones with scattered ranks and rings.
TEST_P(At1024Ranks, EveryAlgorithmIsRightForEveryCollective) {
  if (!runs_in_full()) GTEST_SKIP() << "Set TUTTI_TEST_FULL=1 to run it.";
  std::mt19937 random(5);
  const int hosts = GetParam();
  expect_all_proven(hosts > 0 ? even_layout(hosts, 1024 / hosts)
                              : with_seeded_rings(seeded_layout(1024, random), random),
                    777, 3);
}
INSTANTIATE_TEST_SUITE_P(Hosts, At1024Ranks, testing::Values(1, 128, 1024, 0));

// The best of three.
double milliseconds_to_plan(const Case& sample, int rank) {
  using Clock = std::chrono::steady_clock;
  const Claim& claim = sample.claim;
  Clock::duration best = Clock::duration::max();
  for (int round = 0; round < 3; ++round) {
    const Clock::time_point start = Clock::now();
    const Schedule schedule = make_schedule(sample.algorithm, claim.kind, claim.layout, rank, 0);
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double, std::milli>(best).count();
}

TEST(Algorithms, PlanOneRankOf100000InUnder100Milliseconds) {
  if (!runs_in_full()) GTEST_SKIP() << "Set TUTTI_TEST_FULL=1 to run it, on an idle machine.";
  for (const int ranks_per_host : {1, 8, 100'000}) {
    std::pair<double, std::string> slowest;
    for (const Case& sample : cases_on(even_layout(100'000 / ranks_per_host, ranks_per_host), 0)) {
      slowest = std::max(
          slowest, {std::max(milliseconds_to_plan(sample, 0), milliseconds_to_plan(sample, 54'321)),
                    fmt::format("{} {}", name_of(sample.algorithm), name_of(sample.claim.kind))});
    }
    fmt::print("Hosts of {}: {:.0f} ms, for {}\n", ranks_per_host, slowest.first, slowest.second);
    EXPECT_LT(slowest.first, 100);
  }
}

TEST(Algorithms, PlanOneRankOf100000InStepsLinearInTheRanks) {
  const Layout layout = even_layout(12500, 8);
  for (int a = 0; a < kAlgorithmCount; ++a) {
    const Schedule schedule = make_schedule(Algorithm(a), Collective::AllReduce, layout, 54321, 0);
    size_t steps = 0;
    for (const Phase& phase : schedule.phases) steps += phase.size();
    EXPECT_GE(steps, 2U) << name_of(Algorithm(a));
    EXPECT_LE(steps, 200000U) << name_of(Algorithm(a));
  }
}

TEST(Algorithms, RefuseWhatTheyCannotPlan) {
  const Layout four = Layout::on_one_host(4);
  EXPECT_THROW(make_schedule(Algorithm::Tree, Collective::AlltoAll, four, 0, 0), Error);
  EXPECT_THROW(make_schedule(Algorithm::Direct, Collective::Send, four, 0, 0), Error);
  EXPECT_THROW(make_schedule(Algorithm::Ring, Collective::Reduce, four, 4, 0), Error);
  EXPECT_THROW(make_schedule(Algorithm::Ring, Collective::Reduce, four, 0, -1), Error);
  EXPECT_THROW(make_schedule(Algorithm::Ring, Collective::Reduce, even_layout(1, 1), 0, 0), Error);
}

}  // namespace
}  // namespace tutti::schedule_cases
