#include <numeric>
#include <random>
#include <thread>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

using Words = std::vector<uint32_t>;
constexpr int kLongWaitMilliseconds = 120'000;
constexpr size_t kLongMessage = 300'001;

Words words_from(uint32_t first, size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

tuttiMessage_t post_send(const Words& words, int peer, int64_t tag, ncclComm_t comm,
                         int flags = 0) {
  tuttiMessage_t message = 0;
  EXPECT_OK(
      tuttiMessageSend(words.data(), words.size(), ncclUint32, peer, tag, flags, comm, &message));
  return message;
}

tuttiMessage_t post_receive(Words& words, int peer, int64_t tag, ncclComm_t comm, int flags = 0) {
  tuttiMessage_t message = 0;
  EXPECT_OK(
      tuttiMessageRecv(words.data(), words.size(), ncclUint32, peer, tag, flags, comm, &message));
  return message;
}

ncclResult_t await_message(ncclComm_t comm, tuttiMessage_t message,
                           int milliseconds = kLongWaitMilliseconds) {
  return tuttiMessageWait(comm, message, milliseconds, nullptr, nullptr);
}

// Each of the ways in which a long message's bytes move.
class Messages : public testing::TestWithParam<std::pair<const char*, const char*>> {
  const Variable way_{GetParam().first, GetParam().second};
};
INSTANTIATE_TEST_SUITE_P(, Messages,
                         testing::Values(std::pair{"TUTTI_SINGLE_COPY", "1"},
                                         std::pair{"TUTTI_SINGLE_COPY", "0"},
                                         std::pair{"NCCL_SHM_DISABLE", "1"}));

TEST_P(Messages, MeetByTagInAnyOrderBesideCollectives) {
  struct Planned {
    int source, target, tag;
    Words sent, received;
  };
  constexpr std::array<size_t, 6> kCounts{0, 1, 999, 16384, 16385, kLongMessage};
  std::mt19937 random(1);
  std::vector<Planned> plan;
  for (int tag = 0; tag < 60; ++tag) {
    const size_t count = kCounts[random() % kCounts.size()];
    plan.push_back(
        {int(random() % 3), int(random() % 3), tag, words_from(random(), count), Words(count)});
  }
  Ranks ranks(3);
  on_threads(3, [&](int rank) {
    std::vector<size_t> order(plan.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937(rank));
    std::vector<tuttiMessage_t> posted;
    for (const size_t index : order) {
      auto& [source, target, tag, sent, received] = plan[index];
      if (rank == source) posted.push_back(post_send(sent, target, tag, ranks[rank], tag % 2));
      if (rank != target) continue;
      const int peer = tag % 3 == 0 ? TUTTI_ANY_SOURCE : source;
      posted.push_back(post_receive(received, peer, tag, ranks[rank]));
    }
    int value = 1;
    EXPECT_OK(sum_one(value, ranks[rank]));
    EXPECT_EQ(value, 3);
    for (const tuttiMessage_t message : posted) EXPECT_OK(await_message(ranks[rank], message, -1));
  });
  for (const Planned& each : plan) EXPECT_TRUE(each.received == each.sent) << "tag " << each.tag;
}

TEST_P(Messages, MoveOnAfterAWaitHasGivenUp) {
  Ranks ranks(2);
  const Words sent = words_from(3, kLongMessage);
  Words received(sent.size());
  const tuttiMessage_t receive = post_receive(received, 0, 7, ranks[1]);
  EXPECT_EQ(await_message(ranks[1], receive, 100), ncclInProgress);
  EXPECT_OK(await_message(ranks[0], post_send(sent, 1, 7, ranks[0])));
  EXPECT_OK(await_message(ranks[1], receive));
  EXPECT_TRUE(received == sent);
}

TEST(MessageTimeout, LeavesOutTheTimeInWhichNobodyWaited) {
  Ranks ranks(2);
  const Words sent{7};
  Words received(1);
  const tuttiMessage_t receive = post_receive(received, 0, 7, ranks[1]);
  ASSERT_OK(tuttiCommSetTimeout(ranks[1], 2));
  EXPECT_EQ(await_message(ranks[1], receive, 1), ncclInProgress);
  std::this_thread::sleep_for(std::chrono::milliseconds(2100));
  on_threads(2, [&](int rank) {
    if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(120));
    EXPECT_OK(
        await_message(ranks[rank], rank == 0 ? post_send(sent, 1, 7, ranks[0]) : receive, -1));
  });
  EXPECT_EQ(received, sent);
}

TEST_P(Messages, OfOneTagKeepTheirOrderAndMoveWhileNobodyWaits) {
  Ranks ranks(2);
  std::vector<Words> sent;
  std::vector<Words> received;
  for (uint32_t i = 0; i < 80; ++i)
    sent.push_back(words_from(i, i % 20 == 0 ? kLongMessage : 16000));
  for (const Words& words : sent) received.emplace_back(words.size());
  std::vector<tuttiMessage_t> sends;
  std::vector<tuttiMessage_t> receives;
  for (const Words& words : sent) sends.push_back(post_send(words, 1, 7, ranks[0]));
  for (Words& words : received) receives.push_back(post_receive(words, 0, 7, ranks[1]));
  for (const tuttiMessage_t send : sends) EXPECT_OK(await_message(ranks[0], send));
  for (const tuttiMessage_t receive : receives) EXPECT_OK(await_message(ranks[1], receive));
  EXPECT_TRUE(received == sent);
}

TEST_P(Messages, AMismatchFailsBothEndsAndNothingElse) {
  Ranks ranks(2);
  for (const size_t count : {size_t{4}, kLongMessage}) {
    const Words sent = words_from(1, count);
    Words roomy(count + 1);
    tuttiMessage_t send = post_send(sent, 1, 0, ranks[0], TUTTI_SEND_SYNCHRONOUS);
    EXPECT_EQ(await_message(ranks[0], send, 0), ncclInProgress);
    EXPECT_REFUSED(await_message(ranks[1], post_receive(roomy, 0, 0, ranks[1])), ncclInvalidUsage,
                   "rank 0 sends " + std::to_string(4 * count) + " bytes");
    EXPECT_REFUSED(await_message(ranks[0], send), ncclInvalidUsage, "mismatch");
    EXPECT_REFUSED(await_message(ranks[0], send), ncclInvalidArgument, "unknown");

    send = post_send(sent, 1, 0, ranks[0]);
    int peer = -1;
    size_t bytes = 0;
    const auto receive = post_receive(roomy, TUTTI_ANY_SOURCE, 0, ranks[1], TUTTI_RECV_SHORTER);
    EXPECT_OK(tuttiMessageWait(ranks[1], receive, -1, &peer, &bytes));
    EXPECT_OK(await_message(ranks[0], send));
    EXPECT_EQ(std::pair(peer, bytes), std::pair(0, 4 * count));
    EXPECT_EQ(std::pair(roomy[count - 1], roomy[count]), std::pair(uint32_t(count), 0U));
  }
  expect_working(ranks);
}

TEST_P(Messages, OfARankThatHasLeftArriveWholeOrFail) {
  Ranks ranks(3);
  const Words brief = words_from(5, 3);
  Words taken_back = words_from(1, kLongMessage);
  EXPECT_OK(await_message(ranks[2], post_send(brief, 0, 1, ranks[2])));
  post_send(taken_back, 0, 2, ranks[2]);
  EXPECT_OK(ncclCommDestroy(std::exchange(ranks[2], nullptr)));
  std::fill(taken_back.begin(), taken_back.end(), 0);

  Words received(3);
  EXPECT_OK(await_message(ranks[0], post_receive(received, 2, 1, ranks[0])));
  EXPECT_EQ(received, brief);
  received.resize(kLongMessage);
  EXPECT_REFUSED(await_message(ranks[0], post_receive(received, 2, 2, ranks[0])), ncclRemoteError,
                 "rank 2");
}

TEST(MessageWaits, ACancelledReceiveLeavesTheSendToTheNext) {
  Ranks ranks(2);
  Words first(1);
  Words second(1);
  const tuttiMessage_t cancelled = post_receive(first, 1, 0, ranks[0]);
  EXPECT_EQ(await_message(ranks[0], cancelled, 1), ncclInProgress);
  EXPECT_OK(tuttiMessageCancel(ranks[0], cancelled));
  EXPECT_REFUSED(await_message(ranks[0], cancelled), ncclInvalidUsage, "cancelled");
  const Words sent{9};
  EXPECT_OK(await_message(ranks[1], post_send(sent, 0, 0, ranks[1])));
  EXPECT_OK(await_message(ranks[0], post_receive(second, 1, 0, ranks[0])));
  EXPECT_EQ(std::pair(first[0], second[0]), std::pair(0U, 9U));
}

TEST(MessageWaits, OnlyOneWithoutALimitMeetsTheCommunicatorsTimeout) {
  Ranks ranks(2);
  EXPECT_OK(tuttiCommSetTimeout(ranks[0], 0.05));
  Words words(1);
  const tuttiMessage_t receive = post_receive(words, 1, 42, ranks[0]);
  EXPECT_EQ(await_message(ranks[0], receive, 200), ncclInProgress);
  EXPECT_REFUSED(await_message(ranks[0], receive, -1), ncclTimeout, "tag 42");
  EXPECT_EQ(state_of(ranks[0]), ncclTimeout);
}

TEST(MessageWaits, EndWithAnAbortAndWithAPeersRevoke) {
  Ranks ranks(2);
  Words words(1);
  const tuttiMessage_t receive = post_receive(words, 1, 0, ranks[0]);
  EXPECT_OK(ncclCommRevoke(ranks[1], 0));
  EXPECT_REFUSED(await_message(ranks[0], receive), ncclRemoteError, "rank 1");

  Ranks others(2);
  const tuttiMessage_t endless = post_receive(words, 1, 0, others[0]);
  std::thread waiter(
      [&, comm = others[0]] { EXPECT_NE(await_message(comm, endless, -1), ncclSuccess); });
  pause_briefly();
  EXPECT_OK(ncclCommAbort(std::exchange(others[0], nullptr)));
  waiter.join();
}

TEST(MessageArguments, AreRefusedWithTheirNames) {
  Ranks ranks(1);
  tuttiMessage_t message = 0;
  const auto send = [&](const void* buffer, int peer, int flags) {
    return tuttiMessageSend(buffer, 1, ncclInt8, peer, 0, flags, ranks[0], &message);
  };
  EXPECT_REFUSED(send(nullptr, 0, 0), ncclInvalidArgument, "sendbuff is NULL");
  EXPECT_REFUSED(send("x", TUTTI_ANY_SOURCE, 0), ncclInvalidArgument, "peer -1");
  EXPECT_REFUSED(send("x", 0, TUTTI_RECV_SHORTER), ncclInvalidArgument, "flags is 2");
}

}  // namespace
}  // namespace tutti::comm_test
