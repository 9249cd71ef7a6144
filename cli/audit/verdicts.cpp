#include "audit/verdicts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "audit/unknown_fields.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr double kHealthyLinkShare = 0.75, kLeastLinkShare = 0.5;

// How many rows one pass over the header's sizes prints. 0 if that is unknown.
uint64_t rows_per_sweep(const RunFacts& facts) {
  if (!facts.sizes) return 0;
  const auto& [least, most, step, step_is_factor] = *facts.sizes;
  if (!is_row_size(least) || !is_row_size(most) || most < least || !(step >= 1)) return 0;
  if (!step_is_factor) return uint64_t((most - least) / step) + 1;
  if (least < 1 || step < 2) return 0;
  return uint64_t(std::log(most / least) / std::log(step) + 1e-12) + 1;
}

void judge_results(const RunFacts& facts, const RowTotals& totals, RunAudit& audit) {
  if (audit.failed_rows() > 0) {
    const std::string smallest = format_size(totals.smallest_wrong);
    audit.findings.push_back(
        {FindingKind::WrongResults, totals.first_wrong_line,
         fmt::format(
             "wrong results in {} of {} rows, {}{}; their bandwidths measure a broken run",
             audit.failed_rows(), audit.rows,
             totals.smallest_wrong == totals.largest_wrong
                 ? "at " + smallest
                 : fmt::format("from {} to {}", smallest, format_size(totals.largest_wrong)),
             facts.failed_checks && !facts.checks_failed ? ", though the footer says OK" : "")});
  }
  if (facts.checks_failed) {
    audit.findings.push_back(
        {FindingKind::FailedFooter, facts.checks_line,
         fmt::format("the footer says FAILED{}",
                     facts.failed_checks ? fmt::format(": {:.0f} checks found values out of bounds",
                                                       *facts.failed_checks)
                                         : "")});
  }
  if (facts.average_failed) {
    audit.findings.push_back(
        {FindingKind::FailedFooter, facts.average_line,
         "the footer says FAILED: the average busbw is below NCCL_TESTS_MIN_BW"});
  }
  if (audit.checked_rows < audit.rows) {
    audit.notes.push_back(fmt::format(
        "{} of {} rows were not checked for wrong results; an OK footer says nothing of them.",
        audit.rows - audit.checked_rows, audit.rows));
  }
}

void judge_unknown_fields(const RunFacts& facts, RunAudit& audit) {
  if (const Sighting possible = possible_errors_in(facts); possible.count > 0) {
    audit.findings.push_back(
        {FindingKind::PossibleErrors, possible.line,
         fmt::format("{}, which may mean wrong results ({} in all); look up what the program that "
                     "wrote the report means by it",
                     possible.text, counted(possible.count, "such value"))});
  }
  if (!facts.unknown_fields.empty()) {
    audit.notes.push_back(fmt::format("These columns or keys are unknown, and not used: {}.",
                                      fmt::join(facts.unknown_fields, ", ")));
  }
  if (!facts.last_warning.empty()) {
    audit.notes.push_back("The library's last warning was: " + facts.last_warning);
  }
}

void judge_completion(const RunFacts& facts, const RowTotals& totals, RunAudit& audit) {
  const Sighting &failures = facts.failures, &unreadable = facts.unreadable_rows;
  if (failures.count > 0) {
    audit.findings.push_back(
        {FindingKind::Aborted, failures.line,
         fmt::format("the run failed {}: {}",
                     audit.rows == 0 ? "before its first row"
                                     : "after its row of " + format_size(totals.last_bytes),
                     failures.text)});
  } else if (audit.rows == 0 && unreadable.count == 0 && !facts.checks_failed &&
             !facts.average_failed && facts.possible_errors.count == 0) {
    audit.findings.push_back({FindingKind::Aborted, facts.line,
                              "the run has a header and no rows: it hung, died or was cut off"});
  } else if (facts.checks_line == 0 && audit.rows < rows_per_sweep(facts)) {
    audit.notes.push_back(fmt::format(
        "There are {} of {} rows and no footer: the run was stopped, or the report was cut.",
        audit.rows, rows_per_sweep(facts)));
  }
  if (unreadable.count > 0) {
    audit.findings.push_back(
        {FindingKind::UnreadableRow, unreadable.line,
         fmt::format("{} cut off or damaged, and left out: {}",
                     unreadable.count == 1
                         ? "a row is"
                         : fmt::format("{} rows, from this one on, are", unreadable.count),
                     unreadable.text)});
  }
}

// People trim rows from what they paste, so a mismatch is a fault only where none is missing.
void judge_average(const RunFacts& facts, const RowTotals& totals, double tolerance,
                   RunAudit& audit) {
  if (!facts.average_busbw || totals.busbw_count == 0) return;
  if (audit.inconsistent_rows + facts.unreadable_rows.count > 0) return;
  const double mean = totals.busbw_sum / double(totals.busbw_count);
  const double rounding =
      totals.busbw_quantum_sum / double(totals.busbw_count) + facts.average_busbw->quantum;
  if (!(std::abs(mean - facts.average_busbw->value) > std::max(rounding, tolerance * mean))) return;
  const std::string contrast = fmt::format("average busbw is {:g}, but the rows average {:g}",
                                           facts.average_busbw->value, mean);
  const uint64_t per_sweep = rows_per_sweep(facts);
  if (per_sweep > 0 && audit.rows % per_sweep == 0 &&
      (totals.busbw_count == 2 * audit.rows || audit.rows == 1)) {
    audit.findings.push_back(
        {FindingKind::Average, facts.average_line, "the footer's " + contrast});
  } else {
    audit.notes.push_back(fmt::format("The footer's {}. Rows may have been left out.", contrast));
  }
}

void judge_link(const AuditOptions& options, RunAudit& audit) {
  const SweepAnalysis& analysis = audit.analysis();
  if (!options.link_rate || audit.rows == 0) return;
  if (!analysis.plateau || !analysis.is_busbw) {
    audit.notes.emplace_back("There is no plateau of busbw to hold against the link rate.");
    return;
  }
  const double share = analysis.plateau->busbw / *options.link_rate;
  audit.link_share = share;
  const std::string stated = fmt::format("plateau is {:.0f}% of the link rate of {}", share * 100,
                                         format_bandwidth(*options.link_rate));
  if (share > 1 + options.tolerance) {
    audit.findings.push_back(
        {FindingKind::LinkRate, audit.line,
         fmt::format("the {}; that takes several links per rank, a reduction in the switch or an "
                     "algorithm that spares this link, or else the rate or the report is wrong",
                     stated)});
  } else if (share < kLeastLinkShare) {
    audit.findings.push_back(
        {FindingKind::LinkRate, audit.line,
         fmt::format(
             "the {}; look for a slower link on the path, a fallback to sockets or a shared fabric",
             stated)});
  } else {
    audit.notes.push_back(fmt::format("The {}, which is {}.", stated,
                                      share >= kHealthyLinkShare ? "healthy" : "on the low side"));
  }
}

}  // namespace

void judge_run(const RunFacts& facts, const RowTotals& totals, const AuditOptions& options,
               RunAudit& audit) {
  judge_results(facts, totals, audit);
  judge_unknown_fields(facts, audit);
  judge_completion(facts, totals, audit);
  judge_average(facts, totals, options.tolerance, audit);
  judge_link(options, audit);
}

}  // namespace tutti::cli
