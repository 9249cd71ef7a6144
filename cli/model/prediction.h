// The cost model's times for a described cluster, as a table or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/benchmark.h"
#include "common/json.h"
#include "tuning/cluster.h"

namespace tutti::cli {

struct Scenario {
  Cluster cluster;
  Benchmark benchmark = Benchmark::AllReduce;
  std::vector<uint64_t> sizes;  // As nccl-tests counts them.
};

// All refuse a benchmark that is not one collective.
Collective collective_of(Benchmark benchmark);
std::string prediction_text(const Scenario& scenario);
Json prediction_json(const Scenario& scenario);

}  // namespace tutti::cli
