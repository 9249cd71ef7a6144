// What makes a reduction step an Avg. See average_shift for the scale of floating-point sums.
#pragma once

#include <vector>

#include "base/call.h"
#include "reduce/job.h"
#include "schedule/pattern.h"
#include "schedule/plan.h"

namespace tutti::host {

class Averager {
 public:
  explicit Averager(int ranks) : ranks_(ranks), weights_(size_t(ranks)) {}

  // For a job that combines the sources of this step.
  void prepare(reduce::Job& job, DataType type, const PlanStep& step) noexcept {
    int terms = 0;
    for (const Source& source : step.sources) terms += source.terms;
    for (size_t i = 0; i < step.sources.size(); ++i) {
      weights_[i] = scale_of(terms) / scale_of(step.sources[i].terms);
    }
    job.weights = weights_.data();
    if (step.completes) job.divisor = divisor_for(type);
  }

  // For a job that combines every rank's input.
  void prepare(reduce::Job& job, DataType type) noexcept {
    weights_.assign(weights_.size(), scale_of(ranks_));
    job.weights = weights_.data();
    job.divisor = divisor_for(type);
  }

 private:
  static float scale_of(int terms) noexcept { return 1.0F / float(1 << average_shift(terms)); }
  float divisor_for(DataType type) const noexcept {
    return float(ranks_) * (is_float(type) ? scale_of(ranks_) : 1);
  }

  int ranks_;
  std::vector<float> weights_;
};

}  // namespace tutti::host
