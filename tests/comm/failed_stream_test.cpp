// Calls that are queued on a host stream behind one that fails.
#include <atomic>
#include <cmath>

#include "ranks.h"

namespace tutti::comm_test {
namespace {

// Rank 0's stream sums `value` in the first communicator, whose rank 1 never comes, and then in the
// second.
class FailedStream : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(tuttiStreamCreate(&stream));
    ASSERT_OK(sum(first[0], value, stream));
  }
  void TearDown() override { EXPECT_OK(tuttiStreamDestroy(stream)); }

  static ncclResult_t sum(ncclComm_t comm, float& number, tuttiStream_t on = nullptr) {
    return ncclAllReduce(&number, &number, 1, ncclFloat, ncclSum, comm, on);
  }
  void expect_second_to_run() {
    float own = 1;
    float other = 2;
    EXPECT_OK(sum(second[0], own, stream));
    EXPECT_OK(sum(second[1], other));
    EXPECT_OK(tuttiCommSynchronize(second[0]));
    EXPECT_EQ(own, 3);
  }

  float value = 1;
  Ranks first{2};
  Ranks second{2};
  tuttiStream_t stream = nullptr;
};

TEST_F(FailedStream, FailsTheCallsBehindAndTheirPeers) {
  EXPECT_OK(sum(second[0], value, stream));
  EXPECT_OK(ncclCommAbort(first[1]));
  float other = 1;
  EXPECT_REFUSED(sum(second[1], other), ncclRemoteError, "an earlier one in its stream had failed");
  EXPECT_EQ(tuttiStreamSynchronize(stream), ncclRemoteError);
  EXPECT_TRUE(std::isnan(value));
}

TEST_F(FailedStream, FailsLaterCallsWhileTheProgramDoesNotKnow) {
  std::atomic<ncclResult_t> status = ncclInProgress;
  const auto note = [](ncclResult_t result, void* data) {
    *static_cast<decltype(status)*>(data) = result;
  };
  EXPECT_OK(tuttiStreamAddCallback(stream, note, &status));
  EXPECT_OK(ncclCommAbort(first[1]));
  EXPECT_TRUE(eventually([&] { return status == ncclRemoteError; }));
  EXPECT_OK(sum(second[0], value, stream));
  EXPECT_EQ(tuttiCommSynchronize(second[0]), ncclRemoteError);
}

TEST_F(FailedStream, WorksAgainOnceItHasReturnedTheFault) {
  EXPECT_OK(ncclCommAbort(first[1]));
  EXPECT_EQ(tuttiStreamSynchronize(stream), ncclRemoteError);
  expect_second_to_run();
}

TEST_F(FailedStream, WorksAgainOnceTheCommunicatorHasReturnedTheFault) {
  EXPECT_OK(ncclCommAbort(first[1]));
  EXPECT_EQ(tuttiCommSynchronize(first[0]), ncclRemoteError);
  expect_second_to_run();
}

TEST_F(FailedStream, GoesOnAfterTheProgramsOwnAbort) {
  float own = 1;
  float other = 2;
  EXPECT_OK(sum(second[0], own, stream));
  EXPECT_OK(ncclCommAbort(first[0]));
  EXPECT_OK(sum(second[1], other));
  EXPECT_OK(tuttiCommSynchronize(second[0]));
  EXPECT_EQ(own, 3);
}

}  // namespace
}  // namespace tutti::comm_test
