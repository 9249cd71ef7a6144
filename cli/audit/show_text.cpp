#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "audit/summary.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

void print_indented(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) fmt::print("  {}\n", line);
}

// Wrong results and failed footers lead, in whichever run they are.
void print_findings(const AuditSummary& summary) {
  std::vector<std::tuple<FindingKind, size_t, std::string>> lines;
  for (const AuditedReport& report : summary.reports) {
    for (const RunAudit& run : report.runs) {
      for (const Finding& finding : run.findings) {
        lines.emplace_back(std::min(finding.kind, FindingKind::Size), lines.size(),
                           fmt::format("{}:{}: {}", report.name, finding.line, finding.message));
      }
    }
  }
  std::sort(lines.begin(), lines.end());
  fmt::print("{}\n", headline_of(summary));
  for (const auto& line : lines) fmt::print("  {}\n", std::get<std::string>(line));
  for (const bool are_findings : {true, false}) {
    for (const UnreadFile& file : summary.unread_files) {
      if (file.is_finding == are_findings) fmt::print("  {}\n", sentence_of(file));
    }
  }
}

void print_run(const AuditedReport& report, const RunAudit& run) {
  fmt::print("\n{}:{}: {}\n  {}, {} {}, {} inconsistent.", report.name, run.line, title_of(run),
             counted(run.rows, "row"), run.failed_rows(),
             run.error_rows > 0 ? "with too large an error" : "wrong", run.inconsistent_rows);
  if (run.peak_busbw) fmt::print(" The highest printed busbw is {:.2f} GB/s.", *run.peak_busbw);
  fmt::print("\n");
  print_indented(run.notes);
  if (!run.halves[run.leading_half]) return;
  print_indented(describe_sweep(run.analysis()));
  const size_t other = 1 - run.leading_half;
  if (!run.halves[other]) return;
  const auto& plateau = run.halves[other]->analysis.plateau;
  if (!plateau && !run.analysis().plateau) return;
  fmt::print("  That is the {} half. The {} half has {}.\n", kPlacementNames[run.leading_half],
             kPlacementNames[other],
             plateau ? fmt::format("its plateau at {} and its knee at {}",
                                   format_bandwidth(plateau->busbw),
                                   format_size(double(plateau->knee_bytes)))
                     : "no plateau");
}

void print_comparison(const AuditSummary& summary, const Comparison& comparison) {
  const AuditedReport &first = summary.reports[0], &second = summary.reports[1];
  const RunAudit &a = first.runs[comparison.first], &b = second.runs[comparison.second];
  fmt::print("\nComparison\n  First:  {}:{}: {}\n  Second: {}:{}: {}\n", first.name, a.line,
             title_of(a), second.name, b.line, title_of(b));
  print_indented(describe_comparison(summary, comparison));
  if (comparison.sizes.empty()) return;
  fmt::print("  {:>10} {:>12} {:>12} {:>12} {:>12} {:>8}\n", "size", "first us", "second us",
             "first GB/s", "second GB/s", "speedup");
  for (const SizeComparison& size : comparison.sizes) {
    fmt::print("  {:>10} {:>12.2f} {:>12.2f} {:>12.2f} {:>12.2f} {:>7.2f}x\n",
               format_size(double(size.first.bytes)), size.first.time_us, size.second.time_us,
               size.first.busbw, size.second.busbw, size.speedup());
  }
}

}  // namespace

void print_audit_text(const AuditSummary& summary) {
  print_findings(summary);
  for (const HostComparison& comparison : summary.host_comparisons) {
    fmt::print("\n{}\n", title_of(summary, comparison));
    print_indented(describe_comparison(summary, comparison));
  }
  if (!summary.uncompared_runs.empty()) fmt::print("\n{}\n", kUncomparedTitle);
  print_indented(summary.uncompared_runs);
  for (const AuditedReport& report : summary.reports) {
    for (const RunAudit& run : report.runs) print_run(report, run);
  }
  for (const Comparison& comparison : summary.comparisons) print_comparison(summary, comparison);
  if (summary.reports.size() == 2 && summary.comparisons.empty()) {
    fmt::print("\nNo comparison: the reports have no collective with rows in common.\n");
  }
  fmt::print("\n{}\n", kBlindSpotsTitle);
  print_indented(blind_spots_of(summary));
}

}  // namespace tutti::cli
