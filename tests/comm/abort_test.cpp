#include <random>
#include <thread>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

TEST(Abort, EndsTheOwnersCallAtAnyMoment) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 20; ++trial) {
    Ranks ranks(2);
    const std::chrono::microseconds delay(random() % 2000);
    const size_t count = trial % 2 == 0 ? 1 : 100'000;
    on_threads(4, [&](int role) {
      if (role == 2) {
        std::this_thread::sleep_for(delay);
        EXPECT_OK(ncclCommAbort(ranks[0]));
      } else if (role == 3) {
        ncclResult_t state = ncclSuccess;
        while (ncclCommGetAsyncError(ranks[0], &state) == ncclSuccess) std::this_thread::yield();
      } else {
        std::vector<int> data(count);
        ncclResult_t result = ncclSuccess;
        while (result == ncclSuccess) {
          result = ncclAllReduce(data.data(), data.data(), count, ncclInt, ncclSum, ranks[role],
                                 nullptr);
        }
        if (role == 1) {
          EXPECT_EQ(result, ncclRemoteError);
        } else {
          EXPECT_THAT(result, testing::AnyOf(ncclInvalidUsage, ncclInvalidArgument));
        }
      }
    });
  }
}

TEST(Abort, EndsABlockingInitThatWaitsForAPeer) {
  ncclComm_t comm = nullptr;
  const ncclUniqueId id = new_id();
  std::thread owner([&] { EXPECT_NE(ncclCommInitRank(&comm, 2, id, 0), ncclSuccess); });
  const auto shown = [&] { return __atomic_load_n(&comm, __ATOMIC_ACQUIRE); };
  EXPECT_TRUE(eventually([&] { return shown() != nullptr; }));
  pause_briefly();
  EXPECT_OK(ncclCommAbort(shown()));
  owner.join();
  EXPECT_EQ(comm, nullptr);
}

TEST(Abort, EndsANonBlockingInitAtAnyMoment) {
  std::mt19937 random(7);
  const ncclConfig_t config = non_blocking();
  for (int trial = 0; trial < 20; ++trial) {
    Ranks ranks = Ranks::unset(3);
    ASSERT_EQ(tuttiCommInitAll(&ranks[0], 3, nullptr, tuttiKindHost, &config), ncclInProgress);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
    EXPECT_OK(in_group(3, [&](int rank) { EXPECT_OK(ncclCommAbort(ranks[rank])); }));
  }
}

TEST(Abort, OfAnInitThatHasNotBegunFailsThePeers) {
  ncclConfig_t config = non_blocking();
  Ranks ranks = Ranks::unset(2);
  const ncclUniqueId id = new_id();
  in_group(1, [&](int /*step*/) {
    EXPECT_OK(ncclCommInitRankConfig(&ranks[1], 2, id, 1, &config));
    std::thread([&] { EXPECT_OK(ncclCommAbort(ranks[1])); }).join();
  });
  ASSERT_EQ(ncclCommInitRankConfig(&ranks[0], 2, id, 0, &config), ncclInProgress);
  EXPECT_EQ(settle(ranks[0]), ncclRemoteError);
  EXPECT_THAT(tuttiGetThreadError(nullptr), testing::HasSubstr("rank 1 (host"));
}

TEST(Abort, EndsASplitThatWaitsForAPeer) {
  Ranks ranks(2);
  ncclComm_t child = nullptr;
  std::thread owner(
      [&] { EXPECT_NE(ncclCommSplit(ranks[0], 0, 0, &child, nullptr), ncclSuccess); });
  pause_briefly();
  EXPECT_OK(ncclCommAbort(ranks[0]));
  owner.join();
  EXPECT_EQ(child, nullptr);
}

TEST(Abort, EndsADestroyThatWaitsForAPeer) {
  Ranks ranks(2);
  tuttiStream_t stream = nullptr;
  ASSERT_OK(tuttiStreamCreate(&stream));
  int value = 0;
  EXPECT_OK(sum_one(value, ranks[0], stream));
  std::thread owner([&] { ncclCommDestroy(ranks[0]); });
  pause_briefly();
  EXPECT_OK(ncclCommAbort(ranks[0]));
  owner.join();
  EXPECT_NE(tuttiStreamSynchronize(stream), ncclSuccess);
  tuttiStreamDestroy(stream);
}

TEST(Abort, DoesNotWaitForAnotherCommunicatorOfTheOwnersGroup) {
  Ranks aborted(2);
  Ranks other(2);
  int values[] = {1, 1, 2};
  std::thread owner([&] {
    EXPECT_NE(in_group(2, [&](int step) { sum_one(values[step], step ? other[0] : aborted[0]); }),
              ncclSuccess);
  });
  pause_briefly();
  EXPECT_OK(ncclCommAbort(aborted[0]));
  EXPECT_OK(ncclCommAbort(other[1]));
  owner.join();
}

TEST(Abort, IsAnErrorThatSticksForPeers) {
  Ranks ranks(2);
  EXPECT_OK(ncclCommAbort(ranks[1]));
  int value = 0;
  EXPECT_REFUSED(sum_one(value, ranks[0]), ncclRemoteError, "rank 1");
  EXPECT_EQ(ncclGetVersion(nullptr), ncclInvalidArgument);
  EXPECT_REFUSED(state_of(ranks[0]), ncclRemoteError, "rank 1");
  EXPECT_EQ(rank_of(ranks[0]), 0);
  EXPECT_OK(ncclCommDestroy(ranks[0]));
}

}  // namespace
}  // namespace tutti::comm_test
