// What is measured, and where one rank's data lie in its buffers.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "common/benchmark.h"

namespace tutti::cli::bench {

// nccl-tests' names, in the order of DataType and ReduceOp.
inline constexpr std::array<std::string_view, kDataTypeCount> kTypeNames{
    "int8", "uint8", "int32",  "uint32",   "int64",  "uint64",
    "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2"};
inline constexpr std::array<std::string_view, 6> kOpNames{"sum", "prod", "max",
                                                          "min", "avg",  "mulsum"};

enum class Placement { OutOfPlace, InPlace };
const char* placement_name(Placement placement);

// What stays the same over a sweep of sizes.
struct Series {
  Benchmark benchmark = Benchmark::AllReduce;
  DataType type = DataType::Float32;
  ReduceOp op = ReduceOp::Sum;
  int root = 0;
  int ranks = 1;
  bool in_pairs = false;  // For sendrecv: ranks 2k and 2k + 1 swap.

  // A rank's peers in sendrecv.
  int receiver_for(int rank) const { return in_pairs ? rank ^ 1 : (rank + 1) % ranks; }
  int sender_for(int rank) const { return in_pairs ? rank ^ 1 : (rank + ranks - 1) % ranks; }

  // Elements per segment for a row of about this size: at least one, unless the size is 0.
  size_t count_for(size_t bytes) const;
  // The size of a row: the larger of a rank's input and output.
  size_t bytes_for(size_t count) const;

  std::string_view type_name() const { return kTypeNames.at(size_t(type)); }
  std::string_view op_name() const;  // "none" where nothing is reduced.
  int printed_root() const { return has_root(benchmark) ? root : -1; }
  std::string title() const;  // "reduce, float, sum, root 0"
};

// Where a segment of output comes from.
struct Source {
  static constexpr int kAllRanks = -1;  // Reduced.
  int rank = kAllRanks;
  int segment = 0;
};

struct Workload {
  Series series;
  size_t count = 0;
  Placement placement = Placement::OutOfPlace;

  size_t segment_bytes() const { return count * width_of(series.type); }
  // NCCL leaves the result of an in-place alltoall or sendrecv undefined.
  bool has_defined_result() const;

  int input_segments(int rank) const;
  std::vector<Source> output_sources(int rank) const;
  // From the start of the buffer, which is the same one for both when in place.
  size_t input_offset(int rank) const;
  size_t output_offset(int rank) const;
};

}  // namespace tutti::cli::bench
