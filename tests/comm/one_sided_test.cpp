#include <nccl_device.h>

#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

using Octets = std::vector<uint8_t>;

struct TestWindow {
  TestWindow(ncclComm_t owner, size_t size, int flags = NCCL_WIN_COLL_SYMMETRIC)
      : comm(owner), bytes(size) {
    EXPECT_OK(ncclCommWindowRegister(comm, bytes.data(), size, &handle, flags));
  }
  TestWindow(const TestWindow&) = delete;
  ~TestWindow() { ncclCommWindowDeregister(comm, handle); }

  ncclResult_t put(size_t from, size_t count, int peer, size_t to,
                   cudaStream_t stream = nullptr) const {
    return ncclPutSignal(bytes.data() + from, count, ncclUint8, peer, handle, to, 0, 0, 0, comm,
                         stream);
  }

  ncclComm_t comm;
  Octets bytes;
  ncclWindow_t handle = nullptr;
};

ncclResult_t wait_for_signals(ncclComm_t comm, int peer, int count, cudaStream_t stream = nullptr) {
  ncclWaitSignalDesc_t descriptor{count, peer, 0, 0};
  return ncclWaitSignal(1, &descriptor, comm, stream);
}

// Through shared memory with and without reading in place, and through the network.
class OneSidedOver : public testing::TestWithParam<std::pair<const char*, const char*>> {
  const Variable route_{GetParam().first, GetParam().second};
};
INSTANTIATE_TEST_SUITE_P(Routes, OneSidedOver,
                         testing::Values(std::pair{"TUTTI_SINGLE_COPY", "1"},
                                         std::pair{"TUTTI_SINGLE_COPY", "0"},
                                         std::pair{"NCCL_SHM_DISABLE", "1"}),
                         [](const auto& route) {
                           return std::string(route.param.first) + '_' + route.param.second;
                         });

// Each rank, the target too, puts overlapping pieces of its source into its own part of every
// window. Replaying them in order with memcpy gives what must be there.
TEST_P(OneSidedOver, RandomPutsLandInOrder) {
  constexpr int kRanks = 3;
  constexpr int kPuts = 40;
  constexpr size_t kPart = 600'000;
  struct Piece {
    size_t from, count, to;
  };
  const auto pieces_between = [](int source, int target) {
    std::mt19937 random(source * 10 + target);
    std::vector<Piece> pieces(kPuts);
    for (Piece& piece : pieces) {
      piece.count = random() % (size_t{1} << random() % 20);
      piece.from = random() % (kPart - piece.count);
      piece.to = source * kPart + random() % std::min<size_t>(kPart - piece.count, 5000);
    }
    return pieces;
  };
  const auto source_of = [](int rank) {
    Octets bytes(kPart);
    std::generate(bytes.begin(), bytes.end(), std::minstd_rand(rank + 1));
    return bytes;
  };
  Ranks ranks(kRanks);
  on_threads(kRanks, [&](int rank) {
    TestWindow window(ranks[rank], (kRanks + 1) * kPart);
    std::memcpy(&window.bytes[kRanks * kPart], source_of(rank).data(), kPart);
    std::vector<ncclWaitSignalDesc_t> waits;
    for (int peer = 0; peer < kRanks; ++peer) {
      if (peer == 1) ncclGroupStart();
      for (const Piece& piece : pieces_between(rank, peer)) {
        EXPECT_OK(window.put(kRanks * kPart + piece.from, piece.count, peer, piece.to));
      }
      EXPECT_OK(ncclSignal(peer, 0, 0, 0, ranks[rank], nullptr));
      waits.push_back({kPuts + 1, peer, 0, 0});
    }
    EXPECT_OK(ncclGroupEnd());
    EXPECT_OK(ncclWaitSignal(kRanks, waits.data(), ranks[rank], nullptr));
    Octets expected(kRanks * kPart);
    for (int peer = 0; peer < kRanks; ++peer) {
      const Octets source = source_of(peer);
      for (const Piece& piece : pieces_between(peer, rank))
        std::memcpy(&expected[piece.to], &source[piece.from], piece.count);
    }
    EXPECT_EQ(std::memcmp(window.bytes.data(), expected.data(), expected.size()), 0)
        << "rank " << rank;
  });
}

TEST_P(OneSidedOver, APutNeedsNoCallFromItsTargetWhichMayWaitAfterTheSourceHasLeft) {
  constexpr size_t kBytes = 3 << 20;
  Ranks ranks(2);
  const TestWindow target(ranks[1], kBytes);
  {
    TestWindow source(ranks[0], kBytes);
    std::fill(source.bytes.begin(), source.bytes.end(), 7);
    EXPECT_OK(source.put(0, kBytes, 1, 0));
    source.bytes[0] = 9;  // The source is free again.
    EXPECT_OK(source.put(0, 1, 1, 5));
  }
  EXPECT_OK(ncclCommDestroy(std::exchange(ranks[0], nullptr)));
  EXPECT_OK(wait_for_signals(ranks[1], 0, 1));
  EXPECT_OK(wait_for_signals(ranks[1], 0, 1));
  Octets expected(kBytes, 7);
  expected[5] = 9;
  EXPECT_TRUE(target.bytes == expected);
  pause_briefly();
  EXPECT_OK(ncclSignal(0, 0, 0, 0, ranks[1], nullptr));
  EXPECT_REFUSED(wait_for_signals(ranks[1], 0, 1), ncclRemoteError, "rank 0 (host");
}

// One thread drives all ranks, the last first, and each passes on what it has waited for.
TEST_P(OneSidedOver, AGroupKeepsEachRanksOrderBesideACollective) {
  constexpr size_t kBytes = 200'000;
  Ranks ranks(3);
  std::array<TestWindow, 3> windows{{{ranks[0], kBytes}, {ranks[1], kBytes}, {ranks[2], kBytes}}};
  std::iota(windows[0].bytes.begin(), windows[0].bytes.end(), 1);
  std::array<int, 3> values{1, 2, 3};
  EXPECT_OK(in_group(3, [&](int turn) {
    const int rank = 2 - turn;
    if (rank > 0) {
      EXPECT_OK(wait_for_signals(ranks[rank], rank - 1, 1));
    }
    if (rank < 2) {
      EXPECT_OK(windows[rank].put(0, kBytes, rank + 1, 0));
    }
    EXPECT_OK(sum_one(values[rank], ranks[rank]));
  }));
  EXPECT_TRUE(windows[2].bytes == windows[0].bytes);
  EXPECT_THAT(values, testing::Each(6));
  expect_working(ranks);
}

TEST(OneSided, AWaitHoldsItsStreamAndAnEarlyPutWaitsForItsWindow) {
  Ranks ranks(2);
  cudaStream_t stream = nullptr;
  ASSERT_OK(tuttiStreamCreate(&stream));
  TestWindow source(ranks[0], 64);
  source.bytes[3] = 42;
  EXPECT_OK(source.put(3, 1, 1, 60));
  EXPECT_OK(wait_for_signals(ranks[1], 0, 1, stream));
  pause_briefly();
  EXPECT_EQ(tuttiStreamQuery(stream), ncclInProgress);
  const TestWindow target(ranks[1], 64);
  EXPECT_OK(tuttiStreamSynchronize(stream));
  EXPECT_EQ(target.bytes[60], 42);
  EXPECT_OK(tuttiStreamDestroy(stream));
}

TEST(OneSided, EachContextAndIndexCountsItsOwnSignals) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.numRmaCtx = 2;
  config.numRmaSig = 3;
  Ranks ranks(2, &config);
  EXPECT_OK(ncclSignal(1, 2, 1, 0, ranks[0], nullptr));
  EXPECT_OK(ncclSignal(1, 1, 0, 0, ranks[0], nullptr));
  std::array<ncclWaitSignalDesc_t, 3> waits{{{1, 0, 1, 0}, {1, 0, 2, 1}, {1, 0, 2, 0}}};
  EXPECT_OK(ncclWaitSignal(2, waits.data(), ranks[1], nullptr));
  EXPECT_OK(ncclSignal(1, 2, 1, 0, ranks[0], nullptr));
  EXPECT_OK(tuttiCommSetTimeout(ranks[1], 0.2));
  EXPECT_REFUSED(ncclWaitSignal(1, &waits[2], ranks[1], nullptr), ncclTimeout,
                 "ncclWaitSignal with opCnt 1");
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("on rank 1 for rank 0"));
}

TEST(OneSided, AnAbortEndsAWaitAndAPut) {
  Ranks ranks(3);
  const TestWindow source(ranks[0], 1 << 20);
  on_threads(3, [&](int rank) {
    if (rank == 0) {
      EXPECT_EQ(source.put(0, 1 << 20, 2, 0), ncclRemoteError);  // Rank 2 never has the window.
    } else if (rank == 1) {
      EXPECT_EQ(wait_for_signals(ranks[1], 2, 1), ncclRemoteError);
    } else {
      pause_briefly();
      EXPECT_OK(ncclCommAbort(std::exchange(ranks[2], nullptr)));
    }
  });
}

TEST(OneSided, APutBeyondASmallerWindowFailsAndWritesNothing) {
  Ranks ranks(2);
  TestWindow source(ranks[0], 200);
  const TestWindow target(ranks[1], 100);
  std::fill(source.bytes.begin(), source.bytes.end(), 1);
  source.put(0, 8, 1, 96);
  EXPECT_EQ(wait_for_signals(ranks[1], 0, 1), ncclInvalidUsage);
  EXPECT_THAT(ncclGetLastError(nullptr),
              testing::HasSubstr("8 bytes at offset 96, outside window 1 of rank 1"));
  EXPECT_EQ(target.bytes, Octets(100));
}

TEST(OneSided, APutToADeregisteredWindowIsDroppedAndFailsOnlyItsWait) {
  constexpr size_t kBytes = 1 << 20;
  Ranks ranks(2);
  TestWindow source(ranks[0], kBytes);
  TestWindow target(ranks[1], kBytes);
  EXPECT_OK(ncclCommWindowDeregister(ranks[1], std::exchange(target.handle, nullptr)));
  std::fill(source.bytes.begin(), source.bytes.end(), 1);
  EXPECT_OK(ncclSignal(1, 0, 0, 0, ranks[0], nullptr));
  EXPECT_OK(source.put(0, kBytes, 1, 0));
  expect_working(ranks);
  EXPECT_OK(wait_for_signals(ranks[1], 0, 1));
  EXPECT_REFUSED(wait_for_signals(ranks[1], 0, 1), ncclInvalidUsage, "had deregistered window 1");
  EXPECT_TRUE(target.bytes == Octets(kBytes));
}

TEST(OneSided, BadArgumentsAreRefusedAndCostNothing) {
  Ranks ranks(2);
  ncclComm_t comm = ranks[0];
  const TestWindow window(comm, 64);
  const TestWindow plain(comm, 64, NCCL_WIN_DEFAULT);
  const auto put = [&](const void* source, size_t count, ncclWindow_t handle) {
    return ncclPutSignal(source, count, ncclInt32, 1, handle, 0, 0, 0, 0, comm, nullptr);
  };
  constexpr ncclResult_t kBad = ncclInvalidArgument;
  EXPECT_REFUSED(window.put(0, 8, 1, 57), kBad,
                 "at offset 57 ends outside the window, which has 64");
  EXPECT_REFUSED(window.put(0, 0, 1, SIZE_MAX), kBad, "outside the window");
  EXPECT_REFUSED(put(window.bytes.data(), SIZE_MAX / 4 + 2, window.handle), kBad,
                 "outside the window");
  EXPECT_REFUSED(window.put(60, 8, 1, 0), kBad, "not inside a window");
  EXPECT_REFUSED(plain.put(0, 8, 1, 0), kBad, "NCCL_WIN_COLL_SYMMETRIC");
  EXPECT_REFUSED(put(nullptr, 1, window.handle), kBad, "localbuff");
  EXPECT_REFUSED(put(window.bytes.data(), 1, nullptr), kBad, "is no window");
  EXPECT_REFUSED(window.put(0, 8, 2, 0), kBad, "peer 2 is outside");
  EXPECT_REFUSED(ncclSignal(1, 1, 0, 0, comm, nullptr), kBad, "sigIdx 1 is out of range");
  EXPECT_REFUSED(ncclSignal(1, 0, -1, 0, comm, nullptr), kBad, "ctx -1 is out of range");
  EXPECT_REFUSED(ncclSignal(1, 0, 0, 4, comm, nullptr), kBad, "flags is 4");
  EXPECT_REFUSED(wait_for_signals(comm, 1, 0), kBad, "opCnt of descriptor 0 is 0");
  EXPECT_REFUSED(ncclWaitSignal(0, nullptr, comm, nullptr), kBad, "nDesc is 0");
  EXPECT_REFUSED(ncclWaitSignal(1, nullptr, comm, nullptr), kBad, "signalDescs is NULL");
  expect_working(ranks);
}

TEST(OneSided, ShowInAHostCommunicatorsProperties) {
  ncclCommProperties properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  Ranks ranks(1);
  EXPECT_OK(ncclCommQueryProperties(ranks[0], &properties));
  EXPECT_TRUE(properties.hostRmaSupport);
  EXPECT_FALSE(properties.deviceApiSupport);
}

}  // namespace
}  // namespace tutti::comm_test
