#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/log.h"
#include "control/executor.h"
#include "control/job.h"
#include "control/messages/wording.h"
#include "control/process/exit_delay.h"
#include "transport/shared_memory.h"

namespace tutti::test {
namespace {

struct CountingObserver final : SessionObserver {
  void on_fault() noexcept override { ++faults; }
  void on_tick() noexcept override { ++ticks; }
  uint64_t on_request(int from, std::span<const std::byte> message, Fd fd) override {
    if (message.empty()) fail(ncclInvalidArgument, "nothing from rank {}", from);
    return uint64_t(message[0]) + uint64_t(lseek(fd.get(), 0, SEEK_END));
  }
  std::atomic<int> faults{0};
  std::atomic<int> ticks{0};
};

struct FakeExecutor final : Executor {
  void check_buffer(const void*, size_t, const char*, void*) const override {}
  double predict_seconds(const Call&) const noexcept override { return 0; }
  void poll() noexcept override {}
  bool idle() noexcept override { return is_idle; }
  void drain() override {}
  void stop() noexcept override {}
  void register_buffer(void*, size_t) override {}
  void deregister_buffer(void*, size_t) override {}
  void suspend() override {}
  void resume() override {}
  MemoryUse memory_use() const noexcept override { return {}; }
  bool is_idle = true;
};

TEST(Fault, ReachesEveryRankAndIsPrintedOncePerProcess) {
  for (const Layout& layout : {Layout{3, 2}, Layout{6, 1, 6}}) {
    const std::string log = run_job(layout, [&](Actor& actor) {
      const auto session = actor.join();
      CountingObserver observer;
      session->set_observer(&observer);
      if (actor.rank == 3) {
        session->raise(Fault{ncclSystemError, 3, "the first"});
        session->raise(Fault{ncclInternalError, 3, "the second"});
      }
      actor.barrier();
      EXPECT_TRUE(layout.hosts > 1 || session->failed());
      EXPECT_TRUE(eventually([&] { return observer.faults > 0; }));
      EXPECT_THAT(error_of([&] { session->barrier(); }), is_error(ncclSystemError, "the first"));
      EXPECT_EQ(session->fault().value().culprit, 3);
      EXPECT_THAT(log::last_error(), testing::HasSubstr("the first"));
      session->set_observer(nullptr);
    });
    EXPECT_EQ(count_occurrences(log, "the first"), layout.processes);
  }
}

TEST(Fault, AMismatchNamesTheFieldAndBothValues) {
  const auto text = [](Stamp other) {
    return mismatch_fault({7, 0, all_reduce_stamp(1024), 2, other}).message;
  };
  Call gather;
  gather.kind = Collective::AllGather;
  EXPECT_THAT(
      text(all_reduce_stamp(1023)),
      testing::HasSubstr("call 7 (AllReduce): the count is 1024 on rank 0 but 1023 on rank 2"));
  EXPECT_THAT(
      text(all_reduce_stamp(2048, DataType::Bfloat16)),
      testing::HasSubstr("data type is float32 on rank 0 but bfloat16 on rank 2, and the count"));
  EXPECT_THAT(text(all_reduce_stamp(1024, DataType::Float32, ReduceOp::Max)),
              testing::HasSubstr("operator is sum on rank 0 but max on rank 2;"));
  EXPECT_THAT(text(stamp_of(gather)),
              testing::HasSubstr("collective is AllReduce on rank 0 but AllGather on rank 2;"));
  EXPECT_EQ(list_ranks(std::vector{1, 2, 4, 5, 6, 7}, 9), "ranks 1, 2, 4-7 and 3 more");
}

TEST(Fault, DifferentSetupStepsAreAnError) {
  run_job({2}, [](Actor& actor) {
    const auto session = actor.join();
    EXPECT_THAT(
        error_of([&] { actor.rank == 0 ? session->barrier() : void(session->all_gather(1)); }),
        is_error(ncclInvalidUsage, "disagree about a call"));
  });
}

TEST(Death, IsNamedThoughAForkedChildLivesOn) {
  for (const int hosts : {1, 3}) {
    const std::string log = run_job({3, 1, hosts}, [](Actor& actor) {
      const auto session = actor.join();
      if (actor.rank == 0 && fork() != 0) actor.die();
      if (actor.rank == 0) {
        session->abort();  // The child's copy must not speak for the rank.
        while (kill(actor.pid_of(2), 0) == 0) sleep_seconds(0.02);
        _exit(0);
      }
      // Rank 2 waits for nobody.
      if (actor.rank == 1) wait_for_ranks(*session, {0});
      EXPECT_TRUE(eventually([&] { return session->failed(); }));
      EXPECT_THAT(fault_of(*session),
                  is_error(ncclRemoteError,
                           fmt::format("rank 0 (host node0, pid {}) died", actor.pid_of(0))));
    });
    EXPECT_EQ(count_occurrences(log, "died"), 2);
  }
}

TEST(Death, FailsIdlePeersAfterAGrace) {
  run_job({2}, [](Actor& actor) {
    const auto session = actor.join();
    if (actor.rank == 1) exit(3);
    EXPECT_TRUE(eventually([&] { return session->failed(); }));
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "rank 1", "exit status 3"));
  });
}

TEST(Death, EndsASetupStep) {
  for (const int victim : {0, 2}) {
    run_job({3}, [&](Actor& actor) {
      const auto session = actor.join();
      if (actor.rank == victim) actor.die();
      EXPECT_THAT(error_of([&] { session->barrier(); }),
                  is_error(ncclRemoteError, fmt::format("rank {} (host", victim), "died"));
    });
  }
}

TEST(Leaving, FailsOnlyAPeerThatStillNeedsTheRank) {
  const std::string log = run_job({5, 1, 2}, [](Actor& actor) {
    auto session = actor.join();
    session->barrier();
    if (actor.rank == 1) return;
    if (actor.rank >= 3) exit(0);
    if (actor.rank == 2) {
      EXPECT_TRUE(eventually([&] { return session->failed(); }));
      return;
    }
    wait_for_ranks(*session, {2}, kBeyondGraceSeconds);
    EXPECT_EQ(fault_of(*session), "none");
    wait_for_ranks(*session, {1});
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "rank 1", "destroyed",
                                             "call 1 (AllReduce of 200 float32"));
  });
  EXPECT_THAT(log, testing::Not(testing::HasSubstr("died")));
}

TEST(Leaving, InTheMiddleOfACallLeavesNoBytesToWaitFor) {
  run_job({2, 1, 2}, [](Actor& actor) {
    actor.settings.unreachable_seconds = 600;
    const auto session = actor.join();
    FakeExecutor executor;
    executor.is_idle = false;
    session->record_call(Collective::AllReduce, all_reduce_stamp(200), 0);
    if (actor.rank == 1) {
      session->ask_at_exit(&executor);
      exit(0);
    }
    wait_for_ranks(*session, {1});
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "rank 1", "exited"));
  });
}

TEST(Leaving, WaitsWhileAnExitDelayIsHeld) {
  const std::string log = run_job({}, [](Actor& actor) {
    const auto session = actor.join();
    ExitDelay delay;
    delay.hold();
    delay.hold();
    std::thread([&delay] {
      sleep_seconds(0.05);
      std::fputs("the last message has left", stderr);
      delay.release();
    }).detach();
    exit(0);
  });
  EXPECT_THAT(log, testing::HasSubstr("the last message has left"));
}

TEST(Leaving, ByUnderscoreExitIsNoDeath) {
  run_job({}, [](const Actor& actor) {
    // The child stays unreaped meanwhile, since older kernels tell only a zombie's status.
    const pid_t child = fork();
    Actor twin = actor.as_rank(child == 0 ? 1 : 0, 2);
    const auto session = twin.join();
    if (child == 0) _exit(0);
    sleep_seconds(kBeyondGraceSeconds);
    EXPECT_EQ(fault_of(*session), "none");
    waitpid(child, nullptr, 0);
    wait_for_ranks(*session, {1});
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "rank 1", "exited"));
  });
}

TEST(Abort, OfABusyRankFailsPeersBeforeItReturns) {
  const std::string log = run_job({3}, [](Actor& actor) {
    const auto session = actor.join();
    if (actor.rank == 0) {
      std::thread waiter([&] {
        EXPECT_THAT(error_of([&] { session->barrier(); }), is_error(ncclInvalidUsage, "aborted"));
      });
      sleep_seconds(0.02);
      session->abort();
      waiter.join();
    }
    actor.barrier();
    EXPECT_THAT(fault_of(*session), is_error(actor.rank == 0 ? ncclInvalidUsage : ncclRemoteError,
                                             "rank 0", "aborted"));
  });
  EXPECT_EQ(count_occurrences(log, "aborted"), 2);
}

TEST(Abort, OfAnIdleRankFailsOnlyThoseWhoWaitForIt) {
  run_job({3, 1, 2}, [](Actor& actor) {
    const auto session = actor.join();
    FakeExecutor executor;
    if (actor.rank == 1) return session->abort(&executor);
    wait_for_ranks(*session, {2 - actor.rank}, kBeyondGraceSeconds);
    EXPECT_EQ(fault_of(*session), "none");
    actor.barrier();
    wait_for_ranks(*session, {1});
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "rank 1", "aborted"));
  });
}

TEST(Stall, NamesAStoppedRankAndItsLastCallButIsNoFault) {
  const std::string log = run_job({4}, [](Actor& actor) {
    actor.settings.stall_seconds = 0.3;
    const auto session = actor.join();
    session->record_call(Collective::AllReduce, all_reduce_stamp(100), 0);
    actor.barrier();
    if (actor.rank == 0) kill(actor.pid_of(3), SIGSTOP);
    if (actor.rank != 3)
      wait_for_ranks(*session, {3}, kBeyondGraceSeconds, Collective::AllReduce, 2);
    if (actor.rank == 0) kill(actor.pid_of(3), SIGCONT);
    actor.barrier();
    session->barrier();
  });
  EXPECT_THAT(log, testing::ContainsRegex("stall: call 2 .AllReduce of 200 .* for rank 3; the last "
                                          "call of rank 3 .* was call 1 .AllReduce of 100 "));
  EXPECT_LE(count_occurrences(log, "stall: call 2"), 2);
}

TEST(Stall, BecomesATimeoutThatFollowsTheChainOfWaits) {
  run_job({1, 3}, [](Actor& actor) {
    actor.settings.timeout_seconds = actor.rank == 0 ? 0.4 : 0;
    const auto session = actor.join();
    if (actor.rank == 1) wait_for_ranks(*session, {2}, 0.01);
    actor.barrier();
    if (actor.rank < 2) wait_for_ranks(*session, {actor.rank + 1});
    EXPECT_TRUE(eventually([&] { return session->failed(); }));
    EXPECT_THAT(fault_of(*session), is_error(ncclTimeout, "has made no call", "ncclGroupStart"));
    EXPECT_EQ(session->fault().value().culprit, 2);
  });
}

TEST(Stall, PointsOutRanksOnTwoHostsThatWaitForEachOther) {
  run_job({2, 1, 2}, [](Actor& actor) {
    actor.settings.timeout_seconds = actor.rank == 0 ? 0.9 : 0;
    const auto session = actor.join();
    actor.barrier();
    wait_for_ranks(*session, {1 - actor.rank}, 20,
                   actor.rank == 0 ? Collective::AllReduce : Collective::Recv);
    EXPECT_THAT(fault_of(*session),
                is_error(ncclTimeout, "Recv", "ranks 0, 1 wait for each other"));
  });
}

TEST(Request, ReachesAnObserverWithItsDescriptor) {
  run_job({2, 2}, [](Actor& actor) {
    const auto session = actor.join();
    CountingObserver observer;
    if (actor.rank != 3) session->set_observer(&observer);
    session->barrier();
    const std::array message{std::byte{5}};
    for (const int peer : {1, 2}) {
      EXPECT_EQ(session->request(peer, message, create_shared_memory("test", 30).get()), 35U);
      EXPECT_THAT(error_of([&] { session->request(peer, {}, -1); }),
                  is_error(ncclInvalidArgument, fmt::format("nothing from rank {}", actor.rank)));
    }
    EXPECT_EQ(session->request(3, message, -1), std::nullopt);
    EXPECT_TRUE(actor.rank == 3 || eventually([&] { return observer.ticks > 0; }));
    session->barrier();
    session->set_observer(nullptr);
  });
}

}  // namespace
}  // namespace tutti::test
