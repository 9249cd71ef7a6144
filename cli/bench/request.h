// The options of `tutti bench` as they were given, and the plan that follows from them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/plan.h"

namespace tutti::cli::bench {

struct Request {
  static constexpr int kMostOwnRanks = 1024;

  Plan plan;  // Holds the options that need no more thought.

  std::vector<std::string> libraries;
  Registration registration = Registration::None;

  std::vector<Benchmark> benchmarks;
  std::vector<DataType> types{DataType::Float32};
  std::vector<ReduceOp> ops{ReduceOp::Sum};
  std::optional<int> root = 0;  // Absent for every root.
  bool in_pairs = false;
  int cycles = 1;

  std::vector<size_t> sizes;
  std::optional<size_t> first_size;
  std::optional<size_t> last_size;
  std::optional<size_t> size_step;
  std::optional<int> size_factor;

  std::optional<int> ranks;
  std::optional<int> hosts;
  std::optional<int> threads;
  std::optional<int> ranks_per_thread;
  bool as_threads = false;
  bool as_processes = false;
  bool as_group = false;
  bool pretends_gpus = false;
  std::optional<MeetingPoint> meeting_point;
};

// Loads the libraries, and touches no GPU. Throws InputError.
Plan make_plan(const Request& request);

}  // namespace tutti::cli::bench
