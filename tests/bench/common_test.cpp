#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "common/benchmark.h"
#include "common/input_error.h"
#include "common/units.h"
#include "shell.h"

namespace tutti::cli {
namespace {

TEST(Units, ReadsSizes) {
  const std::pair<const char*, uint64_t> cases[] = {{"0", 0},
                                                    {"8B", 8},
                                                    {"64k", 65536},
                                                    {"1.5 KiB", 1536},
                                                    {"2M", 2097152},
                                                    {"1G", 1073741824},
                                                    {"1GB", 1000000000},
                                                    {"1e3", 1000},
                                                    {"1Ti", 1099511627776}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size(text), bytes) << text;
  for (const char* text : {"", "K", "-1", "1.5", "1X", "1KK", "nan", "inf", "1e30", "8 M B"}) {
    EXPECT_THROW(parse_size(text), InputError) << text;
  }
}

TEST(Units, ReadsTimesRatesAndFractions) {
  EXPECT_DOUBLE_EQ(parse_time("5ms"), 0.005);
  EXPECT_DOUBLE_EQ(parse_time("12.5 \u00b5s"), 12.5e-6);
  EXPECT_DOUBLE_EQ(parse_time("2min"), 120);
  EXPECT_THROW(parse_time("5"), InputError);
  for (const char* text : {"25", "25GB/s", "200Gb/s", "200Gbps", "200 Gbit/s", "25000MB/s"}) {
    EXPECT_DOUBLE_EQ(parse_rate(text), 25e9) << text;
  }
  EXPECT_THROW(parse_rate("400G"), InputError) << "bits or bytes?";
  EXPECT_DOUBLE_EQ(parse_fraction("5%"), parse_fraction("0.05"));
}

TEST(Units, PrintedValuesReadBackWithinThreeDigits) {
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_size(1000), "1000 B");
  EXPECT_EQ(format_time(0.9999e-3), "1 ms");
  for (uint64_t whole = 1; whole < uint64_t{1} << 44; whole += whole / 3 + 1) {
    const auto value = double(whole);
    EXPECT_NEAR(double(parse_size(format_size(value))) / value, 1, 0.005) << value;
    EXPECT_NEAR(parse_time(format_time(value * 1e-9)) / value * 1e9, 1, 0.005) << value;
    EXPECT_NEAR(parse_rate(format_rate(value)) / value, 1, 0.005) << value;
  }
}

TEST(BusFactor, CountsTheBytesOnTheWire) {
  EXPECT_DOUBLE_EQ(bus_factor(parse_benchmark("AllReduce"), 8), 1.75);
  EXPECT_DOUBLE_EQ(bus_factor(parse_benchmark("reduce_scatter_perf"), 8), 0.875);
  EXPECT_DOUBLE_EQ(bus_factor(parse_benchmark("all-to-all"), 4), 0.75);
  EXPECT_DOUBLE_EQ(bus_factor(Benchmark::Broadcast, 8), 1);
  EXPECT_DOUBLE_EQ(nccl_tests_bus_factor(Benchmark::Broadcast, 1), 1);
  for (int i = 0; i < kBenchmarkCount; ++i) EXPECT_EQ(bus_factor(Benchmark(i), 1), 0);
}

TEST(JsonValue, SurvivesWritingAndReading) {
  const Json read = Json::parse(Json::object({{"text", "\"<\n\xff"},
                                              {"none", std::optional<int>()},
                                              {"nan", std::nan("")},
                                              {"list", std::vector{1, 2}}})
                                    .dump());
  EXPECT_EQ(read["text"].text(), "\"<\n\ufffd");
  EXPECT_TRUE(read["none"].is_null() && read["nan"].is_null() && read["absent"]["x"].is_null());
  EXPECT_EQ(read["list"].items().at(1).number(), 2);
  EXPECT_THROW(Json::parse("{\"a\":"), InputError);
  EXPECT_THROW(Json::parse(std::string(1000, '[') + std::string(1000, ']')), InputError);
}

TEST(CommandLine, HasHelpAndVersion) {
  for (const std::string command : {"tutti", "tutti bench", "tutti run"}) {
    const Outcome help = run_script(command + " --help");
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(help.output, testing::HasSubstr("Examples:\n  tutti "));
    EXPECT_EQ(run_script(command + " --version").output, "tutti " TUTTI_VERSION_STRING "\n");
  }
}

TEST(CommandLine, UnusableInputGetsOneLineNamingTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "subcommand"},
      {"bnech", "bnech"},
      {"stat", "did you mean status?"},
      {"topology", "did you mean topo?"},
      {"run -np 2 true", "write `-n N`"},
      {"bench --nope", "--nope"},
      {"bench all_reduse", "all_reduse"},
      {"bench -b 8Q", "--minbytes"},
      {"bench -d $'a\\nb'", "--datatype"},
      {"bench -b 2M -e 1M", "above the last"},
      {"bench -e 1G -i 1", "sizes at most"},
      {"bench --sizes 8 -e 1M", "--sizes"},
      {"bench --ranks 0", "--ranks"},
      {"bench --ranks 5000", "1024"},
      {"bench --ranks 3 -t 2", "3 ranks"},
      {"bench reduce -r 2", "root 2"},
      {"bench --library ./absent.so", "absent.so"},
      {"bench --library libm.so.6", "ncclGetVersion"},
      {"bench -J absent/out.json", "absent/out.json"},
      {"bench --ranks 4 --processes -G 1", "GPU"},
      {"bench --ranks 64 --sizes 1000G", "lower -e"},
      {"run", "program"},
      {"run -x true", "-x"},
      {"run -n 2 ./absent", "./absent"}};
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = run_script(std::string("tutti ") + words);
    EXPECT_EQ(outcome.status, 2) << words;
    EXPECT_THAT(outcome.errors, testing::HasSubstr(cause)) << words;
    EXPECT_EQ(std::count(outcome.errors.begin(), outcome.errors.end(), '\n'), 1) << outcome.errors;
  }
}

}  // namespace
}  // namespace tutti::cli
