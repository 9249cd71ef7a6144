// Running ahead, mismatches, long waits and stopping.
#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <thread>

#include "base/error.h"
#include "host/rig.h"
#include "host/submit/host_executor.h"
#include "host/thresholds.h"

namespace tutti::host::test {
namespace {

using testing::ElementsAre;

bool all_nan(const std::vector<float>& values) {
  return std::all_of(values.begin(), values.end(), [](float value) { return std::isnan(value); });
}

TEST(RunningAhead, ARootFillsTheBoardAndThenWaits) {
  constexpr int kCalls = 5 * kBoardDepth;
  Rig rig(2);
  auto root = std::async(std::launch::async, [&] {
    for (int call = 0; call < kCalls; ++call) {
      std::vector<float> data(1 + call % 40, float(call));
      EXPECT_TRUE(
          rig.call(0, call_of(Collective::Broadcast, data.data(), data.data(), data.size())));
    }
  });
  const ReportedWait wait = rig.next_wait_of(0);
  EXPECT_EQ(wait.call_number, 1U);
  EXPECT_THAT(wait.absent_ranks, ElementsAre(1));
  for (int call = 0; call < kCalls; ++call) {
    std::vector<float> data(1 + call % 40);
    EXPECT_TRUE(rig.call(1, call_of(Collective::Broadcast, nullptr, data.data(), data.size())));
    EXPECT_THAT(data, testing::Each(float(call)));
  }
}

TEST(RunningAhead, SendsFillTheirNoticesAndThenWait) {
  constexpr size_t kCalls = 3 * kSendDepth;
  Rig rig(2, Placement::Containers);
  auto sender = std::async(std::launch::async, [&] {
    for (size_t call = 0; call < kCalls; ++call) {
      const std::vector<float> data(call * call, float(call));
      EXPECT_TRUE(rig.call(0, call_of(Collective::Send, data.data(), {}, data.size(), 1)));
    }
  });
  EXPECT_EQ(rig.next_wait_of(0).call_number, kSendDepth + 1);
  for (size_t call = 0; call < kCalls; ++call) {
    std::vector<float> data(call * call);
    EXPECT_TRUE(rig.call(1, call_of(Collective::Recv, {}, data.data(), data.size(), 0)));
    EXPECT_THAT(data, testing::Each(float(call)));
  }
}

TEST(RunningAhead, AReceiverNeedsOnlyTheRootButAllOfItsEarlierCallsToMatch) {
  Rig rig(3);
  float sent = 7;
  float received = 0;
  EXPECT_TRUE(rig.call(0, call_of(Collective::Broadcast, &sent, &sent, 1)));
  EXPECT_TRUE(rig.call(1, call_of(Collective::Broadcast, nullptr, &received, 1)));
  EXPECT_EQ(received, 7);

  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_TRUE(rig.call(rank, call_of(Collective::Broadcast, &sent, &sent, 1, rank)));
  }
  EXPECT_TRUE(rig.call(0, call_of(Collective::Broadcast, &sent, &sent, 1)));
  EXPECT_FALSE(rig.call(1, call_of(Collective::Broadcast, nullptr, &received, 1)));
  EXPECT_TRUE(std::isnan(received));
  EXPECT_EQ(rig.mismatch().value_or(Mismatch{}).call_number, 2U);
}

TEST(RunningAhead, PollingAndDrainingFindAMismatchThatNobodyWaitedFor) {
  for (const auto look : {+[](Executor& e) { e.poll(); }, +[](Executor& e) { e.drain(); }}) {
    Rig rig(2);
    float value = 1;
    for (int rank = 0; rank < 2; ++rank) {
      EXPECT_TRUE(rig.call(rank, call_of(Collective::Broadcast, &value, &value, 1, 0)));
      EXPECT_TRUE(rig.call(rank, call_of(Collective::Broadcast, &value, &value, 1, rank)));
    }
    look(rig.executor(0));
    EXPECT_EQ(rig.mismatch().value_or(Mismatch{}).call_number, 2U);
  }
}

TEST(RunningAhead, PollingNeverSeesAFalseMismatch) {
  Rig rig(3);
  std::atomic<bool> done = false;
  std::thread poller([&] {
    for (int rank = 0; !done; rank = (rank + 1) % 3) {
      rig.executor(rank).poll();
      std::this_thread::yield();
    }
  });
  rig.on_every_rank([&](int rank) {
    std::array<float, 7> data{};
    for (size_t call = 0; call < 1000; ++call) {
      rig.call(rank, call_of(Collective::Reduce, data.data(), rank == 0 ? data.data() : nullptr,
                             1 + call % data.size()));
    }
  });
  done = true;
  poller.join();
  EXPECT_FALSE(rig.fault());
}

TEST(Mismatches, AreFoundWhicheverRouteEachRankTook) {
  for (const auto& [ranks, placement] :
       {std::pair(3, Placement::Threads), {3, Placement::Containers}, {2, Placement::Containers}}) {
    for (const size_t odd_count : {15, 100000}) {
      Rig rig(ranks, placement);
      rig.on_every_rank([&](int rank) {
        const std::vector<float> input(rank == 1 ? odd_count : 16, 1);
        std::vector<float> output(input.size());
        EXPECT_FALSE(rig.call(
            rank, call_of(Collective::AllReduce, input.data(), output.data(), input.size())));
        EXPECT_TRUE(all_nan(output));
      });
      const Mismatch mismatch = rig.mismatch().value_or(Mismatch{});
      EXPECT_EQ(fields_of(mismatch.stamp).count + fields_of(mismatch.other_stamp).count,
                16 + odd_count);
    }
  }
}

TEST(Mismatches, ATransferOfAnotherSizeNamesTheSenderFirst) {
  Rig rig(2);
  rig.on_every_rank([&](int rank) {
    std::vector<float> data(rank == 1 ? 50000 : 3);
    EXPECT_FALSE(rig.call(rank, rank == 1 ? call_of(Collective::Send, data.data(), {}, 50000, 0)
                                          : call_of(Collective::Recv, {}, data.data(), 3, 1)));
    EXPECT_EQ(all_nan(data), rank == 0);
  });
  const Mismatch mismatch = rig.mismatch().value_or(Mismatch{});
  EXPECT_EQ(mismatch.rank, 1);
  EXPECT_EQ(fields_of(mismatch.stamp).count, 200000U);
}

TEST(Mismatches, AShortTransferThatIsWaitingIsNotTaken) {
  Rig rig(2);
  std::vector<float> data(3, 1);
  EXPECT_TRUE(rig.call(1, call_of(Collective::Send, data.data(), {}, 2, 0)));
  EXPECT_FALSE(rig.call(0, call_of(Collective::Recv, {}, data.data(), 3, 1)));
  EXPECT_TRUE(all_nan(data));
  EXPECT_EQ(fields_of(rig.mismatch().value_or(Mismatch{}).stamp).count, 8U);
}

TEST(Waits, ALongSendWaitsForItsRecv) {
  Rig rig(3, Placement::Containers);
  std::vector<float> data(kMaxEagerSendBytes / sizeof(float) + 1);
  auto sent = std::async(std::launch::async, [input = data, &rig] {
    return rig.call(0, call_of(Collective::Send, input.data(), {}, input.size(), 2));
  });
  EXPECT_THAT(rig.next_wait_of(0).absent_ranks, ElementsAre(2));
  EXPECT_TRUE(rig.call(2, call_of(Collective::Recv, {}, data.data(), data.size(), 0)));
  EXPECT_TRUE(sent.get());
}

TEST(Waits, DrainingWaitsForTheRecvOfASendThatHasReturned) {
  Rig rig(3);
  EXPECT_TRUE(rig.call(0, call_of(Collective::Send, {}, {}, 0, 2)));
  auto drained = std::async(std::launch::async, [&] { rig.executor(0).drain(); });
  const ReportedWait wait = rig.next_wait_of(0);
  EXPECT_EQ(wait.kind, Collective::Send);
  EXPECT_THAT(wait.absent_ranks, ElementsAre(2));
  EXPECT_TRUE(rig.call(2, call_of(Collective::Recv, {}, {}, 0, 0)));
}

TEST(Waits, SuspendingNamesAPeerThatFrozeInTheLastCall) {
  Rig rig(3);
  const Call barrier = call_of(Collective::Barrier, nullptr, nullptr, 0);
  static_cast<HostExecutor&>(rig.executor(1)).lane().board().post(stamp_of(barrier), 0);
  const std::array tasks{Task{&rig.executor(0), barrier}, Task{&rig.executor(2), barrier}};
  ASSERT_EQ(submit(tasks), nullptr);
  auto suspended = std::async(std::launch::async, [&] { rig.executor(0).suspend(); });
  EXPECT_THAT(rig.next_wait_of(0).absent_ranks, ElementsAre(1));
  rig.fail();
  EXPECT_THROW(suspended.get(), Error);
}

TEST(Waits, SleepAndNameTheAbsentRanks) {
  Rig rig(4);
  const Call barrier = call_of(Collective::Barrier, nullptr, nullptr, 0);
  auto busy_seconds = std::async(std::launch::async, [&] {
    const std::array tasks{Task{&rig.executor(0), barrier}, Task{&rig.executor(2), barrier}};
    EXPECT_NE(submit(tasks), nullptr);
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return double(used.tv_sec) + double(used.tv_nsec) * 1e-9;
  });
  for (int report = 0; report < 10; ++report) {  // Half a second.
    EXPECT_THAT(rig.next_wait_of(0).absent_ranks, ElementsAre(1, 3));
  }
  rig.fail();
  EXPECT_LT(busy_seconds.get(), 0.025);
}

TEST(Stopping, ACallSucceedsThoughItsPeerAbortsRightAfterFinishing) {
  for (int round = 0; round < 40; ++round) {
    Rig rig(3, round % 2 == 0 ? Placement::Threads : Placement::Containers);
    rig.on_every_rank([&](int rank) {
      std::vector<float> data(round % 4 < 2 ? 4 : 20000, 1);
      const size_t count = data.size();
      EXPECT_TRUE(rig.call(rank, call_of(Collective::AllReduce, data.data(), data.data(), count)));
      rig.fail();
      EXPECT_EQ(data.back(), 3);
    });
  }
}

TEST(Stopping, ABroadcastIsPassedOnThoughItsRootAbortsRightAfterFinishing) {
  for (const char* algorithm : {"Direct", "Ring"}) {
    Settings settings;
    settings.algorithms = algorithm;
    Rig rig(5, Placement::Containers, settings);
    rig.on_every_rank([&](int rank) {
      std::vector<float> data(100000, float(rank + 1));
      EXPECT_TRUE(rig.call(rank, call_of(Collective::Broadcast, rank == 0 ? data.data() : nullptr,
                                         data.data(), data.size())));
      if (rank == 0) rig.fail();
      EXPECT_EQ(data.back(), 1);
    });
  }
}

// The sanitizers catch a read of the freed buffers.
TEST(Stopping, NoPeerReadsABufferOnceItsCallHasFailed) {
  for (int round = 0; round < 20; ++round) {
    Rig rig(2 + round % 2);
    std::thread aborter([&] {
      std::this_thread::sleep_for(std::chrono::microseconds(round * 300));
      rig.fail();
      rig.executor(0).stop();
    });
    rig.on_every_rank([&](int rank) {
      const std::vector<float> input(300000, 1);
      std::vector<float> output(input.size());
      const Call call = call_of(Collective::AllReduce, input.data(), output.data(), input.size());
      while (rig.call(rank, call)) ASSERT_EQ(output.back(), float(rig.ranks()));
      if (rank != 0) {
        EXPECT_TRUE(all_nan(output));
      }
    });
    aborter.join();
  }
}

TEST(Stopping, ACallAfterStopTouchesNothing) {
  Rig rig(1);
  rig.fail();
  rig.executor(0).stop();
  float value = 5;
  EXPECT_FALSE(rig.call(0, call_of(Collective::AllReduce, &value, &value, 1)));
  EXPECT_EQ(value, 5);
}

}  // namespace
}  // namespace tutti::host::test
