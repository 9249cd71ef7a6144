#include <thread>

#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

using Taken = std::pair<int, std::string>;

Taken take_note(ncclComm_t comm) {
  std::string note(TUTTI_MAX_NOTE_BYTES, '\0');
  int peer = -1;
  size_t bytes = 0;
  EXPECT_OK(tuttiCommTakeNote(comm, 60'000, &peer, note.data(), &bytes));
  return {peer, note.substr(0, bytes)};
}

TEST(Notes, ArriveInOrderAndEndWithAFarewell) {
  Ranks ranks(3);
  const std::string longest(TUTTI_MAX_NOTE_BYTES, 'x');
  EXPECT_OK(tuttiCommPostNote(ranks[2], 0, "first", 5));
  EXPECT_OK(tuttiCommPostNote(ranks[0], 2, "crossed", 7));
  EXPECT_OK(tuttiCommPostNote(ranks[2], 0, longest.data(), longest.size()));
  EXPECT_OK(tuttiCommPostNote(ranks[1], 1, "own", 3));
  EXPECT_EQ(take_note(ranks[1]), Taken(1, "own"));
  EXPECT_EQ(take_note(ranks[2]), Taken(0, "crossed"));
  EXPECT_OK(ncclCommDestroy(std::exchange(ranks[2], nullptr)));
  EXPECT_EQ(take_note(ranks[0]), Taken(2, "first"));
  EXPECT_EQ(take_note(ranks[0]), Taken(2, longest));
  EXPECT_EQ(take_note(ranks[0]), Taken(2, ""));

  std::string room = longest;
  int peer = 0;
  size_t bytes = 0;
  EXPECT_EQ(tuttiCommTakeNote(ranks[0], 0, &peer, room.data(), &bytes), ncclInProgress);
  EXPECT_REFUSED(tuttiCommPostNote(ranks[0], 3, "x", 1), ncclInvalidArgument, "peer 3");
  EXPECT_REFUSED(tuttiCommPostNote(ranks[0], 1, room.data(), room.size() + 1), ncclInvalidArgument,
                 "1 to 131072 bytes");
}

TEST(Bindings, ATimeoutGivesItsCulpritToTheThreadThatMetIt) {
  Ranks ranks(2);
  EXPECT_REFUSED(tuttiCommSetTimeout(ranks[0], -1), ncclInvalidArgument, "seconds is -1");
  EXPECT_REFUSED(tuttiCommNoteOverlap(ranks[0], -1), ncclInvalidArgument, "seconds is -1");
  EXPECT_OK(tuttiCommSetTimeout(ranks[0], 0.1));
  int value = 0;
  EXPECT_EQ(sum_one(value, ranks[0]), ncclTimeout);
  std::thread([] { EXPECT_EQ(ncclGetVersion(nullptr), ncclInvalidArgument); }).join();
  int culprit = -1;
  EXPECT_THAT(tuttiGetThreadError(&culprit), testing::HasSubstr("timed out"));
  EXPECT_EQ(culprit, 1);
}

TEST(Bindings, AnInterruptCheckEndsTheMainThreadsWait) {
  Ranks ranks(2);
  static int checks = 0;
  checks = 0;
  EXPECT_OK(tuttiCommSetInterruptCheck(ranks[0], [] { return int(++checks >= 2); }));
  int value = 0;
  EXPECT_REFUSED(sum_one(value, ranks[0]), ncclInvalidUsage, "rank 0 aborted");
  EXPECT_GE(checks, 2);
  EXPECT_EQ(state_of(ranks[1]), ncclRemoteError);
}

}  // namespace
}  // namespace tutti::comm_test
