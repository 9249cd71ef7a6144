// From the times of each variant to the rows of a table.
#pragma once

#include "tune/trials.h"

namespace tutti::cli {

struct TuneTrial {
  TuneVariant variant;
  TuneTimes times;
};

struct TuneVerdict {
  Collective kind;
  size_t bytes;
  double own_microseconds;  // Medians.
  double best_microseconds;
  TuneVariant best;  // Empty where nothing clearly beats the cost model's choice.
};

// The first trial is the cost model's. The verdicts ascend by collective and size.
std::vector<TuneVerdict> judge_trials(const std::vector<TuneTrial>& trials);

// A verdict holds up to the geometric means of its size and its neighbours'.
std::vector<TuningRow> rows_of_verdicts(const std::vector<TuneVerdict>& verdicts,
                                        const TuningKey& key);
// For each collective, from its first size to its last.
std::vector<TuningRow> spans_of_verdicts(const std::vector<TuneVerdict>& verdicts,
                                         const TuningKey& key);

}  // namespace tutti::cli
