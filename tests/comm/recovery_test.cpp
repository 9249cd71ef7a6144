#include <thread>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

std::vector<int> failed_ranks_of(ncclComm_t comm) {
  std::vector<int> failed(size_of(comm));
  int count = 0;
  EXPECT_OK(tuttiCommGetFailedRanks(comm, failed.data(), int(failed.size()), &count));
  failed.resize(count);
  return failed;
}

TEST(Revoke, StopsWorkAndKeepsTheHandleForSplit) {
  Ranks ranks(2);
  int value = 0;
  std::thread owner([&] { EXPECT_EQ(sum_one(value, ranks[0]), ncclInvalidUsage); });
  pause_briefly();
  EXPECT_OK(ncclCommRevoke(ranks[0], NCCL_REVOKE_DEFAULT));
  owner.join();
  EXPECT_REFUSED(ncclCommRevoke(ranks[1], 1), ncclInvalidArgument, "revokeFlags");
  EXPECT_OK(ncclCommRevoke(ranks[1], NCCL_REVOKE_DEFAULT));
  for (ncclComm_t comm : ranks) {
    EXPECT_OK(state_of(comm));
    EXPECT_REFUSED(sum_one(value, comm), ncclInvalidUsage, "revoked");
    EXPECT_REFUSED(ncclCommFinalize(comm), ncclInvalidArgument, "already revoked");
    EXPECT_REFUSED(ncclCommRevoke(comm, 0), ncclInvalidArgument, "already revoked");
    EXPECT_THAT(failed_ranks_of(comm), testing::IsEmpty());
  }
  Ranks children = Ranks::unset(2);
  ASSERT_OK(
      in_group(2, [&](int rank) { ncclCommSplit(ranks[rank], 0, 0, &children[rank], nullptr); }));
  expect_working(children);
}

TEST(Shrink, KeepsOrderAndLeavesTheParentWorking) {
  Ranks ranks(4);
  Ranks children = Ranks::unset(2);
  int excluded[] = {2, 0};
  ASSERT_OK(in_group(2, [&](int place) {
    ncclCommShrink(ranks[2 * place + 1], excluded, 2, &children[place], nullptr, 0);
  }));
  EXPECT_THAT(excluded, testing::ElementsAre(0, 2));
  EXPECT_EQ(rank_of(children[1]), 1);
  expect_working(children);
  expect_working(ranks);
}

TEST(Shrink, RefusesBadLists) {
  Ranks ranks(2);
  ncclComm_t child = nullptr;
  const auto shrink = [&](int rank, int count, int flags) {
    return ncclCommShrink(ranks[0], &rank, count, &child, nullptr, flags);
  };
  EXPECT_REFUSED(shrink(0, 1, NCCL_SHRINK_ABORT), ncclInvalidArgument, "excludes itself");
  EXPECT_REFUSED(shrink(2, 1, NCCL_SHRINK_ABORT), ncclInvalidArgument, "excluded rank 2");
  EXPECT_REFUSED(shrink(1, 0, 0), ncclInvalidArgument, "excludeRanksCount");
  EXPECT_REFUSED(shrink(1, 1, 2), ncclInvalidArgument, "shrinkFlags");
  expect_working(ranks);
}

TEST(Shrink, SurvivorsGoOnWhicheverRankFailed) {
  const ncclConfig_t configs[] = {NCCL_CONFIG_INITIALIZER, non_blocking()};
  for (int lost = 0; lost < 3; ++lost) {
    Ranks ranks(3, &configs[lost % 2]);
    Ranks children = Ranks::unset(2);
    on_threads(3, [&](int rank) {
      if (rank == lost) {
        EXPECT_OK(ncclCommAbort(ranks[rank]));
        return;
      }
      int value = 0;
      EXPECT_EQ(sum_one(value, ranks[rank]), ncclRemoteError);
      std::vector<int> failed = failed_ranks_of(ranks[rank]);
      ASSERT_THAT(failed, testing::ElementsAre(lost));
      ncclComm_t* child = &children[rank < lost ? rank : rank - 1];
      EXPECT_EQ(ncclCommShrink(ranks[rank], failed.data(), 1, child, nullptr, NCCL_SHRINK_ABORT),
                lost % 2 == 0 ? ncclSuccess : ncclInProgress);
      // PyTorch demands both of the parent.
      EXPECT_OK(settle(ranks[rank]));
      EXPECT_THAT(ncclCommFinalize(ranks[rank]), testing::AnyOf(ncclSuccess, ncclInProgress));
      EXPECT_OK(settle(ranks[rank]));
    });
    expect_working(children);
  }
}

TEST(Finalize, FailsOnlyAPeerThatWaitsForTheRankAndCountsItAsFailed) {
  for (const bool in_split : {false, true}) {
    Ranks ranks(3);
    EXPECT_OK(ncclCommFinalize(ranks[2]));
    int values[] = {7, 0};
    EXPECT_OK(in_group(2, [&](int rank) {
      rank == 0 ? ncclSend(&values[0], 1, ncclInt, 1, ranks[0], nullptr)
                : ncclRecv(&values[1], 1, ncclInt, 0, ranks[1], nullptr);
    }));
    EXPECT_EQ(values[1], 7);
    ncclComm_t child = nullptr;
    EXPECT_REFUSED(
        in_split ? ncclCommSplit(ranks[0], 0, 0, &child, nullptr) : sum_one(values[0], ranks[0]),
        ncclRemoteError, ") finalized");
    EXPECT_OK(ncclCommDestroy(ranks[2]));
    EXPECT_THAT(failed_ranks_of(ranks[1]), testing::ElementsAre(2));
  }
}

TEST(Grow, OldRanksKeepTheirNumbers) {
  for (const bool maker_passes_id : {true, false}) {
    Ranks ranks(2);
    ncclUniqueId id;
    ASSERT_OK(ncclCommGetUniqueId(ranks[1], &id));
    Ranks grown = Ranks::unset(4);
    on_threads(4, [&](int rank) {
      if (rank >= 2) {
        EXPECT_OK(ncclCommGrow(nullptr, 4, &id, rank, &grown[rank], nullptr));
      } else {
        const ncclUniqueId* passed = rank == 1 && maker_passes_id ? &id : nullptr;
        EXPECT_OK(ncclCommGrow(ranks[rank], 4, passed, -1, &grown[rank], nullptr));
      }
      EXPECT_EQ(rank_of(grown[rank]), rank);
    });
    expect_working(grown);
    expect_working(ranks);
  }
}

TEST(Grow, WithoutBlockingIsPolledAndAbortedThroughTheNewHandle) {
  const ncclConfig_t config = non_blocking();
  Ranks ranks(1, &config);
  ncclUniqueId id;
  ASSERT_OK(ncclCommGetUniqueId(ranks[0], &id));
  ncclComm_t grown = nullptr;
  ASSERT_EQ(ncclCommGrow(ranks[0], 2, &id, -1, &grown, nullptr), ncclInProgress);
  EXPECT_EQ(state_of(grown), ncclInProgress);
  EXPECT_OK(ncclCommAbort(grown));
  expect_working(ranks);
}

TEST(Grow, RefusesBadArguments) {
  Ranks ranks(2);
  ncclComm_t grown = nullptr;
  ncclUniqueId id{};
  EXPECT_REFUSED(ncclCommGrow(ranks[0], 2, &id, -1, &grown, nullptr), ncclInvalidArgument,
                 "above the present 2");
  EXPECT_REFUSED(ncclCommGrow(ranks[0], 3, &id, 0, &grown, nullptr), ncclInvalidArgument,
                 "passes -1");
  EXPECT_REFUSED(ncclCommGrow(nullptr, 3, nullptr, 2, &grown, nullptr), ncclInvalidArgument,
                 "uniqueId is NULL");
  EXPECT_REFUSED(ncclCommGrow(nullptr, 3, &id, 3, &grown, nullptr), ncclInvalidArgument, "rank 3");
  const Variable fixed("NCCL_COMM_ID", "127.0.0.1:1");
  EXPECT_REFUSED(ncclCommGetUniqueId(ranks[0], &id), ncclInvalidUsage, "NCCL_COMM_ID");
}

}  // namespace
}  // namespace tutti::comm_test
