#include <ctime>
#include <thread>

#include "ranks.h"

namespace tutti::comm_test {
namespace {

// Rank 0's sum is enqueued, and waits for rank 1.
class Synchronize : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(tuttiStreamCreate(&stream));
    ASSERT_OK(sum_one(value, ranks[0], stream));
  }
  void TearDown() override {
    ncclCommAbort(ranks[1]);
    EXPECT_OK(tuttiStreamDestroy(stream));
  }

  int value = 1;
  Ranks ranks{2};
  tuttiStream_t stream = nullptr;
};

TEST_F(Synchronize, WaitsForTheEnqueuedCallsAtLittleCost) {
  EXPECT_OK(tuttiCommSynchronize(ranks[1]));
  std::thread late([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    int other = 1;
    EXPECT_OK(sum_one(other, ranks[1]));
  });
  const auto cpu_seconds = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return double(time.tv_sec) + double(time.tv_nsec) * 1e-9;
  };
  const double before = cpu_seconds();
  EXPECT_OK(tuttiCommSynchronize(ranks[0]));
  EXPECT_LT(cpu_seconds() - before, 0.15);
  EXPECT_EQ(value, 2);
  late.join();
}

TEST_F(Synchronize, ReturnsTheFaultEachTime) {
  EXPECT_OK(ncclCommAbort(ranks[1]));
  for (int time = 0; time < 2; ++time) {
    EXPECT_REFUSED(tuttiCommSynchronize(ranks[0]), ncclRemoteError, "rank 1");
  }
}

TEST_F(Synchronize, EndsWhenAnotherThreadAborts) {
  std::thread waiter([comm = ranks[0]] { EXPECT_NE(tuttiCommSynchronize(comm), ncclSuccess); });
  pause_briefly();
  EXPECT_OK(ncclCommAbort(ranks[0]));
  waiter.join();
}

TEST_F(Synchronize, NeverTakesARevokedCallForFinished) {
  EXPECT_OK(ncclCommRevoke(ranks[0], NCCL_REVOKE_DEFAULT));
  EXPECT_REFUSED(tuttiCommSynchronize(ranks[0]), ncclInvalidUsage, "revoked");
}

TEST_F(Synchronize, EndsAtAnInterrupt) {
  EXPECT_OK(tuttiCommSetInterruptCheck(ranks[0], [] { return 1; }));
  EXPECT_REFUSED(tuttiCommSynchronize(ranks[0]), ncclInvalidUsage, "aborted");
}

TEST_F(Synchronize, RefusesACallbackThatHoldsUpTheCalls) {
  const auto callback = [](ncclResult_t /*status*/, void* comm) {
    EXPECT_REFUSED(tuttiCommSynchronize(static_cast<ncclComm_t>(comm)), ncclInvalidUsage,
                   "queued behind it");
  };
  int values[3] = {1, 1, 1};
  EXPECT_OK(tuttiStreamAddCallback(stream, callback, ranks[0]));
  EXPECT_OK(sum_one(values[0], ranks[0], stream));
  EXPECT_OK(sum_one(values[1], ranks[1]));
  EXPECT_OK(sum_one(values[2], ranks[1]));
  EXPECT_OK(tuttiStreamSynchronize(stream));
}

}  // namespace
}  // namespace tutti::comm_test
