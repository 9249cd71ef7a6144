#include <array>
#include <atomic>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

using testing::ElementsAre;

TEST(PreMulSum, ReadsEachScalarAtItsTimeAndMayBeDestroyedInAGroup) {
  Ranks ranks(2);
  float scalars[] = {2, 0};
  float values[] = {10, 100};
  EXPECT_OK(ncclGroupStart());
  for (int rank = 0; rank < 2; ++rank) {
    ncclRedOp_t op = ncclSum;
    EXPECT_OK(ncclRedOpCreatePreMulSum(&op, &scalars[rank], ncclFloat,
                                       rank == 0 ? ncclScalarHostImmediate : ncclScalarDevice,
                                       ranks[rank]));
    EXPECT_OK(ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, op, ranks[rank], nullptr));
    EXPECT_OK(ncclRedOpDestroy(op, ranks[rank]));
    scalars[rank] = 3;
  }
  EXPECT_OK(ncclGroupEnd());
  EXPECT_THAT(values, testing::Each(2 * 10 + 3 * 100));
}

TEST(PreMulSum, ServesOneCommunicatorAndType) {
  Ranks ranks(2);
  float value = 1;
  ncclRedOp_t ops[2];
  for (int rank = 0; rank < 2; ++rank) {
    ASSERT_OK(ncclRedOpCreatePreMulSum(&ops[rank], &value, ncclFloat, ncclScalarHostImmediate,
                                       ranks[rank]));
  }
  const auto reduce = [&](ncclDataType_t type, ncclRedOp_t op) {
    return ncclAllReduce(&value, &value, 1, type, op, ranks[0], nullptr);
  };
  EXPECT_REFUSED(reduce(ncclInt, ops[0]), ncclInvalidArgument, "for datatype float32, not int32");
  EXPECT_REFUSED(reduce(ncclFloat, ops[1]), ncclInvalidArgument, "of this communicator");
  EXPECT_OK(ncclRedOpDestroy(ops[0], ranks[0]));
  EXPECT_REFUSED(reduce(ncclFloat, ops[0]), ncclInvalidArgument, "of this communicator");
  EXPECT_EQ(ncclRedOpDestroy(ops[0], ranks[0]), ncclInvalidArgument);
  EXPECT_EQ(ncclRedOpDestroy(ncclSum, ranks[0]), ncclInvalidArgument);
  EXPECT_REFUSED(ncclRedOpCreatePreMulSum(ops, nullptr, ncclFloat, ncclScalarDevice, ranks[0]),
                 ncclInvalidArgument, "scalar is NULL");
  EXPECT_REFUSED(
      ncclRedOpCreatePreMulSum(ops, &value, ncclFloat, ncclScalarResidence_t(2), ranks[0]),
      ncclInvalidArgument, "residence is 2");
}

TEST(Extensions, BitwiseOperatorsAreTheOnesNamed) {
  Ranks ranks(2);
  on_threads(2, [&](int rank) {
    const unsigned in = rank == 0 ? 0b1100 : 0b1010;
    std::vector<unsigned> out;
    for (const ncclRedOp_t op : {tuttiBitAnd, tuttiBitOr, tuttiBitXor}) {
      EXPECT_OK(ncclAllReduce(&in, &out.emplace_back(), 1, ncclUint32, op, ranks[rank], nullptr));
    }
    EXPECT_THAT(out, ElementsAre(0b1000, 0b1110, 0b0110));
  });
}

TEST(Extensions, RaggedCollectivesPlaceTheirBlocks) {
  Ranks ranks(3);
  const size_t counts[] = {2, 0, 1};
  const size_t offsets[] = {2, SIZE_MAX, 0};
  on_threads(3, [&](int rank) {
    const int own[] = {10 * rank + 1, 10 * rank + 2, 10 * rank + 3};
    std::array<int, 4> out{};
    EXPECT_OK(tuttiAllGatherv(own, out.data(), counts, offsets, ncclInt, ranks[rank], nullptr));
    EXPECT_THAT(out, ElementsAre(21, 0, 1, 2));

    out = {};
    EXPECT_OK(tuttiReduceScatterv(own, counts, nullptr, out.data(), ncclInt, ncclSum, ranks[rank],
                                  nullptr));
    const std::array<int, 4> sums[] = {{33, 36}, {}, {39}};
    EXPECT_EQ(out, sums[rank]);

    const size_t incoming[] = {counts[rank], counts[rank], counts[rank]};
    std::array<int, 6> received{};
    EXPECT_OK(tuttiAlltoAllv(own, counts, nullptr, received.data(), incoming, nullptr, ncclInt,
                             ranks[rank], nullptr));
    const std::array<int, 6> blocks[] = {{1, 2, 11, 12, 21, 22}, {}, {3, 13, 23}};
    EXPECT_EQ(received, blocks[rank]);
  });
}

TEST(Extensions, RaggedArraysAreChecked) {
  Ranks ranks(2);
  int in = 0;
  int out[2] = {};
  const auto gather = [&](const size_t* counts, const size_t* offsets, void* send) {
    return tuttiAllGatherv(send, out, counts, offsets, ncclInt, ranks[1], nullptr);
  };
  const size_t ones[] = {1, 1};
  const size_t huge[] = {0, SIZE_MAX / 2};
  EXPECT_REFUSED(gather(nullptr, nullptr, &in), ncclInvalidArgument, "recvcounts is NULL");
  EXPECT_REFUSED(gather(huge, nullptr, &in), ncclInvalidArgument, "recvcounts[1]");
  EXPECT_REFUSED(gather(ones, huge, &in), ncclInvalidArgument, "recvoffsets[1]");
  EXPECT_REFUSED(gather(ones, nullptr, nullptr), ncclInvalidArgument, "sendbuff is NULL");
  expect_working(ranks);
}

TEST(Extensions, RaggedBlocksMayOverlapOnlyInPlace) {
  Ranks ranks(2);
  ncclComm_t comm = ranks[1];
  const size_t ones[] = {1, 1};
  const size_t zeros[] = {0, 0};
  int data[2][4] = {{1, 2, 3, 4}, {10, 20, 30, 40}};
  int* own = data[1];
  EXPECT_REFUSED(tuttiAllGatherv(own, own, ones, nullptr, ncclInt, comm, nullptr),
                 ncclInvalidArgument, "overlaps");
  EXPECT_REFUSED(tuttiAllGatherv(own + 2, own, ones, zeros, ncclInt, comm, nullptr),
                 ncclInvalidArgument, "overlaps");
  EXPECT_REFUSED(tuttiReduceScatterv(own, ones, nullptr, own, ncclInt, ncclSum, comm, nullptr),
                 ncclInvalidArgument, "overlaps");
  EXPECT_REFUSED(tuttiAlltoAllv(own, ones, nullptr, own, ones, nullptr, ncclInt, comm, nullptr),
                 ncclInvalidArgument, "overlaps");

  EXPECT_OK(in_group(2, [&](int rank) {
    EXPECT_OK(tuttiReduceScatterv(data[rank], ones, nullptr, data[rank] + rank, ncclInt, ncclSum,
                                  ranks[rank], nullptr));
    EXPECT_OK(tuttiAllGatherv(data[rank] + rank, data[rank], ones, nullptr, ncclInt, ranks[rank],
                              nullptr));
  }));
  EXPECT_THAT(data[0], ElementsAre(11, 22, 3, 4));
  EXPECT_THAT(data[1], ElementsAre(11, 22, 30, 40));

  // One block is sent to both ranks, from between the blocks that are received.
  const size_t around[] = {0, 3};
  EXPECT_OK(in_group(2, [&](int rank) {
    EXPECT_OK(tuttiAlltoAllv(data[rank] + 2, ones, zeros, data[rank], ones, around, ncclInt,
                             ranks[rank], nullptr));
  }));
  EXPECT_THAT(data[0], ElementsAre(3, 22, 3, 30));
  EXPECT_THAT(data[1], ElementsAre(3, 22, 30, 30));
}

TEST(Extensions, ABarrierHoldsAStreamUntilAllArrive) {
  Ranks ranks(2);
  tuttiStream_t stream = nullptr;
  ASSERT_OK(tuttiStreamCreate(&stream));
  std::atomic<ncclResult_t> seen{ncclInProgress};
  EXPECT_OK(tuttiBarrier(ranks[0], stream));
  EXPECT_OK(tuttiStreamAddCallback(
      stream, [](ncclResult_t status, void* data) { *static_cast<decltype(seen)*>(data) = status; },
      &seen));
  pause_briefly();
  EXPECT_EQ(tuttiStreamQuery(stream), ncclInProgress);
  EXPECT_EQ(seen, ncclInProgress);
  EXPECT_OK(tuttiBarrier(ranks[1], nullptr));
  EXPECT_OK(tuttiStreamSynchronize(stream));
  EXPECT_OK(seen.load());
  EXPECT_OK(tuttiStreamQuery(stream));
  EXPECT_OK(tuttiStreamDestroy(stream));
  EXPECT_EQ(tuttiStreamQuery(stream), ncclInvalidArgument);
}

TEST(HostStream, RefusesACallbackThatWouldWaitForItself) {
  Ranks ranks(1);
  tuttiStream_t stream = nullptr;
  ASSERT_OK(tuttiStreamCreate(&stream));
  int value = 1;
  std::atomic<bool> is_queued = false;
  std::function<void()> callback = [&] {
    EXPECT_TRUE(eventually([&] { return is_queued.load(); }));
    int own = 1;
    EXPECT_REFUSED(sum_one(own, ranks[0]), ncclInvalidUsage, "queued behind it");
    // This works until the main thread has begun to wait.
    EXPECT_TRUE(eventually([&] { return sum_one(value, ranks[0], stream) == ncclInvalidUsage; }));
  };
  EXPECT_OK(tuttiStreamAddCallback(
      stream, [](ncclResult_t, void* body) { (*static_cast<std::function<void()>*>(body))(); },
      &callback));
  EXPECT_OK(sum_one(value, ranks[0], stream));
  is_queued = true;
  EXPECT_OK(sum_one(value, ranks[0]));
  EXPECT_OK(tuttiStreamDestroy(stream));
}

}  // namespace
}  // namespace tutti::comm_test
