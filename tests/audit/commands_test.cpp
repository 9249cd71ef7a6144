// `tutti audit` and `tutti busbw` as a user runs them.
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "common/command.h"
#include "common/json.h"
#include "reports.h"

namespace tutti::cli {

std::unique_ptr<Command> make_audit_command();
std::unique_ptr<Command> make_busbw_command();

namespace {

using testing::HasSubstr;
using testing::Not;

struct Outcome {
  int status;
  std::string out, err;
};

Outcome run_tutti(const std::string& line) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const int status =
      dispatch({{"audit", make_audit_command}, {"busbw", make_busbw_command}}, fields_of(line));
  return {status, testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
}

struct ScratchFile {
  std::string path = testing::TempDir() + "tutti-audit-XXXXXX";

  explicit ScratchFile(const std::string& text) {
    close(mkstemp(path.data()));
    std::ofstream(path) << text;
  }
  ~ScratchFile() { unlink(path.c_str()); }

  std::string text() const { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }
};

struct ScratchFolder {
  std::string path = testing::TempDir() + "tutti-audit-XXXXXX";

  ScratchFolder() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  void add(const std::string& name, const std::string& text) const {
    std::ofstream(path + '/' + name) << text;
  }
};

TEST(Busbw, GoesForwardsAndBackwards) {
  const std::string call = "busbw --json --collective all_reduce --ranks 8 --bytes 1G ";
  for (const char* given : {"--time 5ms", "--algbw 214.7483648", "--busbw 3006.4771072Gb/s"}) {
    const Json json = Json::parse(run_tutti(call + given).out);
    EXPECT_NEAR(json["time_us"].number().value(), 5000, 1e-6) << given;
    EXPECT_NEAR(json["algbw"].number().value(), 214.7483648, 1e-6) << given;
    EXPECT_NEAR(json["busbw"].number().value(), 375.8096384, 1e-6) << given;
    EXPECT_EQ(json["factor"].number(), 1.75);
  }
  const std::string text = run_tutti(replaced(call, "--json", "") + "--time 5ms").out;
  for (const char* part : {"375.81 GB/s", "2(N-1)/N", "Each rank", "restates your measurement"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
}

TEST(Busbw, HasEachCollectivesFactorAndZeroAtOneRank) {
  for (const std::string name :
       {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "alltoall", "gather",
        "scatter", "sendrecv", "hypercube"}) {
    const std::string call =
        "busbw --json --bytes 1M --time 1us --collective " + name + " --ranks ";
    EXPECT_EQ(Json::parse(run_tutti(call + "4").out)["factor"].number(), true_factor(name, 4))
        << name;
    EXPECT_EQ(Json::parse(run_tutti(call + "1").out)["busbw"].number(), 0) << name;
  }
}

TEST(Commands, UnusableInputGetsOneLineAndStatusTwo) {
  const ScratchFile report(write_report({})), prose("hello");
  const ScratchFolder empty;
  const std::string busbw = "busbw --collective reduce --ranks ";
  const std::pair<std::string, const char*> cases[] = {
      {busbw + "8 --bytes 1G", "exactly one"},
      {busbw + "8 --bytes 1G --time 0", "above 0"},
      {busbw + "8 --time 1ms", "needs --bytes"},
      {busbw + "0 --algbw 1", "--ranks"},
      {busbw + "1 --busbw 1", "factor 0"},
      {"audit " + prose.path, "no rows"},
      {"audit " + prose.path + ".absent", "No such file"},
      {"audit " + empty.path, "no report"},
      {"audit - -", "standard input"},
      {"audit " + report.path + " --link-rate 0", "--link-rate"},
      {"audit " + report.path + " --html " + report.path, "overwrite"}};
  for (const auto& [line, cause] : cases) {
    const Outcome outcome = run_tutti(line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_EQ(outcome.out, "") << line;
    EXPECT_THAT(lines_of(outcome.err), testing::ElementsAre(HasSubstr(cause))) << line;
  }
}

TEST(Audit, APageReplacesOnlyAPage) {
  const ScratchFile before(write_report({})), after(write_report({})), page("");
  const Outcome outcome = run_tutti("audit --html " + before.path + " " + after.path);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("will not overwrite " + before.path));
  EXPECT_EQ(before.text(), write_report({}));
  for (const std::string& path : {page.path, page.path, std::string("/dev/null")})
    EXPECT_EQ(run_tutti("audit --html " + path + " " + after.path).status, 0);
}

TEST(Audit, LeadsWithWrongResultsAndEndsWithItsBlindSpots) {
  const ScratchFile report(replaced(write_report({}), "16384     float", "16385     float") +
                           replaced(write_report({}), "0.02       0", "0.02       7"));
  const Outcome outcome = run_tutti("audit " + report.path);
  EXPECT_EQ(outcome.status, 1);
  const auto lines = lines_of(outcome.out);
  EXPECT_EQ(lines.at(0), "2 findings in 2 runs.");
  EXPECT_THAT(lines.at(1), HasSubstr("wrong results in 1 of 14 rows"));
  EXPECT_EQ(lines.at(lines.size() - 5), "What an audit cannot tell");
}

TEST(Audit, JsonHasNumbersAndNulls) {
  const ScratchFile report(
      write_report({}) +
      write_report({.collective = "broadcast", .has_header = false, .alpha_us = 1e6}));
  const Outcome outcome = run_tutti("audit --json " + report.path);
  EXPECT_EQ(outcome.status, 0);
  const Json::Array runs = Json::parse(outcome.out)["runs"].items();
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0]["collective"].text(), "all_reduce");
  EXPECT_EQ(runs[0]["ranks"].number(), 8);
  EXPECT_EQ(runs[0]["rows"].number(), kJobRows);
  EXPECT_EQ(runs[0]["wrong_rows"].number(), 0);
  EXPECT_NEAR(runs[0]["plateau_busbw"].number().value(), 175, 1);
  EXPECT_EQ(runs[0]["knee_bytes"].number(), 64 << 20);
  for (const char* key : {"ranks", "plateau_busbw", "knee_bytes"}) {
    EXPECT_THAT(runs[1].dump(), HasSubstr('"' + std::string(key) + "\": null"));
  }
}

TEST(Audit, ComparesRunsOfTheSameCollective) {
  const ScratchFile first(write_report({"all_gather"}) + write_report({}));
  const ScratchFile second(write_report({.alpha_us = 10, .algbw = 200}) + write_report({"reduce"}));
  const std::string call = "audit " + first.path + " " + second.path;
  const Json::Array comparisons =
      Json::parse(run_tutti(call + " --json").out)["comparisons"].items();
  ASSERT_EQ(comparisons.size(), 1);
  EXPECT_EQ(comparisons[0]["first"].number(), 1);
  EXPECT_EQ(comparisons[0]["second"].number(), 2);
  EXPECT_NEAR(comparisons[0]["speedup"].number().value(), 2, 0.01);
  EXPECT_NEAR(comparisons[0]["plateau_ratio"].number().value(), 2, 0.01);
  EXPECT_THAT(run_tutti(call).out, HasSubstr("The second is 2.00x faster over 14 shared sizes"));
}

std::string report_on(const std::vector<int>& hosts, double algbw) {
  return map_lines(
      write_report({.ranks = 8 * int(hosts.size()), .algbw = algbw}), [&](std::string line) {
        const size_t at = line.find("7f3a");
        if (at == line.npos) return line;
        return line.replace(at, 5, "node" + std::to_string(hosts.at(size_t(line[at + 4] - '0'))));
      });
}

std::string slow_hosts_in(const Outcome& outcome) {
  const Json json = Json::parse(outcome.out);
  std::string names;
  for (const Json& host : json["host_comparisons"].items().at(0)["slow_hosts"].items())
    names += *host.text();
  return names;
}

TEST(Audit, FindsTheSlowHostAmongSeededClusters) {
  std::mt19937 random(3);
  std::uniform_real_distribution noise(0.97, 1.03);
  for (int round = 0; round < 24; ++round) {
    const int hosts = 4 + int(random() % 3);
    const int slow = round % 4 == 3 ? -1 : int(random() % unsigned(hosts));
    const ScratchFolder folder;
    const auto add = [&](const std::vector<int>& members) {
      const bool has_slow = std::count(members.begin(), members.end(), slow) > 0;
      folder.add(std::to_string(random()),
                 report_on(members, (has_slow ? 75 : 100) * noise(random)));
    };
    // Each host alone, with the next one, or with every other.
    for (int a = 0; a < hosts; ++a) {
      if (round % 3 == 0) add({a});
      if (round % 3 == 1) add({a, (a + 1) % hosts});
      for (int b = 0; b < a && round % 3 == 2; ++b) add({a, b});
    }
    const Outcome outcome = run_tutti("audit --json " + folder.path);
    EXPECT_EQ(slow_hosts_in(outcome), slow < 0 ? "" : "node" + std::to_string(slow)) << round;
    EXPECT_EQ(outcome.status, slow < 0 ? 0 : 1) << round;
  }
}

TEST(Audit, BlamesNoMoreThanTheRunsShow) {
  const std::string others = report_on({2, 3}, 100) + report_on({4, 5}, 100);
  const ScratchFile pair(report_on({0, 1}, 50) + others), link(report_on({3, 4}, 50) + others);
  EXPECT_THAT(run_tutti("audit " + pair.path).out,
              HasSubstr("at least one of node0, node1 is slow"));
  EXPECT_EQ(run_tutti("audit --host-tolerance 60% " + pair.path).status, 0);
  EXPECT_THAT(run_tutti("audit " + link.path).out, HasSubstr("healthy in another"));
}

TEST(Audit, ThreeRunsSuffice) {
  const ScratchFile pairs(report_on({0, 1}, 100) + report_on({0, 2}, 53) + report_on({1, 2}, 53)),
      one_fast(report_on({0}, 100) + report_on({1}, 100) + report_on({2}, 120));
  EXPECT_EQ(slow_hosts_in(run_tutti("audit --json " + pairs.path)), "node2");
  EXPECT_EQ(slow_hosts_in(run_tutti("audit --json " + one_fast.path)), "");
}

TEST(Audit, SaysWhichRunsItDidNotCompareAndWhy) {
  const std::string three = report_on({0}, 100) + report_on({1}, 100) + report_on({2}, 100);
  const std::string report = write_report({});
  std::string many;
  for (int i = 0; i < 334; ++i) many += three;
  const std::pair<std::string, const char*> cases[] = {
      {three + write_report({.ranks = 7}), "differs in its number of ranks from the 3 runs"},
      {three + report_on({3, 4}, 100), "its number of hosts"},
      {three + report.substr(0, report.find("         256")), "no row has a right result"},
      {many, "The last 2 runs of"}};
  for (const auto& [text, reason] : cases) {
    const ScratchFile file(text);
    EXPECT_THAT(run_tutti("audit " + file.path).out,
                testing::AllOf(HasSubstr(reason), Not(HasSubstr("No run is slow"))));
  }
  const ScratchFolder folder;
  for (const char* name : {"a", "b", "c"}) folder.add(name, report);
  EXPECT_THAT(Json::parse(run_tutti("audit --json " + folder.path).out)["uncompared_runs"].dump(),
              HasSubstr("a host name of its own"));
  const ScratchFile rerun(three + report_on({2}, 50));
  EXPECT_THAT(
      run_tutti("audit " + rerun.path).out,
      testing::AllOf(HasSubstr("that host is healthy in another"), Not(HasSubstr("Left out"))));
}

TEST(Audit, OneBadFileInAFolderHidesNeitherItselfNorTheOthers) {
  const ScratchFolder folder;
  for (int host = 0; host < 3; ++host) folder.add(std::to_string(host), report_on({host}, 100));
  folder.add("notes.txt", "hello");
  const std::string call = "audit " + folder.path + " --html " + folder.path + "/page.html";
  EXPECT_THAT(run_tutti(call).out, HasSubstr("notes.txt: skipped"));
  EXPECT_EQ(run_tutti(call).status, 0);
  folder.add("3.gz", "\x1f\x8b\x08");
  const Outcome outcome = run_tutti(call);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, testing::StartsWith("1 finding in 3 runs."));
  EXPECT_THAT(outcome.out, HasSubstr("3.gz: cannot be audited: it is compressed"));
}

TEST(Audit, ThePageStandsAloneAndKeepsReportTextAsText) {
  const ScratchFile page(""),
      report("# Library: <img src=x onerror='a'>&\n" + write_report({}) + "# Library: other\n" +
             write_report({.algbw = 50}) + "Test failure </li><script>alert(1)</script>\n");
  EXPECT_EQ(run_tutti("audit " + report.path + " --html " + page.path).status, 1);
  const std::string html = page.text();
  for (const char* part :
       {"&#60;img src=x onerror=&#39;a&#39;&#62;&#38;", "&#60;script&#62;", "Libraries: all_reduce",
        "plateau 174.", "knee 64 MiB", "Latency", "prefers-color-scheme: dark"}) {
    EXPECT_THAT(html, HasSubstr(part));
  }
  for (const char* part : {"<script", "<img", "href", "http:", "https:", "url(", "nan"}) {
    EXPECT_THAT(html, Not(HasSubstr(part)));
  }
}

}  // namespace
}  // namespace tutti::cli
