// The collectives that nccl-tests measures, and how their bandwidths are defined.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

enum class Benchmark {
  AllReduce,
  AllGather,
  ReduceScatter,
  Broadcast,
  Reduce,
  AlltoAll,
  Gather,
  Scatter,
  SendRecv,
  Hypercube,
};
inline constexpr int kBenchmarkCount = 10;

// nccl-tests' name: "all_reduce", "alltoall", "sendrecv".
const char* name_of(Benchmark benchmark);
// Also takes "AllReduce", "all-reduce" and "all_reduce_perf". Throws InputError.
Benchmark parse_benchmark(std::string_view text);
std::vector<std::string> benchmark_names();

// Whether a row's size is count x width x ranks, not count x width.
bool size_spans_ranks(Benchmark benchmark);
bool reduces(Benchmark benchmark);
bool has_root(Benchmark benchmark);

// busbw / (size / time). One rank has no wire, so its factor is 0 for every collective.
double bus_factor(Benchmark benchmark, int ranks);
// The same as nccl-tests prints it: 1 at one rank for broadcast, reduce and sendrecv.
double nccl_tests_bus_factor(Benchmark benchmark, int ranks);
const char* bus_factor_formula(Benchmark benchmark);  // "2(N-1)/N"
const char* bus_factor_reason(Benchmark benchmark);   // The sentence that derives it.

}  // namespace tutti::cli
