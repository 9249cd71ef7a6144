#include <sys/time.h>

#include <csignal>

#include "control/job.h"
#include "control/messages/wire.h"
#include "transport/shared_memory.h"

namespace tutti::test {
namespace {

void check_setup_collectives(Actor& actor, const Layout& layout) {
  actor.settings.stall_seconds = 0;  // A loaded machine may be slow.
  const auto session = actor.join();
  const auto squares = session->all_gather(actor.rank * actor.rank);
  const auto ids = session->all_gather(session->id());
  ASSERT_EQ(int(squares.size()), actor.size);
  for (int rank = 0; rank < actor.size; ++rank) {
    const Member& own = session->member(actor.rank);
    const Member& other = session->member(rank);
    EXPECT_EQ(squares[size_t(rank)], rank * rank);
    EXPECT_EQ(ids[size_t(rank)], session->id());
    EXPECT_EQ(other.pid, actor.pid_of(rank));
    EXPECT_EQ(other.process_key == own.process_key, other.pid == own.pid);
    EXPECT_EQ(other.host_key == own.host_key, (rank - actor.rank) % layout.hosts == 0);
  }
  const int root = actor.size - 1 - (actor.size - 1 - actor.rank) % layout.hosts;
  const Fd memory = actor.rank == root ? create_shared_memory("test", 100 + size_t(root)) : Fd();
  EXPECT_EQ(lseek(session->broadcast_descriptor(root, memory.get()).get(), 0, SEEK_END),
            100 + root);
}

TEST(Join, WorksForAnyMixOfThreadsProcessesAndHosts) {
  for (const Layout& layout :
       {Layout{1, 1}, Layout{1, 2}, Layout{5, 1}, Layout{3, 3}, Layout{2, 1, 2}, Layout{4, 2, 3},
        Layout{9, 1, 9}, Layout{1, 64, 1, limit_descriptors(128)}}) {
    EXPECT_EQ(run_job(layout, [&](Actor& actor) { check_setup_collectives(actor, layout); }), "");
  }
}

TEST(Join, WorksFor256Ranks) {
  const Layout layout{32, 8, 1, limit_descriptors(256)};
  EXPECT_EQ(run_job(layout, [&](Actor& actor) { check_setup_collectives(actor, layout); }), "");
}

TEST(Join, GathersMoreThanASocketHoldsAndMayExitAtOnce) {
  run_job({4, 1, 2}, [](Actor& actor) {
    const ByteString mine(1 << 20, std::byte(actor.rank));
    const auto session = actor.join();
    const ByteString all = session->all_gather_bytes(mine);
    if (actor.rank == 0) _exit(0);
    ASSERT_EQ(all.size(), 4 * mine.size());
    for (size_t at = 0; at < all.size(); at += 4099) ASSERT_EQ(size_t(all[at]), at >> 20);
  });
}

TEST(Join, RefusesADuplicateRankAndTellsLatecomers) {
  run_job({4}, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    if (actor.rank == 3) actor.barrier();
    EXPECT_THAT(error_of([&] { join(id, std::min(actor.rank, 1), 4, actor.settings); }),
                is_error(ncclInvalidUsage, "duplicate rank", "rank 1 (host node0, pid"));
    if (actor.rank != 3) actor.barrier();
    actor.barrier();
  });
}

TEST(Join, RefusesDifferentRankCounts) {
  run_job({2}, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    EXPECT_THAT(error_of([&] { join(id, actor.rank, 2 + actor.rank, actor.settings); }),
                is_error(ncclInvalidUsage, "rank count", "passed 2", "passed 3"));
  });
}

TEST(Join, RefusesAUsedId) {
  run_job({2}, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    const auto session = join(id, actor.rank, 2, actor.settings);
    EXPECT_THAT(error_of([&] { join(id, actor.rank, 2, actor.settings); }),
                testing::HasSubstr("used already"));
    session->barrier();
  });
}

TEST(Join, NamesARankThatDiesMeanwhile) {
  for (const int victim : {0, 1}) {
    run_job({3}, [&](Actor& actor) {
      const ncclUniqueId id = actor.next_id();
      actor.settings.stall_seconds = 0.15;
      // A stall report shows that a rank has joined, and knows which rank made the id.
      if (actor.rank == victim) {
        std::thread([&] {
          EXPECT_TRUE(eventually([] { return lseek(STDERR_FILENO, 0, SEEK_END) > 0; }));
          sleep_seconds(0.2);
          actor.die();
        }).detach();
      }
      EXPECT_THAT(error_of([&] { join(id, actor.rank, 4, actor.settings); }),
                  is_error(ncclRemoteError, fmt::format("rank {}", victim), "died",
                           fmt::format("pid {}", actor.pid_of(victim))));
    });
  }
}

// Rank 2 stops the id's maker, so rank 1 gets no answer at either of the addresses that it tries.
TEST(Join, NamesARankThatDiesUnansweredButNotOneThatDropsASpareConnection) {
  for (const auto& trial : {std::pair{1, true}, {3, true}, {3, false}}) {
    run_job({3, 1, trial.first}, [dies = trial.second](Actor& actor) {
      wire::Invitation invitation = wire::parse_unique_id(actor.next_id());
      invitation.endpoint.addresses.assign(2, SocketAddress(invitation.endpoint.addresses[0]));
      actor.settings.stall_seconds = 0.1;
      if (actor.rank == 2) kill(actor.pid_of(0), SIGSTOP);
      if (actor.rank == 1) sleep_seconds(0.05);
      if (actor.rank != 1) {
        EXPECT_TRUE(eventually([] { return lseek(STDERR_FILENO, 0, SEEK_END) > 0; }));
      }
      if (actor.rank == 2) {
        if (dies) kill(actor.pid_of(1), SIGKILL);
        sleep_seconds(0.05);
        return void(kill(actor.pid_of(0), SIGCONT));
      }
      if (actor.rank == 0) sleep_seconds(0.2);
      const std::string error =
          error_of([&] { join(wire::to_unique_id(invitation), actor.rank, 2, actor.settings); });
      EXPECT_THAT(error,
                  testing::HasSubstr(dies ? fmt::format("pid {}) died", actor.pid_of(1)) : "none"));
    });
  }
}

TEST(Join, NamesARankThatDeclines) {
  run_job({2}, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    if (actor.rank == 1) {
      const Error error(ncclUnhandledCudaError, "no GPU works");
      return decline_invitation(id, 1, 2, actor.settings, error, "init");
    }
    EXPECT_THAT(error_of([&] { join(id, 0, 2, actor.settings); }),
                is_error(ncclRemoteError, "rank 1 (host", "during init"));
  });
}

TEST(Join, ReportsAndThenTimesOutOnARankThatNeverComes) {
  const std::string log = run_job({1, 3}, [](Actor& actor) {
    actor.settings.stall_seconds = 0.25;
    actor.settings.timeout_seconds = 0.7;
    const ncclUniqueId id = actor.next_id();
    EXPECT_THAT(error_of([&] { join(id, actor.rank, 4, actor.settings); }),
                is_error(ncclTimeout, "for rank 3"));
  });
  EXPECT_THAT(log, testing::ContainsRegex("stall: init has waited .* for rank 3"));
  EXPECT_EQ(count_occurrences(log, "timed out"), 1);
}

TEST(Join, CanBeCancelled) {
  run_job({2}, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    Cancellation cancellation;
    if (actor.rank == 1) cancellation.cancel();
    EXPECT_THAT(error_of([&] { join(id, actor.rank, 3, actor.settings, cancellation); }),
                is_error(actor.rank == 1 ? ncclInvalidUsage : ncclRemoteError,
                         actor.rank == 1 ? "init" : "rank 1", "abort"));
  });
}

TEST(Resources, NoneLeakOverManyCycles) {
  for (const Layout& layout :
       {Layout{4, 1, 1}, Layout{2, 1, 2}, Layout{1, 16, 1, limit_descriptors(64)}}) {
    run_job(layout, [](Actor& actor) {
      actor.barrier();
      const int descriptors = actor.rank == 0 ? count_entries("/proc/self/fd") : 0;
      actor.barrier();
      int threads = 0;
      for (int cycle = 0; cycle < 20; ++cycle) {
        const std::array ids{actor.next_id(), actor.next_id()};
        const auto session = join(ids, actor.rank, actor.size, actor.settings, {});
        session->barrier();
        actor.barrier();
        if (cycle == 0 && actor.rank == 0) threads = count_entries("/proc/self/task") - 1;
        if (cycle % 2 == 1) session->abort();
      }
      actor.barrier();
      if (actor.rank == 0) {
        EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
        EXPECT_TRUE(eventually([&] { return count_entries("/proc/self/task") <= threads; }));
      }
      actor.barrier();
    });
  }
}

TEST(Resources, TheDescriptorLimitIsNamed) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UndefinedBehaviorSanitizer's own checks need a free descriptor.";
#endif
  run_job({1, 1, 1, limit_descriptors(32)}, [](Actor& actor) {
    std::vector<Fd> all;
    while (all.emplace_back(dup(STDOUT_FILENO))) continue;
    all.pop_back();
    // Each step of the way runs out in turn.
    for (;; all.pop_back()) {
      const std::string error =
          error_of([&] { join(make_unique_id(actor.settings), 0, 1, actor.settings); });
      if (error == "none") break;
      EXPECT_THAT(error, is_error(ncclSystemError, "RLIMIT_NOFILE is 32"));
    }
  });
}

TEST(Signals, NeverSurfaceAndStayAsTheyWere) {
  run_job({3, 1, 2}, [](Actor& actor) {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    sigaction(SIGALRM, &action, nullptr);
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    setitimer(ITIMER_REAL, &every_millisecond, nullptr);
    for (int round = 0; round < 10; ++round) {
      EXPECT_THAT(actor.join()->all_gather(actor.rank), testing::ElementsAre(0, 1, 2));
    }
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGALRM), 0);
  });
}

}  // namespace
}  // namespace tutti::test
