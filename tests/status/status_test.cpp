#include <gmock/gmock.h>

#include <random>

#include "status/explain_dump.h"

namespace tutti::cli::status {
namespace {

using testing::HasSubstr;

CallRecord barrier(uint64_t number) { return {number, Collective::Barrier, 0, Stamp{}}; }

// Each process's dump of a ring in which `late` has not made call 6. `base` tells jobs apart.
std::vector<wire::Dump> ring_of(int size, int late, uint64_t base) {
  std::vector<wire::Dump> dumps;
  for (int rank = 0; rank < size; ++rank) {
    RankReport report;
    report.rank = rank;
    report.member = {base + uint64_t(rank / 8), base + uint64_t(rank), 1000 + rank,
                     fmt::format("node{}", rank / 8)};
    report.first_hand = true;
    const uint64_t calls = rank == late ? 5 : 6;
    report.tally = {calls, calls, 0, barrier(calls)};
    report.calls = {barrier(calls - 1), barrier(calls)};
    if (rank != late) report.wait = {barrier(6), 12'000, 1, {(rank + size - 1) % size}};
    dumps.push_back({"", {report.member, base, {{~base, size, true, {}, {report}}}, {}}});
  }
  return dumps;
}

std::string text_of(const Job& job) { return to_text(job, examine(job), {}); }

TEST(Status, FitsAThousandRanksOnOneScreen) {
  const std::string text = text_of(assemble_jobs({true, ring_of(1000, 617, 1), {}, {}}).at(0));
  EXPECT_THAT(text, HasSubstr("ranks 0-616, 618-999 wait for rank 617;"));
  EXPECT_THAT(text, HasSubstr("Look at: rank 617 (host node77, pid 1617)\n"));
  EXPECT_THAT(text, HasSubstr("after call 5 (Barrier), 1 behind"));
  EXPECT_LT(std::count(text.begin(), text.end(), '\n'), 20) << text;
}

TEST(Status, TellsJobsApartAndMissesAKilledRanksDump) {
  Evidence evidence{false, ring_of(4, 2, 100), {}, {}};
  evidence.testimonies.erase(evidence.testimonies.begin() + 2);
  for (wire::Dump& dump : ring_of(3, 0, 200)) evidence.testimonies.push_back(std::move(dump));
  const std::vector<Job> jobs = assemble_jobs(evidence);
  ASSERT_EQ(jobs.size(), 2);
  EXPECT_THAT(text_of(jobs[0]), HasSubstr("Look at: rank 0 (host node0, pid 1000)\n"));
  EXPECT_THAT(text_of(jobs[1]), HasSubstr("rank 2 left no dump"));
}

TEST(Status, KeepsTextFromOutsideOnItsLine) {
  std::vector<wire::Dump> dumps = ring_of(2, 1, 1);
  dumps[1].report.communicators[0].ranks[0].member.host_name = "a\x1b[2J\nLook at: me";
  const std::string text = text_of(assemble_jobs({false, dumps, {}, {}}).at(0));
  EXPECT_THAT(text, testing::Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("\nLook at: me"))));
}

wire::Dump full_dump() {
  wire::Dump dump = ring_of(3, 1, 1).front();
  auto& communicators = dump.report.communicators;
  communicators[0].ranks.push_back(ring_of(3, 1, 1)[1].report.communicators[0].ranks[0]);
  communicators[0].ranks[1].distraction = {"Split for rank 0", {1}};
  communicators.push_back({7, 3, false, {{ncclInvalidUsage, 1, "text"}}, communicators[0].ranks});
  dump.report.foundings = {{5, 7, "Split", 1, 3, 2000, 1, {0}, ""}};
  return dump;
}

TEST(Dump, KeepsTheLayoutOfItsVersion) {
  EXPECT_EQ(wire::kDumpVersion, 1);
  EXPECT_EQ(hash_bytes(wire::to_dump(full_dump())), 11285249879077450252U);
}

TEST(Dump, SaysWhatIsWrongWithIt) {
  const auto complaint = [](const ByteString& bytes) -> std::string {
    try {
      wire::parse_dump(bytes);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  const ByteString file = wire::to_dump(full_dump());
  const auto flipped = [&](size_t place) {
    ByteString bytes = file;
    bytes[place] ^= std::byte{2};
    return bytes;
  };
  EXPECT_EQ(complaint(file), "");
  EXPECT_THAT(complaint({}), HasSubstr("not one of Tutti's dumps"));
  EXPECT_THAT(complaint({file.begin(), file.end() - 1}), HasSubstr("cut short"));
  EXPECT_THAT(complaint(flipped(8)), HasSubstr("has format 3"));
  for (size_t place = 0; place < file.size(); ++place) EXPECT_NE(complaint(flipped(place)), "");
}

TEST(Dump, IsExplainedOrRefusedWhateverItHolds) {
  const ByteString file = wire::to_dump(full_dump());
  std::mt19937 random(1);
  int explained = 0;
  for (int round = 0; round < 1500; ++round) {
    ByteString content(file.begin() + sizeof(wire::Seal), file.end());
    for (unsigned edits = 1 + random() % 4; edits > 0; --edits) {
      content[random() % content.size()] = std::byte(random() % 2 == 0 ? random() : random() % 3);
    }
    if (const auto text = explain_dump(content)) {
      EXPECT_THAT(*text, testing::StartsWith("Job of "));
      ++explained;
    }
  }
  EXPECT_GT(explained, 300);
}

}  // namespace
}  // namespace tutti::cli::status
