#include "audit/run_auditor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "audit/verdicts.h"

namespace tutti::cli {
namespace {

constexpr size_t kRowsThatDecide = 20'000;
constexpr size_t kMostSampledPoints = 100'000;
constexpr uint64_t kMostListedRowFindings = 20;

// With as many decimals as the printed figure that it stands beside.
std::string written_like(double value, const Figure& printed) {
  const int decimals = printed.quantum > 0 ? int(std::lround(-std::log10(2 * printed.quantum))) : 2;
  return fmt::format("{:.{}f}", value, std::clamp(decimals, 2, 6));
}

}  // namespace

void RunAuditor::PointSample::offer(const SweepPoint& point) {
  if (++offered <= kMostSampledPoints) return points.push_back(point);
  const uint64_t slot = (offered * 0x9e3779b97f4a7c15 >> 16) % offered;
  if (slot < points.size()) points[slot] = point;
}

void RunAuditor::add(const RunFacts& facts, const Row& row) {
  if (inference_) return check(row);
  early_rows_.push_back(row);
  if (early_rows_.size() == kRowsThatDecide) settle_reading(facts);
}

void RunAuditor::settle_reading(const RunFacts& facts) {
  inference_ = infer(facts, early_rows_, options_);
  for (const Row& row : early_rows_) check(row);
  early_rows_.clear();
}

void RunAuditor::check(const Row& row) {
  const Reading& reading = inference_->reading;
  if (!audit_.first_row) audit_.first_row = row;
  mixes_sweeps_ |= !row.same_sweep_as(*audit_.first_row);
  const uint64_t findings_before = row_findings_;
  if (const auto size = inference_->has_even_sizes ? corrected_size(reading, row) : std::nullopt) {
    flag(FindingKind::Size, row,
         fmt::format("size is {:.0f}, but a count of {:.0f} {} gives {:.0f}", row.bytes.value,
                     row.count->value, row.type->name, *size));
  }
  bool checked = false;
  std::optional<CheckKind> failed_check;
  for (size_t placement = 0; placement < row.halves.size(); ++placement) {
    if (!row.halves[placement]) continue;
    check_half(row, placement);
    checked |= row.halves[placement]->check_kind > CheckKind::Unchecked;
    if (is_wrong(reading, row, placement)) failed_check = row.halves[placement]->check_kind;
  }
  ++audit_.rows;
  audit_.checked_rows += checked ? 1 : 0;
  audit_.inconsistent_rows += row_findings_ > findings_before ? 1 : 0;
  totals_.last_bytes = row.bytes.value;
  if (!failed_check) return;
  ++(failed_check == CheckKind::WrongCount ? audit_.wrong_rows : audit_.error_rows);
  if (audit_.failed_rows() == 1) {
    totals_.first_wrong_line = row.line;
    totals_.smallest_wrong = row.bytes.value;
  }
  totals_.smallest_wrong = std::min(totals_.smallest_wrong, row.bytes.value);
  totals_.largest_wrong = std::max(totals_.largest_wrong, row.bytes.value);
}

void RunAuditor::check_half(const Row& row, size_t placement) {
  const Reading& reading = inference_->reading;
  const Timing& timing = *row.halves[placement];
  const auto &algbw = reading.algbw_of(timing), &busbw = reading.busbw_of(timing);
  const auto true_algbw = corrected_algbw(reading, row, timing, options_.tolerance);
  const auto true_busbw = corrected_busbw(reading, row, timing, options_.tolerance);
  if (true_algbw || true_busbw) {
    const auto contrast = [](const char* name, const Figure& printed, double recomputed) {
      return fmt::format("{} {}, not the printed {}", name, written_like(recomputed, printed),
                         written_like(printed.value, printed));
    };
    flag(FindingKind::Bandwidth, row,
         fmt::format("{}, {:.0f} B in {:g} us gives {}{}{}", kPlacementNames[placement],
                     row.bytes.value, timing.time_us.value,
                     true_algbw ? contrast("algbw", *algbw, *true_algbw) : "",
                     true_algbw && true_busbw ? ", and " : "",
                     true_busbw ? contrast("busbw", *busbw, *true_busbw) : ""));
  }
  if (busbw && std::isfinite(busbw->value)) {
    has_busbw_ = true;
    audit_.peak_busbw = std::max(audit_.peak_busbw.value_or(0), busbw->value);
    totals_.busbw_sum += busbw->value;
    totals_.busbw_quantum_sum += busbw->quantum;
    ++totals_.busbw_count;
  }
  if (is_meaningless(reading, row, placement)) {
    has_meaningless_half_ = true;
    return;
  }
  SweepPoint point{uint64_t(row.bytes.value), timing.time_us.value, plain_bandwidth(row, timing)};
  // The printed busbw serves where it is true and has digits enough; otherwise the time does.
  const bool is_precise = busbw && !true_busbw && busbw->value >= 200 * busbw->quantum;
  if (busbw && (is_precise || !reading.follows_time)) {
    point.busbw = busbw->value;
  } else if (busbw || inference_->knows_factor) {
    point.busbw *= reading.busbw_factor().middle();
  }
  if (!reading.follows_time && algbw) point.time_us = row.bytes.value / algbw->value / 1e3;
  (is_wrong(reading, row, placement) ? wrong_ : right_)[placement].offer(point);
}

void RunAuditor::flag(FindingKind kind, const Row& row, const std::string& message) {
  if (++row_findings_ <= kMostListedRowFindings) {
    audit_.findings.push_back({kind, row.line, message});
  } else if (row_findings_ == kMostListedRowFindings + 1) {
    audit_.findings.push_back(
        {FindingKind::Bandwidth, row.line,
         "further inconsistencies, from here on, are counted but not listed"});
  }
}

void RunAuditor::analyze() {
  for (size_t placement = 0; placement < audit_.halves.size(); ++placement) {
    if (right_[placement].offered + wrong_[placement].offered == 0) continue;
    HalfSweep half{analyze_sweep(right_[placement].points, options_.plateau_rule),
                   std::move(wrong_[placement].points)};
    half.analysis.is_busbw = has_busbw_ || inference_->knows_factor;
    audit_.halves[placement] = std::move(half);
  }
  const auto &first = audit_.halves[kOutOfPlace], &second = audit_.halves[kInPlace];
  if (second &&
      (!first || (first->analysis.shape == SweepShape::Unsteady && second->analysis.plateau))) {
    audit_.leading_half = kInPlace;
  }
  if (mixes_sweeps_) {
    audit_.notes.emplace_back(
        "The rows cover several types, operators or roots. The analysis takes their median at each "
        "size.");
  }
  if (has_meaningless_half_) {
    audit_.notes.emplace_back(
        "This collective does not work in place, so the errors and speeds of that half mean "
        "nothing. The analysis leaves it out.");
  }
}

RunAudit RunAuditor::finish(const RunFacts& facts) {
  if (!inference_) settle_reading(facts);
  audit_.line = facts.line;
  audit_.library = facts.library;
  audit_.hosts.assign(facts.hosts.begin(), facts.hosts.end());
  audit_.identity = std::move(inference_->identity);
  audit_.notes = std::move(inference_->notes);
  if (inference_->rank_conflict)
    audit_.findings.push_back({FindingKind::RankCount, facts.line, *inference_->rank_conflict});
  analyze();
  judge_run(facts, totals_, options_, audit_);
  // Faults of rows stay in the order of their lines.
  const auto gravity = [](const Finding& finding) {
    return finding.kind == FindingKind::Size ? FindingKind::Bandwidth : finding.kind;
  };
  std::stable_sort(audit_.findings.begin(), audit_.findings.end(),
                   [&](auto& a, auto& b) { return gravity(a) < gravity(b); });
  return std::move(audit_);
}

}  // namespace tutti::cli
