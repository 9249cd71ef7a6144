#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>

#include "common/json.h"
#include "model/model_command.h"

namespace tutti::cli::model_test {
namespace {

using testing::HasSubstr;

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

struct Outcome {
  int status;
  std::string out;
  std::string errors;
};

Outcome run_model(const std::string& arguments) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const int status = dispatch({{"model", make_model_command}}, words_of("model " + arguments));
  return {status, testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
}

TEST(ModelCommand, SaysFirstThatItPredicts) {
  const Outcome outcome = run_model("--hosts 4");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, testing::StartsWith("PREDICTION"));
  for (const char* word : {"ring", "tree", "hierarchical", "32 ranks", "1 GiB"}) {
    EXPECT_THAT(outcome.out, HasSubstr(word));
  }
}

TEST(ModelCommand, JsonMatchesTheRingFormula) {
  const Json json = Json::parse(
      run_model("--ranks 16 --ranks-per-host 1 --collective all_gather --bytes 16GB --json "
                "--network-bandwidth 80Gb/s --network-latency 1ms --network-gap 0")
          .out);
  EXPECT_EQ(json["prediction"].boolean(), true);
  EXPECT_EQ(json["hosts"].number(), 16);
  const Json& row = json["rows"].items().at(0);
  // Channels hide most of the latency, but not all.
  EXPECT_NEAR(row["seconds"]["ring"].number().value_or(0), 1.05 * 15 * 1e9 / 1e10, 0.075);
  EXPECT_TRUE(row["seconds"]["tree"].is_null());
  EXPECT_NEAR(row["busbw"].number().value_or(0), 9.5, 0.5);
}

TEST(ModelCommand, ShowsWhatFloatSumsUseAndWhatTheirOrderCosts) {
  const Json json = Json::parse(run_model("--hosts 100 --bytes 1K,16K,1G --json").out);
  for (const Json& row : json["rows"].items()) {
    const auto seconds_of = [&](const char* role) {
      return row["seconds"][row[role].text().value_or("")].number().value_or(0);
    };
    EXPECT_THAT(std::string(row["default"].text().value_or("")), testing::StartsWith("nested"));
    EXPECT_NEAR(row["cost_of_order"].number().value_or(-1),
                seconds_of("default") / seconds_of("fastest") - 1, 1e-4);
  }
}

TEST(ModelCommand, RefusesBadInputInOneLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "--hosts or --ranks"},
      {"--hosts 0", "--hosts"},
      {"--hosts 4 --ranks 3", "3 ranks"},
      {"--hosts 2 --ranks-per-host 8 --ranks 17", "17 ranks"},
      {"--hosts 1000000 --ranks-per-host 1000", "at most"},
      {"--hosts 2 --network-bandwidth 0", "--network-bandwidth"},
      {"--hosts 2 --collective hypercube", "hypercube"},
      {"--hosts 2 --medium wifi", "--medium"},
      {"--hosts 2 --bytes 1M,1Q", "--bytes"},
  };
  for (const auto& [arguments, expected] : cases) {
    const Outcome outcome = run_model(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.errors, HasSubstr(expected));
    EXPECT_EQ(std::count(outcome.errors.begin(), outcome.errors.end(), '\n'), 1) << arguments;
  }
}

struct MeasuredRow {
  std::string bytes;
  double seconds;
};

// The out-of-place rows of one run. A size that falls starts the next run.
std::vector<MeasuredRow> rows_of_run(std::istream& report, size_t run) {
  std::vector<std::vector<MeasuredRow>> runs(1);
  for (std::string line; std::getline(report, line);) {
    const std::vector<std::string> words = words_of(line);
    const auto type = std::find(words.begin(), words.end(), "float");
    if (type - words.begin() < 2 || words.end() - type < 4 || type[-2] == "0") continue;
    if (!runs.back().empty() && std::stod(type[-2]) < std::stod(runs.back().back().bytes)) {
      runs.emplace_back();
    }
    runs.back().push_back({type[-2], std::stod(type[3]) * 1e-6});
  }
  return runs.at(run);
}

// Prints the table in docs/algorithms.md.
TEST(ModelCommand, StaysWithinTheDocumentedErrorOfPublishedReports) {
  const char* h100 = "--hosts 2 --network-bandwidth 3200Gb/s --network-latency 15us";
  const struct {
    const char* file;
    size_t run;
    const char* cluster;
    double median_error;
  } samples[] = {
      {"mpirun-tags-inside-rows-16-ranks.txt", 0, h100, 0.56},
      {"markdown-kubectl-header-cut-off.txt", 0, h100, 0.57},
      {"srun-labels-16-ranks-unchecked.txt", 0, h100, 0.33},
      {"all-gather-32-ranks-zero-byte-rows.txt", 0,
       "--collective all_gather --hosts 8 --ranks-per-host 4 --local-bandwidth 240GB/s "
       "--network-bandwidth 400Gb/s --network-latency 5us",
       0.71},
      {"markdown-three-runs-last-rank-line-only.txt", 2,
       "--hosts 20 --ranks-per-host 72 --local-bandwidth 720GB/s --network-bandwidth 3600GB/s "
       "--network-latency 5us",
       0.24},
  };
  for (const auto& [file, run, cluster, median_error] : samples) {
    std::ifstream report(std::string(TUTTI_SAMPLE_REPORTS "/") + file);
    if (!report) GTEST_SKIP() << "no sample reports in " TUTTI_SAMPLE_REPORTS;
    std::vector<double> errors;
    for (const MeasuredRow& row : rows_of_run(report, run)) {
      const Json json =
          Json::parse(run_model(fmt::format("{} --json --bytes {}", cluster, row.bytes)).out);
      const Json& predicted = json["rows"].items().at(0);
      const Json& fastest = predicted["seconds"][predicted["fastest"].text().value_or("")];
      errors.push_back(fastest.number().value_or(0) / row.seconds - 1);
    }
    const double smallest = errors.front();
    const double largest = errors.back();
    std::sort(errors.begin(), errors.end(),
              [](double a, double b) { return std::abs(a) < std::abs(b); });
    const double median = std::abs(errors[errors.size() / 2]);
    fmt::print("{}: {} rows, median {:.0f}%, smallest {:+.0f}%, largest {:+.0f}%, worst {:+.0f}%\n",
               file, errors.size(), 100 * median, 100 * smallest, 100 * largest,
               100 * errors.back());
    EXPECT_LE(median, median_error) << file;
  }
}

}  // namespace
}  // namespace tutti::cli::model_test
