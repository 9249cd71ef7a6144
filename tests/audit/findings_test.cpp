#include <fmt/core.h>
#include <gmock/gmock.h>

#include "reports.h"

namespace tutti::cli {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StrEq;

void expect_identity(const Job& job, std::optional<int> ranks) {
  const std::string report = write_report(job);
  SCOPED_TRACE(report);
  AuditOptions options;
  options.tolerance = 1e-9;
  const auto runs = audit_text(report, options);
  ASSERT_EQ(runs.size(), 1);
  EXPECT_EQ(runs[0].identity.collective, job.collective);
  EXPECT_EQ(runs[0].identity.ranks, ranks);
  EXPECT_EQ(runs[0].rows, kJobRows);
  EXPECT_THAT(finding_kinds(runs), IsEmpty());
  const double busbw = job.algbw * true_factor(job.collective, job.ranks);
  EXPECT_NEAR(runs[0].analysis().plateau.value().busbw, busbw, 0.01 * busbw);
}

// The rows of a report, with only the size, the time and one bandwidth.
std::string with_one_bandwidth(const Job& job, size_t column) {
  return "# size time GB/s\n" + map_lines(write_report(job), [&](const std::string& line) {
           const auto fields = fields_of(line);
           return line[0] == '#' ? "" : fields[0] + " " + fields[5] + " " + fields[column];
         });
}

TEST(Inference, FindsEachCollectiveInEachLayoutWithAndWithoutAHeader) {
  for (const Layout layout :
       {Layout::Of2017, Layout::Of2019, Layout::Of2022, Layout::Of2025, Layout::PerIteration}) {
    for (const std::string collective : {"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                                         "reduce", "alltoall", "sendrecv"}) {
      for (const int ranks : {2, 12}) {
        expect_identity({collective, ranks, layout}, ranks);
        const bool shows_ranks = true_factor(collective, 3) != 1;
        expect_identity({collective, ranks, layout, false},
                        shows_ranks ? std::optional(ranks) : std::nullopt);
      }
    }
  }
  expect_identity({"hypercube", 8}, 8);
  expect_identity({"gather", 8, Layout::Of2025}, 8);
}

TEST(Inference, SaysWhatItInferred) {
  const RunAudit run = audit_text(write_report({.has_header = false}))[0];
  EXPECT_THAT(run.identity.inferred, ElementsAre(StrEq("collective"), StrEq("ranks")));
  EXPECT_THAT(run.notes, Contains("Inferred 8 ranks from busbw."));
  EXPECT_THAT(audit_text(write_report({.layout = Layout::Of2025}))[0].identity.inferred, IsEmpty());
}

TEST(Inference, DoesNotChooseAmongEqualCandidates) {
  const std::string unchecked_pair = write_report({.ranks = 2, .is_checked = false});
  const RunAudit pair = audit_text(unchecked_pair)[0];
  EXPECT_EQ(pair.identity.collective, std::nullopt);
  EXPECT_THAT(pair.identity.candidates, ElementsAre(Benchmark::AllReduce, Benchmark::SendRecv));
  EXPECT_THAT(pair.notes, Contains(HasSubstr("cannot be told apart")));
  EXPECT_EQ(audit_text("$ ./sendrecv_perf -g 2\n" + unchecked_pair)[0].identity.collective,
            "sendrecv");
  EXPECT_THAT(audit_text(write_report({"scatter"}))[0].identity.candidates,
              ElementsAre(Benchmark::Gather, Benchmark::Scatter));

  const RunAudit many = audit_text(write_report({.ranks = 4096, .has_header = false}))[0];
  EXPECT_EQ(many.identity.ranks, std::nullopt);
  EXPECT_THAT(many.findings, IsEmpty());
}

TEST(Inference, NamesAnUnlabelledColumnUnlessTheFactorIsOne) {
  AuditOptions options;
  options.collective = Benchmark::AllReduce;
  options.ranks = 8;
  for (const size_t column : {6, 7}) {
    const RunAudit run = audit_text(with_one_bandwidth({}, column), options)[0];
    EXPECT_STREQ(run.identity.unlabelled_column, column == 6 ? "algbw" : "busbw");
    EXPECT_NEAR(run.analysis().plateau.value().busbw, 175, 2);
    EXPECT_THAT(run.findings, IsEmpty());
  }
  options.ranks = 2;
  const RunAudit pair = audit_text(with_one_bandwidth({.ranks = 2}, 7), options)[0];
  EXPECT_EQ(pair.identity.unlabelled_column, nullptr);
  EXPECT_THAT(pair.notes, Contains(HasSubstr("cannot be told apart")));

  EXPECT_EQ(audit_text(with_one_bandwidth({}, 7))[0].identity.ranks, 8);
  EXPECT_FALSE(audit_text(with_one_bandwidth({}, 6))[0].analysis().is_busbw);
}

TEST(Inference, CountsTheRanksOfOneGroupAndSeesThroughACutList) {
  std::string other_group;
  for (int rank = 4; rank < 8; ++rank)
    other_group += fmt::format("#  Rank {} Group 1 Pid 9 on a device 0\n", rank);
  const std::string four = write_report({.ranks = 4}), title = "#        out-of-place";
  const std::string expected = digest_of(audit_text(four));
  EXPECT_EQ(digest_of(audit_text(replaced(four, title, other_group + title))), expected);
  EXPECT_EQ(digest_of(audit_text(replaced(four, "#  Rank  3 Group  0 Pid", "..."))), expected);
}

TEST(Inference, ExplainsOlderAndOtherConventions) {
  const auto notes_of = [](const std::string& report) {
    const RunAudit run = audit_text(report)[0];
    EXPECT_THAT(run.findings, IsEmpty()) << report;
    return run.notes;
  };
  EXPECT_THAT(notes_of("1048576 65536 float 100.0 7.86 7.86 0e+00 100.0 7.86 7.86 0e+00"),
              Contains(HasSubstr("before June 2020")));
  EXPECT_THAT(notes_of(write_report({"broadcast", 1})), Contains(HasSubstr("factor of 1")));
  EXPECT_THAT(notes_of("size count type redop root cputime algbw busbw #wrong\n1048576 262144 "
                       "float sum -1 4.10 10.49 15.73 0"),
              Contains(HasSubstr("CPU time")));
}

TEST(Findings, AChangedDigitIsCaughtBeyondTheTolerances) {
  for (const Job& job : {Job{}, Job{.has_header = false}, Job{"all_gather", 12, Layout::Of2019}}) {
    expect_changed_digits_caught(write_report(job), 100);
  }
}

TEST(Findings, EachFaultHasItsKind) {
  const std::string report = write_report({});
  const struct {
    const char *from, *to, *kind;
  } faults[] = {{"0.02       0", "0.02  1.04858e+06", "wrong_results"},
                {"0 OK", "2 FAILED", "failed_footer"},
                {"# Out of", "node0: Test CUDA failure common.cu:1 'oom'\n# Out of", "aborted"},
                {"Rank  7", "Rank  8", "rank_count"},
                {"20.00", "2O.00", "unreadable_row"},
                {"16384     float", "16385     float", "size"},
                {"bandwidth    : ", "bandwidth    : 1", "average"}};
  for (const auto& fault : faults) {
    EXPECT_THAT(finding_kinds(audit_text(replaced(report, fault.from, fault.to))),
                ElementsAre(fault.kind));
  }
  EXPECT_THAT(finding_kinds(audit_text(report.substr(0, report.find("# Out of") - 33))),
              ElementsAre("unreadable_row"));
  EXPECT_THAT(finding_kinds(audit_text(report.substr(0, report.find("         256")) + report)),
              ElementsAre("aborted"));
  EXPECT_THAT(finding_kinds(
                  audit_text(replaced(write_report({.layout = Layout::Of2019}), "2e-07", "2e-03"))),
              ElementsAre("wrong_results"));
}

TEST(Findings, ARunThatALauncherOrAShellSawDieIsAborted) {
  const std::string report = write_report({});
  const std::string cut = report.substr(0, report.find("     1048576"));
  const std::pair<std::string, bool> messages[] = {
      {"mpirun noticed that process rank 3 with PID 0 on node a exited on signal 9 (Killed).",
       true},
      {"slurmstepd: error: *** STEP 1.0 ON a CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***", true},
      {"=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES", true},
      {"mpirun detected that one or more processes exited with non-zero status", false},
      {"srun: error: a: task 3: Out Of Memory", false},
      {"job.sh: line 4: 311 Killed ./all_reduce_perf", false},
      {"Bus error (core dumped)", false}};
  for (const auto& [message, is_certain] : messages) {
    const auto runs = audit_text(cut + message);
    ASSERT_THAT(finding_kinds(runs), ElementsAre("aborted")) << message;
    EXPECT_THAT(runs[0].findings[0].message, HasSubstr(message.substr(4, 10)));
    const std::string finished = replaced(report, "# Out of", message + "\n# Out of");
    EXPECT_EQ(finding_kinds(audit_text(finished)).size(), is_certain) << message;
  }
}

TEST(Findings, TrimmedRowsExcuseTheFootersAverage) {
  const std::string report = write_report({});
  const RunAudit run = audit_text(replaced(report, lines_of(report)[11], "..."))[0];
  EXPECT_THAT(run.findings, IsEmpty());
  EXPECT_THAT(run.notes, Contains(HasSubstr("Rows may have been left out")));
}

TEST(Findings, OverridesWinAndAreHeldAgainstTheNumbers) {
  AuditOptions options;
  options.ranks = 4;
  auto runs = audit_text(write_report({}), options);
  EXPECT_EQ(runs[0].identity.ranks, 4);
  EXPECT_EQ(runs[0].findings.at(0).message, "--ranks gives 4 ranks, but busbw fits 8, not 4");
  options.ranks.reset();
  options.collective = Benchmark::Broadcast;
  runs = audit_text(write_report({.layout = Layout::Of2025}), options);
  EXPECT_EQ(runs[0].identity.collective, "broadcast");
  EXPECT_THAT(finding_kinds(runs), Contains("bandwidth"));
}

TEST(Findings, TheLinkRateJudgesThePlateau) {
  for (const auto& [rate, findings] : {std::pair{200.0, 0}, {300.0, 0}, {400.0, 1}, {150.0, 1}}) {
    AuditOptions options;
    options.link_rate = rate;
    const RunAudit run = audit_text(write_report({}), options)[0];
    EXPECT_NEAR(run.link_share.value(), 175 / rate, 0.01);
    EXPECT_EQ(run.findings.size(), findings) << rate;
  }
}

}  // namespace
}  // namespace tutti::cli
