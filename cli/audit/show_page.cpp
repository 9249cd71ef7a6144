#include <fmt/core.h>

#include <algorithm>

#include "audit/summary.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostPageRuns = 100;

std::string file_name_of(const AuditedReport& report) {
  return report.name.substr(report.name.rfind('/') + 1);
}

PageCurve curve_of(const RunAudit& run, size_t placement, std::string name) {
  return {std::move(name), run.halves[placement]->analysis, run.halves[placement]->wrong_points};
}

PageSection section_of(const AuditedReport& report, const RunAudit& run) {
  PageSection section{
      fmt::format("{} ({}, line {})", title_of(run), file_name_of(report), run.line)};
  for (const size_t placement : {run.leading_half, 1 - run.leading_half}) {
    if (run.halves[placement])
      section.curves.push_back(curve_of(run, placement, kPlacementNames[placement]));
  }
  for (const Finding& finding : run.findings) section.findings.push_back(sentence_of(finding));
  section.notes = run.notes;
  return section;
}

PageSection section_of(const AuditSummary& summary, const Comparison& comparison) {
  const AuditedReport &first = summary.reports[0], &second = summary.reports[1];
  const RunAudit &a = first.runs[comparison.first], &b = second.runs[comparison.second];
  return {"Comparison: " + a.identity.collective.value_or(
                               b.identity.collective.value_or("an unknown collective")),
          {curve_of(a, comparison.first_half,
                    fmt::format("first: {}, {}", file_name_of(first), title_of(a))),
           curve_of(b, comparison.second_half,
                    fmt::format("second: {}, {}", file_name_of(second), title_of(b)))},
          {},
          describe_comparison(summary, comparison)};
}

// The slowest runs, and the fastest to hold them against.
PageSection section_of(const AuditSummary& summary, const HostComparison& comparison) {
  constexpr size_t kMostSlowCurves = 4;
  PageSection section{
      title_of(summary, comparison), {}, {}, describe_comparison(summary, comparison)};
  for (size_t at = 0; at < comparison.runs.size(); ++at) {
    if (at >= kMostSlowCurves && at + 1 < comparison.runs.size()) continue;
    const AuditedReport& report = summary.reports[comparison.runs[at].report];
    const RunAudit& run = report.runs[comparison.runs[at].run];
    section.curves.push_back(
        curve_of(run, run.leading_half, hosts_text(run.hosts, file_name_of(report))));
  }
  return section;
}

PageSection section_of(const std::vector<UnreadFile>& files) {
  PageSection section{"Files that were not read"};
  for (const UnreadFile& file : files)
    (file.is_finding ? section.findings : section.notes).push_back(sentence_of(file));
  return section;
}

// Runs of several libraries from one `tutti bench` are contenders too.
void add_contenders(std::span<const RunAudit> runs, Page& page) {
  std::vector<bool> shown(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    PageSection section{"Libraries: " +
                        runs[i].identity.collective.value_or("an unknown collective")};
    for (size_t j = i; j < runs.size(); ++j) {
      const RunAudit& run = runs[j];
      const bool repeats = std::any_of(section.curves.begin(), section.curves.end(),
                                       [&](auto& curve) { return curve.name == run.library; });
      if (shown[j] || repeats || run.library.empty() || !run.halves[run.leading_half] ||
          run.identity.collective != runs[i].identity.collective)
        continue;
      shown[j] = true;
      section.curves.push_back(curve_of(run, run.leading_half, run.library));
    }
    if (section.curves.size() > 1) page.sections.push_back(std::move(section));
  }
}

}  // namespace

Page page_of(const AuditSummary& summary) {
  Page page{"Audit of " + file_name_of(summary.reports[0]),
            headline_of(summary),
            {},
            kBlindSpotsTitle,
            blind_spots_of(summary)};
  if (summary.reports.size() == 2) page.title += " and " + file_name_of(summary.reports[1]);
  if (summary.reports.size() > 2)
    page.title = fmt::format("Audit of {} reports", summary.reports.size());
  if (!summary.unread_files.empty()) page.sections.push_back(section_of(summary.unread_files));
  for (const HostComparison& comparison : summary.host_comparisons) {
    if (page.sections.size() < kMostPageRuns)
      page.sections.push_back(section_of(summary, comparison));
  }
  if (!summary.uncompared_runs.empty())
    page.sections.push_back({kUncomparedTitle, {}, {}, summary.uncompared_runs});
  for (const Comparison& comparison : summary.comparisons) {
    if (page.sections.size() < kMostPageRuns)
      page.sections.push_back(section_of(summary, comparison));
  }
  // Of many reports, those with findings come first, so that the limit leaves out none of them.
  std::vector<const AuditedReport*> reports;
  for (const AuditedReport& report : summary.reports) reports.push_back(&report);
  if (reports.size() > 2)
    std::stable_partition(reports.begin(), reports.end(),
                          [](auto* report) { return report->findings > 0; });
  size_t drawn = 0, undrawn = 0;
  for (const AuditedReport* report : reports) {
    const size_t room = drawn < 2 * kMostPageRuns ? kMostPageRuns : 0;
    const auto runs = report->runs_with_curves().first(std::min(report->curves_kept, room));
    drawn += runs.size();
    undrawn += report->runs.size() - runs.size();
    add_contenders(runs, page);
    for (const RunAudit& run : runs) page.sections.push_back(section_of(*report, run));
  }
  if (undrawn > 0) page.subtitle += fmt::format(" {} of the runs are not drawn.", undrawn);
  std::stable_partition(page.sections.begin(), page.sections.end(),
                        [](auto& section) { return !section.findings.empty(); });
  return page;
}

}  // namespace tutti::cli
