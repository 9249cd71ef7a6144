#include "common/benchmark.h"

#include <array>
#include <vector>

#include "common/units.h"

namespace tutti::cli {
namespace {

struct BenchmarkFacts {
  const char* name;
  int passes;  // How often (N-1)/N of the size crosses the busiest link; 0 where all of it does.
  const char* reason;
};

constexpr std::array<BenchmarkFacts, kBenchmarkCount> kBenchmarkFacts{{
    {"all_reduce", 2,
     "Each rank sends N-1 of the N shares to be reduced, then receives the N-1 reduced shares that "
     "it lacks."},
    {"all_gather", 1, "Each rank holds one of the N shares, and receives the other N-1 once."},
    {"reduce_scatter", 1, "Each rank keeps one of the N shares, and sends the other N-1 once."},
    {"broadcast", 0, "The whole message leaves the root once."},
    {"reduce", 0, "The whole message reaches the root once."},
    {"alltoall", 1, "Each rank keeps one of its N blocks, and sends the other N-1 once."},
    {"gather", 1, "The root holds one of the N shares, and receives the other N-1 once."},
    {"scatter", 1, "The root keeps one of the N shares, and sends the other N-1 once."},
    {"sendrecv", 0, "Each rank sends the whole message to one neighbour."},
    {"hypercube", 1, "Each rank receives 1, 2, 4 and so on of the N shares, N-1 in all."},
}};

const BenchmarkFacts& facts_of(Benchmark benchmark) {
  return kBenchmarkFacts.at(size_t(benchmark));
}

}  // namespace

const char* name_of(Benchmark benchmark) { return facts_of(benchmark).name; }

Benchmark parse_benchmark(std::string_view text) {
  constexpr std::string_view kProgramSuffix = "_perf";
  if (text.ends_with(kProgramSuffix)) text.remove_suffix(kProgramSuffix.size());
  const std::vector<std::string> names = benchmark_names();
  return Benchmark(parse_choice(text, {names.begin(), names.end()}));
}

std::vector<std::string> benchmark_names() {
  std::vector<std::string> names;
  names.reserve(kBenchmarkFacts.size());
  for (const BenchmarkFacts& facts : kBenchmarkFacts) names.emplace_back(facts.name);
  return names;
}

bool size_spans_ranks(Benchmark benchmark) { return facts_of(benchmark).passes == 1; }

bool reduces(Benchmark benchmark) {
  return benchmark == Benchmark::AllReduce || benchmark == Benchmark::ReduceScatter ||
         benchmark == Benchmark::Reduce;
}

bool has_root(Benchmark benchmark) {
  return benchmark == Benchmark::Broadcast || benchmark == Benchmark::Reduce ||
         benchmark == Benchmark::Gather || benchmark == Benchmark::Scatter;
}

double bus_factor(Benchmark benchmark, int ranks) {
  return ranks <= 1 ? 0 : nccl_tests_bus_factor(benchmark, ranks);
}

double nccl_tests_bus_factor(Benchmark benchmark, int ranks) {
  const int passes = facts_of(benchmark).passes;
  return passes == 0 ? 1 : passes * (ranks - 1.0) / ranks;
}

const char* bus_factor_formula(Benchmark benchmark) {
  constexpr std::array kFormulas{"1", "(N-1)/N", "2(N-1)/N"};
  return kFormulas.at(size_t(facts_of(benchmark).passes));
}

const char* bus_factor_reason(Benchmark benchmark) { return facts_of(benchmark).reason; }

}  // namespace tutti::cli
