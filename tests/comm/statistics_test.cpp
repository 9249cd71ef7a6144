#include <cmath>
#include <map>
#include <random>
#include <thread>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

std::vector<tuttiStatistics_t> statistics_of(ncclComm_t comm) {
  std::vector<tuttiStatistics_t> rows(TUTTI_MAX_STATISTICS);
  int count = 0;
  EXPECT_OK(tuttiCommGetStatistics(comm, rows.data(), int(rows.size()), &count));
  rows.resize(size_t(count));
  return rows;
}

// The count and the bytes, for each call and size.
using Counts = std::map<std::pair<std::string, size_t>, std::pair<size_t, size_t>>;

TEST(Statistics, CountEveryCallOfARandomProgram) {
  constexpr int kRanks = 3;
  Ranks ranks(kRanks);
  on_threads(kRanks, [&](int rank) {
    std::mt19937 random(7);
    std::vector<int> in(kRanks << 15), out(in.size());
    tuttiStream_t stream = nullptr;
    EXPECT_OK(tuttiStreamCreate(&stream));
    Counts expected;
    const auto expect = [&](const char* call, size_t count, size_t segments) {
      size_t size = 1;
      while (2 * size <= 4 * count) size *= 2;
      auto& [calls, bytes] = expected[{call, size * segments}];
      ++calls;
      bytes += 4 * count * segments;
    };
    for (int step = 0; step < 1500; ++step) {
      const size_t most = step % 10 == 0 ? 1 << 15 : 4;
      const size_t count = 1 + random() % most;
      cudaStream_t where = random() % 8 == 0 ? stream : nullptr;
      const auto calls = random() % 7 + 1;
      const bool is_group = calls != 1 && calls != 2;
      if (is_group) ncclGroupStart();
      if ((calls & 1) != 0) {
        EXPECT_OK(
            ncclAllReduce(in.data(), out.data(), count, ncclInt, ncclSum, ranks[rank], where));
        expect("AllReduce", count, 1);
      }
      if ((calls & 2) != 0) {
        EXPECT_OK(ncclAllGather(in.data(), out.data(), count, ncclInt, ranks[rank], where));
        expect("AllGather", count, kRanks);
      }
      std::vector<int> received(count);
      if ((calls & 4) != 0) {
        EXPECT_OK(ncclSend(in.data(), count, ncclInt, (rank + 1) % kRanks, ranks[rank], where));
        EXPECT_OK(
            ncclRecv(received.data(), count, ncclInt, (rank + 2) % kRanks, ranks[rank], where));
        expect("Send", count, 1);
        expect("Recv", count, 1);
      }
      EXPECT_OK(is_group ? ncclGroupEnd() : ncclSuccess);
      EXPECT_OK(tuttiStreamSynchronize(stream));
    }
    EXPECT_OK(tuttiStreamDestroy(stream));
    Counts found;
    for (const tuttiStatistics_t& row : statistics_of(ranks[rank])) {
      found[{row.call, row.size}] = {row.count, row.bytes};
      const std::string call = row.call;
      EXPECT_EQ(row.algorithm != nullptr, call.starts_with("All")) << call;
      // nccl-tests' factors for three ranks.
      const double factor = call == "AllReduce" ? 4. / 3 : call == "AllGather" ? 2. / 3 : 1;
      EXPECT_NEAR(row.busBandwidth * (row.waitingSeconds + row.movingSeconds) / double(row.bytes),
                  factor, 1e-6)
          << call;
    }
    EXPECT_EQ(found, expected);
  });
}

TEST(Statistics, ShowAWaitWhetherOrNotItsCallIsTimed) {
  using Clock = std::chrono::steady_clock;
  Ranks ranks(2);
  double before = 0;
  double took = 0;
  on_threads(2, [&](int rank) {
    int value = 0;
    for (int call = 0; call < 2000; ++call) EXPECT_OK(sum_one(value, ranks[rank]));
    if (rank == 0) before = statistics_of(ranks[0])[0].waitingSeconds;
    const Clock::time_point start = Clock::now();
    for (int call = 0; call < 10; ++call) {
      if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(30));
      EXPECT_OK(sum_one(value, ranks[rank]));
    }
    if (rank == 0) took = std::chrono::duration<double>(Clock::now() - start).count();
  });
  EXPECT_THAT(statistics_of(ranks[0])[0].waitingSeconds - before,
              testing::AllOf(testing::Gt(0.1), testing::Le(took)));
}

TEST(Statistics, TimeTaggedMessagesAndCountWhatArrived) {
  Ranks ranks(2);
  on_threads(2, [&](int rank) {
    std::vector<char> data(1 << 20);
    for (const size_t bytes : {size_t{8}, data.size() / 2}) {
      for (int step = 0; step < 5; ++step) {
        tuttiMessage_t message{};
        EXPECT_OK(rank == 0
                      ? tuttiMessageSend(data.data(), bytes, ncclChar, 1, 0, 0, ranks[0], &message)
                      : tuttiMessageRecv(data.data(), data.size(), ncclChar, 0, 0,
                                         TUTTI_RECV_SHORTER, ranks[1], &message));
        EXPECT_OK(tuttiMessageWait(ranks[rank], message, -1, nullptr, nullptr));
      }
    }
    Counts found;
    for (const tuttiStatistics_t& row : statistics_of(ranks[rank])) {
      if (row.count == 0) continue;
      found[{row.call, row.size}] = {row.count, row.bytes};
      EXPECT_GT(row.movingSeconds, 0);
      EXPECT_GT(row.busBandwidth, 0);
    }
    const char* const call = rank == 0 ? "Send" : "Recv";
    EXPECT_EQ(found, (Counts{{{call, 8}, {5, 40}}, {{call, 1 << 19}, {5, 5 << 19}}}));
  });
}

TEST(Statistics, CheckTheirArgumentsAndOutliveAFault) {
  Ranks ranks(2);
  EXPECT_THAT(statistics_of(ranks[0]), testing::IsEmpty());
  on_threads(2, [&](int rank) { EXPECT_OK(tuttiBarrier(ranks[rank], nullptr)); });
  int count = 0;
  EXPECT_OK(tuttiCommGetStatistics(ranks[0], nullptr, 0, &count));
  EXPECT_EQ(count, 1);
  EXPECT_REFUSED(tuttiCommGetStatistics(ranks[0], nullptr, 1, &count), ncclInvalidArgument, "rows");
  EXPECT_REFUSED(tuttiCommGetStatistics(ranks[0], nullptr, -1, &count), ncclInvalidArgument,
                 "capacity");
  EXPECT_REFUSED(tuttiCommGetStatistics(ranks[0], nullptr, 0, nullptr), ncclInvalidArgument,
                 "count");
  EXPECT_OK(ncclCommRevoke(ranks[0], NCCL_REVOKE_DEFAULT));
  const tuttiStatistics_t barrier = statistics_of(ranks[0]).at(0);
  EXPECT_STREQ(barrier.call, "Barrier");
  EXPECT_TRUE(std::isnan(barrier.busBandwidth));
}

}  // namespace
}  // namespace tutti::comm_test
