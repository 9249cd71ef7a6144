#include "tune/verdicts.h"

#include <algorithm>
#include <cmath>

#include "analysis/median.h"

namespace tutti::cli {
namespace {

// Among many variants one wins by chance, so its worst round must beat the model's best by this.
constexpr double kClearGain = 0.05;

size_t boundary_between(const TuneVerdict& below, const TuneVerdict& above) {
  return size_t(std::sqrt(double(below.bytes) * double(above.bytes)));
}

}  // namespace

std::vector<TuneVerdict> judge_trials(const std::vector<TuneTrial>& trials) {
  std::vector<TuneVerdict> verdicts;
  for (const auto& [call, own] : trials[0].times) {
    TuneVerdict verdict{call.first, call.second, median_of(own), median_of(own), {}};
    const double to_beat = *std::min_element(own.begin(), own.end()) * (1 - kClearGain);
    for (const TuneTrial& trial : trials) {
      const auto found = trial.times.find(call);
      if (found == trial.times.end()) continue;
      const std::vector<double>& times = found->second;
      const bool is_clear = *std::max_element(times.begin(), times.end()) < to_beat;
      if (!is_clear || median_of(times) >= verdict.best_microseconds) continue;
      verdict.best = trial.variant;
      verdict.best_microseconds = median_of(times);
    }
    verdicts.push_back(verdict);
  }
  return verdicts;
}

std::vector<TuningRow> rows_of_verdicts(const std::vector<TuneVerdict>& verdicts,
                                        const TuningKey& key) {
  std::vector<TuningRow> rows;
  for (size_t i = 0; i < verdicts.size(); ++i) {
    const TuneVerdict& verdict = verdicts[i];
    if (!verdict.best.algorithm) continue;
    TuningRow row{verdict.kind,          verdict.bytes,
                  verdict.bytes,         *verdict.best.algorithm,
                  verdict.best.protocol, key};
    if (i > 0 && verdicts[i - 1].kind == row.kind) {
      row.from_bytes = boundary_between(verdicts[i - 1], verdict) + 1;
    }
    if (i + 1 < verdicts.size() && verdicts[i + 1].kind == row.kind) {
      row.to_bytes = boundary_between(verdict, verdicts[i + 1]);
    }
    const bool continues = !rows.empty() && rows.back().kind == row.kind &&
                           rows.back().to_bytes + 1 == row.from_bytes &&
                           rows.back().algorithm == row.algorithm &&
                           rows.back().protocol == row.protocol;
    if (continues) {
      rows.back().to_bytes = row.to_bytes;
    } else {
      rows.push_back(row);
    }
  }
  return rows;
}

std::vector<TuningRow> spans_of_verdicts(const std::vector<TuneVerdict>& verdicts,
                                         const TuningKey& key) {
  std::vector<TuningRow> spans;
  for (const TuneVerdict& verdict : verdicts) {
    if (spans.empty() || spans.back().kind != verdict.kind) {
      spans.push_back({verdict.kind, verdict.bytes, 0, Algorithm::Direct, {}, key});
    }
    spans.back().to_bytes = verdict.bytes;
  }
  return spans;
}

}  // namespace tutti::cli
