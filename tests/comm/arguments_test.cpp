#include <array>
#include <random>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

constexpr ncclResult_t kArgument = ncclInvalidArgument;

TEST(Arguments, BadOnesAreNamedAndTouchNothing) {
  Ranks ranks(2);
  ncclComm_t comm = ranks[1];
  std::array<float, 8> in;
  std::array<float, 8> out;
  in.fill(1);
  out.fill(2);
  const auto reduce = [&](const void* send, void* receive, size_t count, int type, int op) {
    return ncclAllReduce(send, receive, count, ncclDataType_t(type), ncclRedOp_t(op), comm,
                         nullptr);
  };
  EXPECT_REFUSED(reduce(nullptr, &out, 4, ncclFloat, ncclSum), kArgument,
                 "ncclAllReduce: rank 1: sendbuff is NULL, where this host communicator");
  EXPECT_REFUSED(reduce(&in, nullptr, 4, ncclFloat, ncclSum), kArgument, "recvbuff is NULL");
  for (const size_t count : {0, 4}) {
    EXPECT_REFUSED(reduce(&in, &out, count, 12, ncclSum), kArgument, "datatype 12");
    EXPECT_REFUSED(reduce(&in, &out, count, -1, ncclSum), kArgument, "datatype -1");
    EXPECT_REFUSED(reduce(&in, &out, count, ncclFloat, 5), kArgument, "op 5");
    EXPECT_REFUSED(reduce(&in, &out, count, ncclFloat, -1), kArgument, "op -1");
    EXPECT_REFUSED(reduce(&in, &out, count, ncclFloat, tuttiBitXor), kArgument, "integer");
    EXPECT_REFUSED(ncclBcast(&out, count, ncclFloat, 2, comm, nullptr), kArgument, "root 2");
    EXPECT_REFUSED(ncclRecv(&out, count, ncclFloat, -1, comm, nullptr), kArgument, "peer -1");
  }
  for (const size_t count : {SIZE_MAX, SIZE_MAX / 2, SIZE_MAX / 4 + 2, size_t{1} << 38}) {
    EXPECT_REFUSED(reduce(&in, &out, count, ncclFloat, ncclSum), kArgument,
                   "count " + std::to_string(count));
  }
  EXPECT_REFUSED(ncclAllReduce(&in, &out, 4, ncclFloat, ncclSum, comm, cudaStream_t(&in)),
                 kArgument, "no live host stream");
  EXPECT_THAT(in, testing::Each(1));
  EXPECT_THAT(out, testing::Each(2));
  expect_working(ranks);
}

TEST(Arguments, OverlapIsRefusedUnlessInPlace) {
  Ranks ranks(2);
  std::array<int, 8> data{};
  EXPECT_REFUSED(ncclAllReduce(&data[0], &data[1], 2, ncclInt, ncclSum, ranks[1], nullptr),
                 kArgument, "overlap");
  EXPECT_REFUSED(ncclAllGather(&data[0], &data[0], 2, ncclInt, ranks[1], nullptr), kArgument,
                 "in-place offset of 8 bytes");
  EXPECT_REFUSED(ncclReduceScatter(&data[0], &data[1], 2, ncclInt, ncclSum, ranks[0], nullptr),
                 kArgument, "in-place offset of 0 bytes");
  std::array<std::array<int, 2>, 2> gathered{{{10, 0}, {0, 11}}};
  EXPECT_OK(in_group(2, [&](int rank) {
    ncclAllGather(&gathered[rank][rank], &gathered[rank], 1, ncclInt, ranks[rank], nullptr);
  }));
  EXPECT_THAT(gathered, testing::Each(testing::ElementsAre(10, 11)));
}

TEST(Arguments, CudasDefaultStreamsBlockOnTheHost) {
  Ranks ranks(2);
  on_threads(2, [&](int rank) {
    int value = 1 + rank;
    // These are cudaStreamLegacy and cudaStreamPerThread.
    EXPECT_OK(sum_one(value, ranks[rank], reinterpret_cast<cudaStream_t>(uintptr_t(1 + rank))));
    EXPECT_EQ(value, 3);
  });
}

TEST(Arguments, UnusedBuffersMayBeNull) {
  Ranks ranks(2);
  // No peer takes part, so these return only because they are dropped.
  EXPECT_OK(ncclAllReduce(nullptr, nullptr, 0, ncclFloat, ncclSum, ranks[0], nullptr));
  EXPECT_OK(ncclAlltoAll(nullptr, nullptr, 0, ncclFloat, ranks[0], nullptr));
  on_threads(2, [&](int rank) {
    const auto at_root = [&](int* buffer) { return rank == 1 ? buffer : nullptr; };
    int own = rank + 1;
    int got = 0;
    int all[2] = {};
    EXPECT_OK(ncclBroadcast(at_root(&own), &got, 1, ncclInt, 1, ranks[rank], nullptr));
    EXPECT_EQ(got, 2);
    EXPECT_OK(ncclReduce(&own, at_root(&got), 1, ncclInt, ncclSum, 1, ranks[rank], nullptr));
    EXPECT_EQ(got, rank == 1 ? 3 : 2);
    EXPECT_OK(ncclGather(&own, at_root(all), 1, ncclInt, 1, ranks[rank], nullptr));
    EXPECT_OK(ncclScatter(at_root(all), &got, 1, ncclInt, 1, ranks[rank], nullptr));
    EXPECT_EQ(got, own);
    EXPECT_OK(rank == 0 ? ncclSend(nullptr, 0, ncclInt, 1, ranks[0], nullptr)
                        : ncclRecv(nullptr, 0, ncclInt, 0, ranks[1], nullptr));
  });
}

TEST(Arguments, StaleAndGarbageHandlesAreRefused) {
  Ranks first(1);
  ncclComm_t stale = first[0];
  ASSERT_OK(ncclCommDestroy(stale));
  Ranks second(1);  // This takes the same slot.
  int value = 0;
  EXPECT_REFUSED(sum_one(value, nullptr), kArgument, "comm is NULL");
  EXPECT_REFUSED(sum_one(value, stale), kArgument, "was destroyed");
  EXPECT_REFUSED(ncclCommDestroy(stale), kArgument, "was destroyed");
  EXPECT_REFUSED(ncclCommAbort(stale), kArgument, "was destroyed");
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    ASSERT_EQ(ncclCommCount(reinterpret_cast<ncclComm_t>(random() >> trial % 64), &value),
              kArgument);
  }
  expect_working(second);
}

TEST(Arguments, NullIsNothingToEnd) {
  EXPECT_OK(ncclCommFinalize(nullptr));
  EXPECT_OK(ncclCommDestroy(nullptr));
  EXPECT_OK(ncclCommAbort(nullptr));
  EXPECT_OK(ncclCommRevoke(nullptr, 0));
  EXPECT_OK(ncclMemFree(nullptr));
}

TEST(Arguments, NullResultsAreRefused) {
  Ranks ranks(1);
  EXPECT_REFUSED(ncclGetVersion(nullptr), kArgument, "version is NULL");
  EXPECT_REFUSED(ncclGetUniqueId(nullptr), kArgument, "uniqueId is NULL");
  EXPECT_REFUSED(ncclCommCount(ranks[0], nullptr), kArgument, "count is NULL");
  EXPECT_REFUSED(ncclCommUserRank(ranks[0], nullptr), kArgument, "rank is NULL");
  EXPECT_REFUSED(ncclCommCuDevice(ranks[0], nullptr), kArgument, "device is NULL");
  EXPECT_REFUSED(ncclCommGetAsyncError(ranks[0], nullptr), kArgument, "asyncError is NULL");
  EXPECT_REFUSED(ncclCommSplit(ranks[0], 0, 0, nullptr, nullptr), kArgument, "newcomm is NULL");
  EXPECT_REFUSED(ncclCommInitAll(nullptr, 1, nullptr), kArgument, "is NULL");
  EXPECT_REFUSED(ncclMemAlloc(nullptr, 1), kArgument, "ptr is NULL");
  EXPECT_REFUSED(tuttiStreamCreate(nullptr), kArgument, "stream is NULL");
}

TEST(Arguments, InitRefusesAndLeavesNull) {
  ncclUniqueId id{};
  auto* comm = reinterpret_cast<ncclComm_t>(&id);
  EXPECT_REFUSED(ncclCommInitRank(&comm, 4, id, 4), kArgument, "its own rank from 0 to 3");
  EXPECT_EQ(comm, nullptr);
  EXPECT_REFUSED(ncclCommInitRank(&comm, 4, id, -1), kArgument, "rank -1");
  EXPECT_REFUSED(ncclCommInitRank(&comm, 0, id, 0), kArgument, "0 ranks");
  EXPECT_REFUSED(ncclCommInitRank(&comm, INT_MAX, id, 0), kArgument, "2147483647 ranks");
  EXPECT_REFUSED(ncclCommInitAll(&comm, -1, nullptr), kArgument, "-1 ranks");
  EXPECT_REFUSED(ncclCommInitRankScalable(&comm, 2, 0, 0, &id, nullptr), kArgument, "nId is 0");
  EXPECT_REFUSED(ncclCommInitRankScalable(&comm, 2, 0, 3, &id, nullptr), kArgument, "nId is 3");
  EXPECT_REFUSED(tuttiCommInitRank(&comm, 1, id, 0, tuttiKind_t(3), nullptr), kArgument, "kind");
  EXPECT_EQ(ncclCommInitRank(&comm, 2, id, 0), kArgument) << "no id is all zeros";
  EXPECT_EQ(comm, nullptr);
}

TEST(Arguments, EncryptionNeedsALongKey) {
  ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  EXPECT_OK(ncclSetEncryption(&config));
  config.mode = NCCL_ENCRYPTION_MODE_PSK;
  EXPECT_EQ(ncclSetEncryption(&config), ncclInvalidArgument);
  const std::string key(32, 'k');
  config.psk = &key[1];
  EXPECT_EQ(ncclSetEncryption(&config), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("at least 32 bytes"));
  config.psk = key.c_str();
  EXPECT_OK(ncclSetEncryption(&config));
  config.mode = 2;
  EXPECT_EQ(ncclSetEncryption(&config), ncclInvalidArgument);
  EXPECT_OK(ncclSetEncryption(nullptr));
}

TEST(Arguments, EveryResultHasWords) {
  EXPECT_STREQ(ncclGetErrorString(ncclSuccess), "no error");
  EXPECT_STREQ(ncclGetErrorString(ncclNumResults), "unknown result code");
  EXPECT_STREQ(ncclGetErrorString(ncclResult_t(-7)), "unknown result code");
  for (int code = 1; code < ncclNumResults; ++code) {
    EXPECT_STRNE(ncclGetErrorString(ncclResult_t(code)), "unknown result code");
  }
}

}  // namespace
}  // namespace tutti::comm_test
