#include "tuning/tuning_file.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "tune/verdicts.h"

namespace tutti::tuning_file_test {
namespace {

using enum Algorithm;
using enum Collective;
using testing::ElementsAre;
using testing::HasSubstr;

TuningKey key() { return {Medium::CpuMemory, 4, 1, "Some CPU"}; }

TEST(TuningFile, LeavesOutBadLinesAndRefusesOtherVersions) {
  const TuningFile file = parse_tuning_file(
      "# mine\ntutti-tuning 1\n\n allreduce\t1 9 ring ll CPU 4 1 Some   CPU # why\n"
      "AllReduce 1,024 9 Ring auto cpu 4 1 X\nAlltoAll 1 9 Ring auto cpu 4 1 X\n"
      "AllReduce 9 1 Ring auto cpu 4 1 X\nAllReduce 1 9 Ring auto cpu 4 1");
  EXPECT_THAT(file.rows, ElementsAre(TuningRow{AllReduce, 1, 9, Ring, Protocol::LL, key()}));
  EXPECT_THAT(file.problems,
              ElementsAre(HasSubstr("line 5: the first size \"1,024\""), HasSubstr("cannot run"),
                          HasSubstr("above the last"), HasSubstr("hardware is missing")));
  EXPECT_THROW(parse_tuning_file("tutti-tuning 2\n"), Error);
  EXPECT_THROW(merge_tuning_file("my notes\n", {}, {}), Error);
}

TEST(TuningFile, SeededMergesChangeOnlyWhatWasMeasured) {
  std::mt19937 random(7);
  const Tuner tuner({Medium::CpuMemory, Layout::on_one_host(4), 0}, {});
  const std::string foreign =
      "tutti-tuning 1\nAllReduce  1 99 Ring auto cpu 8 1 Some CPU # keep\nbad\n";
  std::string text = foreign;
  std::vector<Algorithm> expected(101, Direct);
  for (int round = 0; round < 20; ++round) {
    const size_t from = 1 + random() % 99;
    const TuningRow span{
        AllReduce, from, from + random() % (100 - from), round % 2 == 0 ? Ring : Tree, {}, key()};
    const bool has_winner = round % 3 != 0;
    text = merge_tuning_file(text, {&span, 1}, {&span, has_winner ? 1U : 0U});
    for (size_t bytes = from; bytes <= span.to_bytes; ++bytes)
      expected[bytes] = has_winner ? span.algorithm : Direct;
    ASSERT_THAT(text, testing::StartsWith(foreign));
    const std::vector<TuningRow> rows = parse_tuning_file(text).rows;
    const ChoiceTable table = apply_rows(tuner, std::span(rows).subspan(1));
    for (size_t bytes = 1; bytes <= 100; ++bytes) {
      ASSERT_EQ(look_up(table[{AllReduce}], bytes).algorithm, expected[bytes]) << text << bytes;
    }
  }
}

TEST(TuningFile, YieldsToSettingsAndBuffers) {
  const Tuner tuner({Medium::CpuMemory, Layout::on_one_host(4), 100'000}, {});
  const TuningRow rows[] = {{AllReduce, 1, 1 << 20, OneShot, {}, key()},
                            {AllReduce, 1, 1 << 20, Ring, {}, key()}};
  const ChoiceTable table = apply_rows(tuner, rows);
  EXPECT_EQ(look_up(table[{AllReduce}], 100'000).algorithm, Ring);
  const SizeRanges& ranges = table[{AllReduce, true}];
  EXPECT_EQ(look_up(ranges, 100'000).algorithm, OneShot);
  EXPECT_EQ(look_up(ranges, 100'001).algorithm, Direct);
}

TEST(Tune, NotesOnlyClearGains) {
  const auto trial = [](cli::TuneVariant variant, const std::vector<std::vector<double>>& times) {
    cli::TuneTrial made{variant, {}};
    for (size_t i = 0; i < times.size(); ++i)
      made.times[{AllReduce, size_t{100} << (2 * i)}] = times[i];
    return made;
  };
  const auto verdicts =
      cli::judge_trials({trial({}, {{10, 12}, {10, 12}, {10, 12}, {10, 12}}),
                         trial({Ring, {}}, {{5, 11}, {8, 9}, {7, 7}, {9, 9}}),
                         trial({Tree, Protocol::LL}, {{10, 10}, {9, 9}, {8, 8}, {6, 6}})});
  EXPECT_THAT(cli::rows_of_verdicts(verdicts, key()),
              ElementsAre(TuningRow{AllReduce, 201, 3200, Ring, {}, key()},
                          TuningRow{AllReduce, 3201, 6400, Tree, Protocol::LL, key()}));
}

}  // namespace
}  // namespace tutti::tuning_file_test
