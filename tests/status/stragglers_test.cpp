#include <gmock/gmock.h>

#include <random>

#include "control/statistics.h"
#include "status/show.h"

namespace tutti::cli::status {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Nanoseconds kMillisecond = 1'000'000;

// Plays a job in simulated time. In each step the processes work, and then each of their groups
// meets in a call, which ends when its last member has come.
class Simulation {
 public:
  Simulation(int processes, std::vector<std::vector<int>> groups)
      : groups_(std::move(groups)), clocks_(size_t(processes)) {
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const int process : groups_[group]) seats_[{group, process}];
    }
  }

  void run(Nanoseconds length, const std::function<Nanoseconds(int)>& work) {
    for (const Nanoseconds end = clocks_[0] + length; clocks_[0] < end;) {
      for (size_t process = 0; process < clocks_.size(); ++process)
        clocks_[process] += work(int(process));
      for (size_t group = 0; group < groups_.size(); ++group) meet(group);
    }
  }

  Evidence evidence() const {
    Evidence evidence;
    evidence.is_live = true;
    for (const auto& [key, seat] : seats_) {
      const auto& [group, process] = key;
      const std::vector<int>& members = groups_[group];
      RankReport report;
      report.rank = int(std::ranges::find(members, process) - members.begin());
      report.member = {uint64_t(process) + 1, uint64_t(process) + 1, 100 + process, "node"};
      report.first_hand = true;
      evidence.testimonies.push_back(
          {"", {report.member, 0, {{1000 + group, int(members.size()), true, {}, {report}}}, {}}});
      RankActivity& activity = evidence.activity.emplace_back();
      activity.communicator = 1000 + group;
      activity.rank = report.rank;
      for (size_t i = 0; i < kWindowSeconds.size(); ++i) {
        activity.windows[i] = seat.statistics.window(kWindowSeconds[i] * kSecond, seat.calls,
                                                     seat.now + boot_of(process));
      }
    }
    return evidence;
  }

 private:
  struct SimulatedRank {
    Statistics statistics;
    uint64_t calls = 0;
    Nanoseconds now = 0;
  };

  // No two hosts' clocks agree.
  static Nanoseconds boot_of(int process) { return (process + 1) * 1000 * kSecond; }

  void meet(size_t group) {
    Nanoseconds last = 0;
    for (const int process : groups_[group]) last = std::max(last, clocks_[size_t(process)]);
    for (const int process : groups_[group]) {
      SimulatedRank& seat = seats_[{group, process}];
      const Nanoseconds entry = std::exchange(clocks_[size_t(process)], last);
      for (; seat.now < last; seat.now += kMillisecond) {
        if (seat.now % (50 * kMillisecond) == 0)
          seat.statistics.take_tick(seat.calls, seat.now + boot_of(process));
        if (seat.now >= entry) seat.statistics.add_time_in_calls(kMillisecond);
      }
      ++seat.calls;
    }
  }

  std::vector<std::vector<int>> groups_;
  std::vector<Nanoseconds> clocks_;
  std::map<std::pair<size_t, int>, SimulatedRank> seats_;
};

std::vector<int> named_in(const Evidence& evidence) {
  std::vector<int> processes;
  for (const Suspect& each : examine(assemble_jobs(evidence).at(0)).look_at)
    processes.push_back(each.process.pid - 100);
  return processes;
}

auto paced(const std::vector<int>& milliseconds) {
  return [=](int process) { return milliseconds[size_t(process)] * kMillisecond; };
}

TEST(Stragglers, AreTheRanksThatNeverWait) {
  const std::vector<std::pair<std::vector<int>, std::vector<int>>> cases{
      {{4, 4, 4, 12}, {3}},        {{4, 4, 4, 4}, {}},
      {{4, 12, 8, 4}, {1}},        {{12, 4, 4, 12}, {0, 3}},
      {{12, 12, 4, 12}, {}},       {{100, 100, 103, 100}, {}},
      {{100, 100, 115, 100}, {2}}, {{4000, 6000, 4000, 4000}, {1}}};
  for (const auto& [work, expected] : cases) {
    Simulation job(4, {{0, 1, 2, 3}});
    job.run(70 * kSecond, paced(work));
    EXPECT_EQ(named_in(job.evidence()), expected) << testing::PrintToString(work);
  }
}

TEST(Stragglers, SayByHowMuch) {
  Simulation job(4, {{0, 1, 2, 3}});
  job.run(2 * kSecond, paced({4, 4, 4, 12}));
  const Verdict verdict = examine(assemble_jobs(job.evidence()).at(0));
  EXPECT_TRUE(verdict.is_healthy());
  EXPECT_NEAR(verdict.findings.at(0).delay->seconds_per_call, 0.008, 0.0002);
  EXPECT_NEAR(verdict.findings.at(0).delay->share, 8. / 12, 0.01);
}

TEST(Stragglers, AreNotNamedForOnePauseOrForChance) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Simulation job(4, {{0, 1, 2, 3}});
    const auto jittery = [&](int) { return Nanoseconds(20 + random() % 20) * kMillisecond; };
    job.run(Nanoseconds(random() % 5000) * kMillisecond, jittery);
    job.run(1, paced({4, 4, int(random() % 20'000), 4}));
    for (int look = 0; look < 20; ++look) {
      job.run(300 * kMillisecond, jittery);
      EXPECT_THAT(named_in(job.evidence()), IsEmpty()) << seed << ", look " << look;
    }
  }
}

TEST(Stragglers, ComeAndGo) {
  Simulation job(2, {{0, 1}});
  job.run(100 * kSecond, paced({4, 4}));
  job.run(3 * kSecond, paced({12, 4}));
  EXPECT_THAT(named_in(job.evidence()), ElementsAre(0));
  job.run(25 * kSecond, paced({4, 4}));
  EXPECT_THAT(named_in(job.evidence()), IsEmpty());
}

TEST(Stragglers, AreFollowedThroughOtherCommunicators) {
  for (int slow = 0; slow < 6; ++slow) {
    Simulation job(6, {{0, 1}, {2, 3}, {4, 5}, {0, 2, 4}, {1, 3, 5}});
    job.run(3 * kSecond, [&](int process) { return (process == slow ? 12 : 4) * kMillisecond; });
    EXPECT_THAT(named_in(job.evidence()), ElementsAre(slow));
  }
}

// On GPUs across hosts, proxies time the whole calls of ranks 0 and 1. Of the others only waits
// show.
TEST(Stragglers, AreNotThoseWhoseCallsAreOnlySampled) {
  const auto named_at = [](std::array<int, 4> percent_in_calls, int percent_moving) {
    Simulation job(4, {{0, 1, 2, 3}});
    job.run(3 * kSecond, paced({4, 4, 4, 4}));
    Evidence evidence = job.evidence();
    for (RankActivity& activity : evidence.activity) {
      const int percent = percent_in_calls[size_t(activity.rank)];
      for (TimeWindow& window : activity.windows) {
        for (Period& part : window) part.in_calls = part.length * percent / 100;
      }
      CallFigures& figures = activity.figures.emplace_back();
      figures.waiting = percent * kSecond;
      if (activity.rank >= 2) continue;
      figures.moving = percent_moving * kSecond;
      figures.waiting -= *figures.moving;
    }
    return named_in(evidence);
  };
  EXPECT_THAT(named_at({26, 26, 3, 6}, 12), IsEmpty());
  EXPECT_THAT(named_at({66, 66, 0, 61}, 7), ElementsAre(2));
  EXPECT_THAT(named_at({66, 66, 0, 0}, 7), ElementsAre(2, 3));
}

TEST(Stragglers, GoByTheirNumberInTheWholeJob) {
  Simulation job(4, {{0, 1}, {2, 3}, {0, 1, 2, 3}});
  job.run(3 * kSecond, paced({4, 4, 4, 12}));
  const Verdict verdict = examine(assemble_jobs(job.evidence()).at(0));
  ASSERT_THAT(verdict.look_at, testing::SizeIs(1));
  EXPECT_EQ(verdict.look_at[0].rank, 3);
  EXPECT_EQ(verdict.look_at[0].communicator, 1002U);
}

// In a pipeline whose rank 2 is slow, rank 1 has waited for 3 s for its buffer to drain, and rank 0
// is filling its own.
Evidence buffered_pipeline() {
  Simulation job(4, {{0, 1, 2, 3}});
  job.run(30 * kSecond, paced({4, 4, 12, 4}));
  Evidence evidence = job.evidence();
  for (Period& part : evidence.activity[0].windows[0]) part = {part.length, 0, 3 * part.calls};
  for (Period& part : evidence.activity[1].windows[0]) part = {part.length, part.length, 0};
  const auto report = [&](size_t rank) -> RankReport& {
    return evidence.testimonies[rank].report.communicators[0].ranks[0];
  };
  report(1).wait = {{900, Collective::Send, 2}, 3000, 1, {2}};
  report(2).calls = {{700, Collective::Recv, 1}, {700, Collective::Send, 3}};
  return evidence;
}

TEST(Stragglers, AreFoundBehindFullBuffers) {
  const Evidence evidence = buffered_pipeline();
  EXPECT_TRUE(examine(assemble_jobs(evidence).at(0)).is_healthy());
  EXPECT_THAT(named_in(evidence), ElementsAre(2));
}

TEST(Stragglers, DoNotExcuseAWaitThatWillNotEnd) {
  Evidence stuck = buffered_pipeline();
  stuck.activity[2].windows[0].back().calls = 0;
  EXPECT_FALSE(examine(assemble_jobs(stuck).at(0)).is_healthy());
  Evidence busy_with_others = buffered_pipeline();
  busy_with_others.testimonies[2].report.communicators[0].ranks[0].calls[0].peer = 3;
  EXPECT_FALSE(examine(assemble_jobs(busy_with_others).at(0)).is_healthy());
}

// Each rank sends 1 MB a call to each other one, and spends most of its time on that.
Evidence with_links(const std::function<void(int, LinkFigures&)>& spoil) {
  Simulation job(4, {{0, 1, 2, 3}});
  job.run(3 * kSecond, paced({20, 20, 20, 20}));
  Evidence evidence = job.evidence();
  for (RankActivity& activity : evidence.activity) {
    for (TimeWindow& window : activity.windows) {
      for (Period& part : window) part.in_calls = part.length * 3 / 4;
    }
    for (int peer = 0; peer < 4; ++peer) {
      if (peer == activity.rank) continue;
      activity.links.push_back({peer, 50'000'000, 1'000'000'000, 50'000});
      spoil(activity.rank, activity.links.back());
    }
  }
  return evidence;
}

TEST(SlowLinks, NameTheHostThatTheyShare) {
  const auto slowed = [](auto is_slow) {
    return named_in(with_links([&](int rank, LinkFigures& link) {
      if (is_slow(rank, link.peer)) link.speed /= 15;
    }));
  };
  EXPECT_THAT(slowed([](int from, int) { return from == 2; }), ElementsAre(2));
  EXPECT_THAT(slowed([](int, int to) { return to == 1; }), ElementsAre(1));
  EXPECT_THAT(slowed([](int from, int to) { return from == 3 || to == 3; }), ElementsAre(3));
  EXPECT_THAT(slowed([](int, int) { return true; }), IsEmpty());
  EXPECT_THAT(slowed([](int from, int to) { return from / 2 != to / 2; }), IsEmpty())
      << "two racks";
  EXPECT_THAT(named_in(with_links([](int rank, LinkFigures& link) {
                if (rank == 0 || link.peer == 0) link.round_trip = 25 * kMillisecond;
              })),
              ElementsAre(0));
}

// A rate limit lets a host's first message through at once, and holds back its last.
TEST(SlowLinks, NameNobodyWhereEveryHostHasOneAlike) {
  const Evidence evidence = with_links([](int rank, LinkFigures& link) {
    if (link.peer == (rank + 2) % 4) link.speed = rank == 0 ? 170'000'000 : 220'000'000;
  });
  EXPECT_THAT(named_in(evidence), IsEmpty());
}

// Under a rate limit, equal links measure from a fifth of the limit to many times it.
TEST(SlowLinks, NameNobodyWhereOthersFallJustShortOfSlow) {
  const Evidence evidence = with_links([](int rank, LinkFigures& link) {
    if (link.peer == (rank + 1) % 4) link.speed = rank == 0 ? 180'000'000 : 340'000'000;
  });
  EXPECT_THAT(named_in(evidence), IsEmpty());
}

TEST(SlowLinks, AreNotBlamedForADelayThatTheirReceiverPassesOn) {
  Simulation job(5, {{0, 1}, {1, 2, 3, 4}});
  job.run(3 * kSecond, paced({12, 4, 4, 4, 4}));
  Evidence evidence = job.evidence();
  for (RankActivity& activity : evidence.activity) {
    for (int peer = 0; activity.communicator == 1001 && peer < 4; ++peer) {
      const uint64_t speed = peer == 0 ? 60'000'000 : 1'000'000'000;
      if (peer != activity.rank) activity.links.push_back({peer, 50'000'000, speed, 50'000});
    }
  }
  EXPECT_THAT(named_in(evidence), ElementsAre(0));
}

TEST(Recording, HasOneOwnerALimitAndAnEnd) {
  const auto statistics = std::make_unique<Statistics>();
  EXPECT_FALSE(statistics->record(1, 2, kSecond).is_taken);
  for (int event = 0; event < 5; ++event) statistics->note_event({});
  EXPECT_TRUE(statistics->record(2, 2, kSecond).is_taken);
  const Recording recording = statistics->record(1, 2, 2 * kSecond);
  EXPECT_EQ(recording.events.size(), 2U);
  EXPECT_EQ(recording.dropped, 3U);
  statistics->take_tick(0, 4 * kSecond);
  EXPECT_TRUE(statistics->is_recorded());
  statistics->take_tick(0, 6 * kSecond);
  EXPECT_FALSE(statistics->is_recorded());
  EXPECT_FALSE(statistics->record(2, 2, 6 * kSecond).is_taken);
}

TEST(Prometheus, KeepsAHostsNameInsideItsLabel) {
  Simulation job(2, {{0, 1}});
  job.run(kSecond, paced({4, 4}));
  Evidence evidence = job.evidence();
  evidence.testimonies[0].report.communicators[0].ranks[0].member.host_name = "a\"} 1\n\\\xff";
  EXPECT_THAT(to_prometheus(assemble_jobs(evidence)), testing::HasSubstr(R"(host="a\"} 1 \\)"
                                                                         "\xef\xbf\xbd\"}"));
}

}  // namespace
}  // namespace tutti::cli::status
