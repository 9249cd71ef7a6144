// Runs `tutti bench` with one choice forced at a time.
#pragma once

#include <map>

#include "common/benchmark.h"
#include "tuning/tuning_file.h"

namespace tutti::cli {

struct TuneVariant {
  std::optional<Algorithm> algorithm;  // Without one, the cost model's own choice.
  std::optional<Protocol> protocol;
};

// By collective and segment bytes, the microseconds of each round.
using TuneTimes = std::map<std::pair<Collective, size_t>, std::vector<double>>;

// Under a launcher every process calls these alike, and only the first gets times. Both throw
// InputError if the benchmark fails. `options` are bench's.
TuningKey find_tuning_key(const std::vector<std::string>& options);
void add_round(const std::vector<std::string>& options, const std::vector<Benchmark>& benchmarks,
               const TuneVariant& variant, TuneTimes& times);

}  // namespace tutti::cli
