#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "fuzz/exercise.h"
#include "reports.h"

namespace tutti::cli {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// 1 MiB in 100 us is 10.48576 GB/s, and 15.72864 on the bus of a 4-rank all_reduce.
constexpr const char* kOneRowDigest =
    "all_reduce on 4: 1 rows, 1 checked, 0 wrong, peak 15.72864, plateau 0.00, knee 0\n";
constexpr const char* kHalfJson =
    R"({"time": 100.0, "alg_bw": 10.48576, "bus_bw": 15.72864, "nwrong": 0})";

std::string result_json() {
  return fmt::format(
      R"({{"size": 1048576, "count": 262144, "type": "float", "redop": "sum", "root": "    -1",
 "out_of_place": {0}, "in_place": {0}}})",
      kHalfJson);
}

std::string bench_json() {
  return R"({"version": 1, "runs": [{"collective": "all_reduce", "ranks": 4,
 "library": "a \"}\" b", "results": [)" +
         result_json() + "]}]}";
}

std::string nccl_tests_json() {
  return R"({"version": 2, "args": ["./build/all_reduce_perf", "-g", "2"], "nccl_version": 22902,
 "config": {"nthreads": 1, "ngpus": 2, "devices": [{"rank": 0, "group": 0}, {"rank": 2, "group": 0}]},
 "results": [)" +
         result_json() + R"(], "out_of_bounds": {"count": 0, "okay": "true"}})";
}

std::string refusal_of(const std::string& text) {
  try {
    audit_text(text);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Formats, DisguisesChangeNothing) {
  const std::string report =
      write_report({"all_gather", 12, Layout::Of2019}) + write_report({"reduce", 4}) +
      replaced(write_report({"sendrecv", 2, Layout::Of2025}), "0 OK", "3 FAILED") +
      write_report({.has_header = false});
  const std::string expected = digest_of(audit_text(report));
  ASSERT_EQ(lines_of(expected).size(), 5) << expected;
  for (const Disguise& disguise : disguises()) {
    EXPECT_EQ(digest_of(audit_text(disguise.apply(report))), expected) << disguise.name;
  }
}

TEST(Formats, RowsSurviveWhatBreaksThemUp) {
  const std::string report = write_report({});
  const std::string expected = digest_of(audit_text(report));
  // The host's name starts with a digit, and touches the number before it.
  for (const char* intruder :
       {"7f3a0:100:131 [0] NCCL INFO 64 Bytes -> Algo 0 time 4.5\n",
        "[1,0]<stdout>:", "[1,0]<\x1b[31mstdout\x1b[m>:", "Tue Jan 11 06:39:41 2022[1,0]<stdout>:",
        "[2026-01-05 10:11:12] 7f3a0:1:1 [0] NCCL WARN x\n", "\n"}) {
    for (const size_t column : {52, 85}) {
      const std::string broken = map_lines(report, [&](std::string line) {
        return line[0] == '#' ? line : line.insert(column, intruder);
      });
      EXPECT_EQ(digest_of(audit_text(broken)), expected) << broken;
    }
  }
}

TEST(Formats, SpreadsheetsKeepTheirNumbers) {
  const std::string german = map_lines(write_report({}), [](std::string line) {
    std::replace(line.begin(), line.end(), '.', ',');
    std::string cells;
    for (const std::string& field : fields_of(line)) cells += field + ";";
    return cells;
  });
  EXPECT_EQ(digest_of(audit_text(german)), digest_of(audit_text(write_report({}))));
  EXPECT_EQ(
      digest_of(audit_text(
          R"("1,048,576","262,144",float,sum,-1,100,10.48576,15.72864,0,100,10.48576,15.72864,0)")),
      kOneRowDigest);
}

TEST(Formats, TablesWithOtherColumnsAndUnits) {
  for (const char* table :
       {"| Message size | Host | Time (ms) | Alg BW (GB/s) | Bus BW (GB/s) | #wrong "
        "|\n|---|---|\n| 1 MiB | a | 0.1000 | 10.48576 | 15.72864 | 0 |",
        "bytes,time_us,algbw,busbw,wrong\n1048576,100.0,10.48576,15.72864,0",
        "size latency busbw errors\n1M 0.1000ms 15.72864 0", "1048576 100.0 10.48576 15.72864 0"}) {
    EXPECT_EQ(digest_of(audit_text(table)), kOneRowDigest) << table;
  }
}

TEST(Formats, JsonOfTuttiNcclTestsAndRcclTests) {
  const std::string record =
      R"({"numCycle": 0, "name": "AllReduce", "nodes": 1, "ranks": 2, "ranksPerNode": 2,
 "gpusPerRank": 2, "size": 1048576, "type": "float", "redop": "sum", "inPlace": 0,
 "time": 100.0, "algBw": 10.48576, "busBw": 15.72864, "wrong": "0"})";
  const std::string records =
      "[" + record + ",\n" + replaced(record, "\"inPlace\": 0", "\"inPlace\": 1") + "]";
  for (const std::string& json : {bench_json(), nccl_tests_json(), records}) {
    EXPECT_EQ(digest_of(audit_text(json)), kOneRowDigest) << json;
    EXPECT_EQ(digest_of(audit_text("f() {\n```json\n" + json + "\n```")), kOneRowDigest) << json;
    EXPECT_EQ(
        digest_of(audit_text(map_lines(json, [](auto& line) { return "10:11:12 pod-1 " + line; }))),
        kOneRowDigest)
        << json;
    EXPECT_THAT(finding_kinds(audit_text(replaced(json, "10.48576", "11.48576"))),
                ElementsAre("bandwidth"));
  }
  const std::string with_cpu_time = replaced(bench_json(), "\"time\"", "\"cpu_time\": 3, \"time\"");
  EXPECT_THAT(audit_text(with_cpu_time)[0].notes, IsEmpty());
  EXPECT_THAT(finding_kinds(audit_text(replaced(nccl_tests_json(), "\"true\"", "\"false\""))),
              ElementsAre("failed_footer"));
  EXPECT_EQ(audit_text(replaced(bench_json(), "\"nwrong\": 0", "\"nwrong\": 5"))[0].wrong_rows, 1);
  EXPECT_EQ(digest_of(audit_text(
                replaced(bench_json(), "\"runs\"", std::string(200'000, ' ') + "\"runs\""))),
            kOneRowDigest);
}

TEST(Formats, CsvOfRcclTests) {
  for (const auto& [ranks, names] : {std::pair("4", "gpus"),
                                     {"1,2,2,2", "ranks, rankspernode, gpusperrank"},
                                     {"1,2,2,2", "nodes, ranks, rankspernode, gpusperrank"}}) {
    const std::string csv = fmt::format(
        "numCycle, collective, {1}, size, type, redop, inplace, time, algbw, busbw, #wrong\n"
        "0,\"AllReduce\",{0},1048576,\"float\",\"sum\",0,100.000000,10.485760,15.728640,\"0\"\n"
        "0,\"AllReduce\",{0},1048576,\"float\",\"sum\",1,100.000000,10.485760,15.728640,\"0\"\n",
        ranks, names);
    EXPECT_EQ(digest_of(audit_text(csv)), kOneRowDigest) << csv;
  }
}

constexpr const char* kRcclRecord =
    R"({"name": "AllReduce", "ranks": 4, "size": 1048576, "type": "float", "inPlace": 0,
 "time": 100.0, "algBw": 10.48576, "busBw": 15.72864, MORE})";

TEST(Formats, ACountOfErrorsIsSeenUnderAnyKey) {
  const std::pair<const char*, std::vector<std::string>> cases[] = {
      {R"("#wrong": "12")", {"wrong_results"}},
      {R"("N_Wrong": 1)", {"wrong_results"}},
      {R"("#wrong": "N/A")", {}},
      {R"("wrong": "many")", {"possible_errors"}},
      {R"("wrong": 0, "mismatches": 3)", {"possible_errors"}},
      {R"("check": {"errors": [0, 2]})", {"possible_errors"}},
      {R"("status": "FAILED")", {"possible_errors"}},
      {R"("correct": false)", {"possible_errors"}},
      {R"("is_valid": 0)", {"possible_errors"}},
      {R"("errTotal": 2)", {"possible_errors"}},
      {R"("errno": 5)", {"possible_errors"}},
      {R"("faults": 1)", {"possible_errors"}},
      {R"("nan_count": 1)", {"possible_errors"}},
      {R"("default": 1, "nanos": 5, "tokens": 0, "passed": 1)", {}},
      {R"("errors": 0, "stdErr": 0.3, "cpusPerRank": 8)", {}}};
  for (const auto& [members, kinds] : cases) {
    for (const std::string& json : {replaced(kRcclRecord, "MORE", members),
                                    replaced(nccl_tests_json(), "\"nwrong\": 0", members),
                                    replaced(bench_json(), "\"nwrong\": 0", members)}) {
      EXPECT_EQ(finding_kinds(audit_text(json)), kinds) << json;
    }
  }
  EXPECT_THAT(audit_text(replaced(kRcclRecord, "MORE", R"("wrong": 0, "delta": 7)"))[0].notes,
              ElementsAre(HasSubstr("not used: delta")));
  const std::string misspelt =
      R"("average_bus_bandwidith": {"bandwidith": 15.7, "okay": "false"}, )";
  EXPECT_THAT(finding_kinds(audit_text(nccl_tests_json().insert(1, misspelt))),
              ElementsAre("failed_footer"));
}

TEST(Formats, ASummaryBesideTheRowsIsScreenedToo) {
  const std::string record = replaced(kRcclRecord, "MORE", R"("wrong": 0)");
  const std::string failed = R"({"errors": 3, "status": "FAILED"})";
  for (const std::string& report : {record, nccl_tests_json(), bench_json(), write_report({})}) {
    for (const std::string& summary : {failed, std::string(R"({"bus_bw": 9, "errors": 3})")}) {
      EXPECT_THAT(finding_kinds(audit_text(fmt::format("{}\n{}", report, summary))),
                  ElementsAre("possible_errors"))
          << report;
    }
    EXPECT_EQ(digest_of(audit_text(report + R"({"errors": 0} {"a": tt})")),
              digest_of(audit_text(report)));
  }
  EXPECT_THAT(finding_kinds(audit_text(failed + '\n' + record)), ElementsAre("possible_errors"));
  EXPECT_THAT(finding_kinds(audit_text(failed + '\n' + write_report({}))), IsEmpty());
  EXPECT_THAT(refusal_of(failed), HasSubstr("no rows"));
}

TEST(Formats, CsvOfRcclTestsGoesByItsHeader) {
  const std::string csv =
      "collective,extra,size,gpus,type,inplace,time,busbw,#wrong,failures\n"
      "AllReduce,x,1048576,4,float,0,100.0,15.72864,0,0\n";
  EXPECT_EQ(digest_of(audit_text(csv)), kOneRowDigest);
  EXPECT_THAT(finding_kinds(audit_text(replaced(csv, "0,0\n", "5,0\n"))),
              ElementsAre("wrong_results"));
  EXPECT_THAT(finding_kinds(audit_text(replaced(csv, "0,0\n", "0,5\n"))),
              ElementsAre("possible_errors"));
  EXPECT_THAT(finding_kinds(audit_text(csv + "AllReduce,x,2097152,4,float,0,200.0,15.7")),
              ElementsAre("unreadable_row"));
}

// Puts a column into the header and each row of a report, after so many of the others.
std::string with_column(const std::string& report, size_t after, const std::string& name,
                        const std::string& value) {
  return map_lines(report, [&](const std::string& line) {
    const bool is_header = line.find("algbw") != line.npos;
    if (line[0] == '#' && !is_header) return line;
    std::vector<std::string> fields = fields_of(line);
    fields.insert(fields.begin() + ptrdiff_t(after + is_header), is_header ? name : value);
    std::string changed;
    for (const std::string& field : fields) changed += field + "  ";
    return changed;
  });
}

TEST(Formats, UnknownColumnsLoseNoRowWhereverTheyStand) {
  const std::pair<const char*, const char*> columns[] = {
      {"algo", "RING"}, {"proto", "N/A"}, {"nchannels", "16"}, {"min_time", "9.5"},
      {"errors", "0"},  {"iters", "20"},  {"host", "node7"},   {"peak_bw(GB/s)", "12.5"}};
  const std::string report = replaced(write_report({}), "0.02       0", "0.02       7");
  const std::string expected = digest_of(audit_text(report));
  const std::vector<Disguise> all = disguises();
  std::mt19937 random(9);
  for (int trial = 0; trial < 150; ++trial) {
    std::string text = report;
    for (size_t added = 0, count = 1 + random() % 8; added < count; ++added) {
      const auto& [name, value] = columns[random() % std::size(columns)];
      text = with_column(text, random() % (14 + added), name, value);
    }
    const Disguise& disguise = all[random() % all.size()];
    ASSERT_EQ(digest_of(audit_text(disguise.apply(text))), expected) << disguise.name << '\n'
                                                                     << text;
  }
  for (size_t after = 0; after <= 13; ++after) {
    EXPECT_THAT(finding_kinds(audit_text(with_column(write_report({}), after, "errors", "3"))),
                ElementsAre("possible_errors"))
        << after;
  }
}

// Ends the header in the name, the fourth row in the odd value, and the others in the usual one.
std::string with_odd_row(const std::string& report, const char* name, const char* usual,
                         const char* odd) {
  int row = 0;
  return map_lines(report, [&](const std::string& line) {
    if (line.find("algbw") != line.npos) return line + "  " + name;
    return line[0] == '#' ? line : line + "  " + (++row == 4 ? odd : usual);
  });
}

TEST(Formats, AValueThatStandsOutIsSeenUnderAnyHeadingOrNone) {
  const struct {
    const char *name, *usual, *odd;
    bool is_finding;
  } cases[] = {{"sdc", "0", "3", true},       {"", "0", "3", true},
               {"", "", "FAILED", true},      {"", "ok", "NOK", true},
               {"result", "ok", "NOK", true}, {"passed", "1", "0", true},
               {"", "0", "0", false},         {"iters", "20", "0", false},
               {"skew", "0", "0.5", false},   {"result", "ok", "N/A", false}};
  const std::string plain = write_report({});
  for (const auto& [name, usual, odd, is_finding] : cases) {
    for (const std::string& report : {plain, with_odd_row(plain, "algo", "RING", "TREE")}) {
      for (const Disguise& disguise : disguises()) {
        const std::string text = disguise.apply(with_odd_row(report, name, usual, odd));
        const auto runs = audit_text(text);
        ASSERT_EQ(finding_kinds(runs), std::vector<std::string>(is_finding, "possible_errors"))
            << text;
        ASSERT_THAT(runs[0].notes, testing::Contains(HasSubstr("not used"))) << text;
      }
    }
  }
}

TEST(Formats, CellsMayComeInAnyOrderAndNoneIsLostInSilence) {
  const std::string table =
      "busbw,wrong,iters,time (us),algbw,size\n15.72864,0,20,100.0,10.48576,1048576\n";
  EXPECT_EQ(digest_of(audit_text(table)), kOneRowDigest);
  const std::pair<const char*, std::vector<std::string>> rows[] = {
      {"15.72864,,20,100.0,10.48576,1048576", {}},
      {"15.72864,4,,100.0,10.48576,1048576", {"wrong_results"}},
      {"15.72864,FAILED,20,100.0,10.48576,1048576", {"possible_errors"}},
      {"15.72864,4,20,#VALUE!,10.48576,1048576", {"unreadable_row"}}};
  for (const auto& [row, kinds] : rows)
    EXPECT_EQ(finding_kinds(audit_text(table + row)), kinds) << row;
}

TEST(Formats, ANewTypeOrALongAlgorithmNameLosesNoRow) {
  const std::string header =
      "# size count type redop root time algbw busbw #wrong algo proto nchannels\n";
  for (const char* row : {"1048576 262144 float sum -1 100.0 10.49 15.73 3COLLNET_DIRECT LL 2",
                          "1048576 262144 float sum -1 100.0 10.49 15.73 3 N/A N/A N/A",
                          "1048576 2097152 fp4 sum -1 100.0 10.49 15.73 3 RING LL 2"}) {
    EXPECT_THAT(finding_kinds(audit_text(header + row)), ElementsAre("wrong_results")) << row;
  }
}

TEST(Formats, UnusableInputNamesItsCause) {
  EXPECT_THAT(refusal_of(" \n"), HasSubstr("empty"));
  EXPECT_THAT(refusal_of("The size and time of 2 int values\n1 2 3\n{\"a\": 1}"),
              HasSubstr("no rows"));
  EXPECT_THAT(refusal_of("\x1f\x8b\x08"), HasSubstr("compressed"));
  EXPECT_THAT(refusal_of(write_report({}) + std::string("1\0000\0002\0004\0 \0 \0", 12)),
              HasSubstr("UTF-16 without a byte-order mark"));
  EXPECT_THAT(refusal_of("size busbw\n1024 0.5"), HasSubstr("no time column"));
  EXPECT_THAT(refusal_of(nccl_tests_json().substr(0, 300)), HasSubstr("cut off"));
  EXPECT_THAT(refusal_of(replaced(bench_json(), "\"version\": 1", "\"version\": 2")),
              HasSubstr("version 2"));
}

TEST(Formats, ARunLongerThanWhatIsHeldBackIsCheckedToItsEnd) {
  const std::string row = "1048576 262144 float sum -1 100.0 10.49 15.73 0\n";
  std::string report;
  for (int i = 0; i < 20'010; ++i) report += row;
  const auto runs = audit_text(report + replaced(row, "15.73", "16.73"));
  EXPECT_EQ(runs.at(0).rows, 20'011);
  EXPECT_EQ(runs[0].findings.at(0).line, 20'011);
}

TEST(Formats, ManyRunsKeepTheirConclusionsAndDropTheirCurves) {
  const RunAudit run = audit_text(write_report({}))[0];
  AuditedReport report{"log"};
  for (int i = 0; i < 1100; ++i) report.add(run);
  EXPECT_EQ(report.runs_with_curves().size(), 1000);
  EXPECT_EQ(report.runs.back().analysis().points.size(), 3);
  EXPECT_EQ(describe_sweep(report.runs.back().analysis()), describe_sweep(run.analysis()));
  EXPECT_THAT(run.findings, IsEmpty());
}

TEST(Formats, SeededMutationsAreAuditedOrRefused) {
  const std::vector<std::string> seeds{
      write_report({.ranks = 2}), write_report({"alltoall", 3, Layout::Of2019, false}),
      bench_json(), nccl_tests_json(),
      "size time bw\n1K 10.0 0.10\n1M 100.0 10.49\n1G 100000 10.74\n"};
  const std::vector<std::string> splinters{
      "\n",       " ",   "0",     "-",        "e+99",
      "nan",      "inf", "N/A",   "{",        "\"",
      "|",        ",",   "\x1b[", "<script>", "99999999999999999999",
      "Library: "};
  std::mt19937 random(7);
  for (size_t trial = 0; trial < 300; ++trial) {
    std::string text = seeds[trial % seeds.size()];
    for (int edits = 1 + int(random() % 6); edits > 0; --edits) {
      const size_t at = random() % (text.size() + 1), length = random() % 12;
      text.replace(at, length,
                   random() % 3 == 0 ? text.substr(random() % (text.size() + 1), 80)
                                     : splinters[random() % splinters.size()]);
    }
    ASSERT_TRUE(audits_soundly(text)) << text;
  }
}

}  // namespace
}  // namespace tutti::cli
