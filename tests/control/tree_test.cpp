// Meetings that are large enough to have relays.
#include <cmath>
#include <csignal>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "control/job.h"
#include "control/process/meeting_tree.h"
#include "transport/shared_memory.h"

namespace tutti::test {
namespace {

// Ranks in 70 processes need relays at init, and two levels of them later.
const Layout kLarge{70, 1, 5};
// From 17 ranks on, rank 9 is the relay of ranks 8 to 15.
const Layout kMedium{20, 1, 3};
constexpr int kRelay = 9;

std::vector<int> numbers_below(int count) {
  std::vector<int> numbers(size_t(count), 0);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::unique_ptr<Membership> join_patiently(Actor& actor) {
  actor.settings.stall_seconds = 0;  // A loaded machine may be slow.
  return actor.join();
}

std::string read_stderr() {
  std::string text(size_t(lseek(STDERR_FILENO, 0, SEEK_END)), ' ');
  return pread(STDERR_FILENO, text.data(), text.size(), 0) > 0 ? text : "";
}

bool stderr_has(const std::string& part) { return read_stderr().find(part) != std::string::npos; }

bool is_stopped(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
  return line.find(") T") != std::string::npos;
}

TEST(MeetingTree, IsShallowAndGivesNoRankManyChildren) {
  std::mt19937 random(3);
  for (const int seats : {1, 16, 17, 64, 65, 73, 513, 1 + int(random() % 1500)}) {
    SCOPED_TRACE(seats);
    const Roster roster{1, std::vector<Card>(size_t(seats))};
    std::vector<int> ranks = numbers_below(seats);
    std::shuffle(ranks.begin(), ranks.end(), random);
    std::map<int, std::set<std::pair<int, MeetingKey>>> children_of_rank;
    std::map<MeetingKey, std::set<int>> below;
    std::map<MeetingKey, wire::Node> nodes;
    for (const int rank : ranks) {
      const auto path = path_to_root(roster, ranks, rank, {1, Occasion::Split, 2});
      ASSERT_LE(std::pow(8, path.size() - 1), seats);
      ASSERT_EQ(path.back().rank, 0);
      std::pair child{rank, MeetingKey{}};
      for (const wire::Node& node : path) {
        children_of_rank[node.rank].insert(std::exchange(child, {-1, node.key}));
        below[node.key].insert(rank);
        ASSERT_EQ(nodes.emplace(node.key, node).first->second.rank, node.rank);
      }
    }
    for (const auto& [key, node] : nodes) {
      EXPECT_EQ(node.share, int(below[key].size()));
      EXPECT_TRUE(below[key].contains(node.rank));
    }
    for (const auto& [rank, children] : children_of_rank) EXPECT_LE(children.size(), 16);
  }
}

TEST(LargeJoin, UsesEveryIdAndLeavesNoneOpen) {
  constexpr size_t kMostIds = 11;
  const size_t bytes = kMostIds * sizeof(ncclUniqueId);
  const Mapping memory = map_shared_memory(create_shared_memory("ids", bytes), bytes);
  auto* const ids = reinterpret_cast<ncclUniqueId*>(memory.get());
  run_job(kLarge, [&](Actor& actor) {
    actor.settings.stall_seconds = 0;
    const int descriptors = count_entries("/proc/self/fd");
    for (const int count : {1, 2, int(kMostIds)}) {
      // Not always by a rank that will use it.
      const int own_id = actor.rank / 5;
      if (actor.rank % 5 == 0 && own_id < count) ids[own_id] = make_unique_id(actor.settings);
      actor.barrier();
      const auto session = join({ids, size_t(count)}, actor.rank, actor.size, actor.settings, {});
      EXPECT_EQ(session->all_gather(actor.rank), numbers_below(actor.size));
      EXPECT_EQ(session->member(33).pid, actor.pid_of(33));
      actor.barrier();
    }
    EXPECT_TRUE(eventually([&] { return count_entries("/proc/self/fd") == descriptors; }));
  });
}

TEST(LargeJoin, NamesOnlyTheRanksThatAreLateAndThenSucceeds) {
  run_job(kLarge, [](Actor& actor) {
    actor.settings.stall_seconds = 0.3;
    const ncclUniqueId id = actor.next_id();
    if (actor.rank == 3 || actor.rank == 41) {
      EXPECT_TRUE(eventually([] { return stderr_has("on rank 0 for ranks 3, 41;"); }));
    }
    EXPECT_EQ(join(id, actor.rank, actor.size, actor.settings)->size(), actor.size);
  });
}

// The first rank to come is a relay.
void let_rank_5_come_first(Actor& actor) {
  actor.settings.stall_seconds = 0.2;
  EXPECT_TRUE(eventually([&] { return actor.rank == 5 || stderr_has("on rank 5 for"); }));
}

TEST(LargeJoin, TellsAllRanksWhichRelayDiedOrAborted) {
  for (const bool dies : {true, false}) {
    run_job(kLarge, [&](Actor& actor) {
      const ncclUniqueId id = actor.next_id();
      let_rank_5_come_first(actor);
      Cancellation cancellation;
      const std::jthread mishap([&] {
        if (actor.rank != 5) return;
        EXPECT_TRUE(eventually([] { return stderr_has("for rank 70;"); }));
        dies ? actor.die() : cancellation.cancel();
      });
      const std::string error =
          error_of([&] { join(id, actor.rank, actor.size + 1, actor.settings, cancellation); });
      if (actor.rank == 5) return;
      EXPECT_THAT(error, is_error(ncclRemoteError, "rank 5 (host", dies ? "died" : "aborted"));
    });
  }
}

// Rank 6 stops rank 5, and goes on only when the root's report has settled on those two.
void stop_the_first_relay(Actor& actor) {
  let_rank_5_come_first(actor);
  if (actor.rank == 6) kill(actor.pid_of(5), SIGSTOP);
  const auto is_reported = [] { return stderr_has(" for ranks 5, 6;"); };
  EXPECT_TRUE(eventually([&] {
    return actor.rank == 5 || is_reported() || (actor.rank != 6 && is_stopped(actor.pid_of(5)));
  }));
}

TEST(LargeJoin, NamesAStoppedRelayAndNotTheRanksBehindIt) {
  run_job(kLarge, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    stop_the_first_relay(actor);
    if (actor.rank == 6) {
      EXPECT_TRUE(stderr_has(fmt::format("pid {}), which does not answer", actor.pid_of(5))));
      kill(actor.pid_of(5), SIGCONT);
    }
    EXPECT_EQ(join(id, actor.rank, actor.size, actor.settings)->size(), actor.size);
  });
}

TEST(LargeJoin, NamesARankThatDiesOnItsWayToAStoppedRelay) {
  run_job(kLarge, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    stop_the_first_relay(actor);
    if (actor.rank != 6) {
      EXPECT_THAT(error_of([&] { join(id, actor.rank, actor.size, actor.settings); }),
                  is_error(ncclRemoteError, "died or exited during init"));
      // The id's maker stays, to tell those that the relay held up.
      for (int other = 1; actor.rank == 0 && other < actor.size; ++other) {
        EXPECT_TRUE(eventually([&] { return kill(actor.pid_of(other), 0) != 0; }));
      }
      return;
    }
    int victim = 1;
    while (!stderr_has(fmt::format("on rank {} for rank 5 (", victim))) ASSERT_LT(++victim, 70);
    kill(actor.pid_of(victim), SIGKILL);
    EXPECT_TRUE(
        eventually([&] { return stderr_has(fmt::format("pid {}) died", actor.pid_of(victim))); }));
    kill(actor.pid_of(5), SIGCONT);
  });
}

TEST(LargeJoin, NamesRanksThatDisagree) {
  run_job(kLarge, [](Actor& actor) {
    actor.settings.stall_seconds = 0;
    const bool is_odd_one = actor.rank == 50;
    const auto error_with = [&](int rank, int size) {
      const std::array ids{actor.next_id(), actor.next_id()};
      std::string error = error_of([&] { join(ids, rank, size, actor.settings, {}); });
      actor.barrier();
      return error;
    };
    EXPECT_THAT(
        error_with(is_odd_one ? 51 : actor.rank, actor.size),
        is_error(ncclInvalidUsage, "duplicate rank", fmt::format("pid {})", actor.pid_of(50)),
                 fmt::format("pid {})", actor.pid_of(51))));
    EXPECT_THAT(error_with(actor.rank, actor.size + (is_odd_one ? 1 : 0)),
                is_error(ncclInvalidUsage, "rank count", "passed 70", "passed 71"));
  });
}

TEST(LargeDerivation, SplitsShrinksAndGrows) {
  run_job(kLarge, [](Actor& actor) {
    std::mt19937 random(7);
    std::vector<int> order = numbers_below(actor.size);
    std::shuffle(order.begin(), order.end(), random);
    const auto color_of = [](int rank) { return rank % 7 == 0 ? 1 : 0; };
    const auto world = join_patiently(actor);
    const auto key = int(std::find(order.begin(), order.end(), actor.rank) - order.begin());
    std::erase_if(order, [&](int rank) { return color_of(rank) != color_of(actor.rank); });
    EXPECT_EQ(world->split(color_of(actor.rank), key, actor.settings, {})->all_gather(actor.rank),
              order);

    const ncclUniqueId id = actor.next_id();
    const std::array leavers{67, 68, 69};
    const auto grown = actor.rank < 67
                           ? world->shrink(leavers, actor.settings, {})
                                 ->grow(actor.rank == 30 ? &id : nullptr, 70, actor.settings, {})
                           : join(id, actor.rank, 70, actor.settings);
    EXPECT_EQ(grown->all_gather(actor.rank), numbers_below(actor.size));
    actor.barrier();
  });
}

TEST(LargeDerivation, NamesALateRelayAndAStoppedOneAlone) {
  for (const bool stops : {false, true}) {
    run_job(kMedium, [&](Actor& actor) {
      const auto world = join_patiently(actor);
      actor.barrier();
      const auto wait_for_report = [] {
        EXPECT_TRUE(eventually([] { return stderr_has("on rank 0 for rank 9;"); }));
      };
      if (actor.rank == kRelay) stops ? void(raise(SIGSTOP)) : wait_for_report();
      EXPECT_TRUE(eventually(
          [&] { return !stops || actor.rank == kRelay || is_stopped(actor.pid_of(kRelay)); }));
      std::jthread helper([&] {
        if (actor.rank != 1 || !stops) return;
        wait_for_report();
        kill(actor.pid_of(kRelay), SIGCONT);
      });
      actor.settings.stall_seconds = 0.2;
      EXPECT_EQ(world->split(0, 0, actor.settings, {})->rank(), actor.rank);
    });
  }
}

TEST(LargeDerivation, NamesARelayThatDiesBeforeOrMeanwhileAndShrinksWithoutIt) {
  for (const bool meanwhile : {false, true}) {
    run_job(kMedium, [&](Actor& actor) {
      const auto world = join_patiently(actor);
      if (actor.rank == kRelay) {
        EXPECT_TRUE(eventually([&] { return !meanwhile || stderr_has("for rank 9;"); }));
        actor.die();
      }
      if (!meanwhile) actor.barrier();
      actor.settings.stall_seconds = 0.2;
      EXPECT_THAT(error_of([&] { world->split(0, 0, actor.settings, {}); }),
                  is_error(ncclRemoteError, "rank 9 (host", "died"));
      actor.barrier();
      const std::array dead{kRelay};
      EXPECT_EQ(world->shrink(dead, actor.settings, {})->size(), actor.size - 1);
    });
  }
}

TEST(LargeSetup, NamesARankThatIsInAnotherStep) {
  run_job(kMedium, [](Actor& actor) {
    const auto session = join_patiently(actor);
    const ByteString mine(actor.rank == 13 ? 2 : 1);
    EXPECT_THAT(error_of([&] { session->all_gather_bytes(mine); }),
                is_error(ncclInvalidUsage, "rank 13 (host", "gathering 2 bytes"));
    actor.barrier();
  });
}

}  // namespace
}  // namespace tutti::test
