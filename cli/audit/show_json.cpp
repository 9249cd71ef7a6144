#include <fmt/core.h>

#include "analysis/sweep_json.h"
#include "audit/summary.h"

namespace tutti::cli {
namespace {

constexpr int kAuditJsonVersion = 1;

Json json_of(const AuditedReport& report, const RunAudit& run) {
  const Identity& identity = run.identity;
  Json::Array candidates, findings;
  for (const Benchmark each : identity.candidates) candidates.emplace_back(name_of(each));
  for (const Finding& finding : run.findings) {
    findings.push_back(Json::object(
        {{"kind", name_of(finding.kind)}, {"line", finding.line}, {"message", finding.message}}));
  }
  Json json = Json::object(
      {{"file", report.name},
       {"line", run.line},
       {"collective", identity.collective},
       {"ranks", identity.ranks},
       {"library", run.library.empty() ? Json() : Json(run.library)},
       {"hosts", run.hosts},
       {"unlabelled_column",
        identity.unlabelled_column == nullptr ? Json() : Json(identity.unlabelled_column)},
       {"inferred", identity.inferred},
       {"candidates", candidates},
       {"rows", run.rows},
       {"checked_rows", run.checked_rows},
       {"wrong_rows", run.wrong_rows},
       {"error_rows", run.error_rows},
       {"inconsistent_rows", run.inconsistent_rows},
       {"findings", findings},
       {"notes", run.notes},
       {"peak_busbw", run.peak_busbw},
       {"link_share", run.link_share},
       {"placement",
        run.halves[run.leading_half] ? Json(kPlacementNames[run.leading_half]) : Json()}});
  add_sweep_members(json, run.analysis());
  Json other;
  if (const auto& half = run.halves[1 - run.leading_half]) {
    other = Json::object();
    add_sweep_members(other, half->analysis);
  }
  return std::move(json.add("other_placement", std::move(other)));
}

Json json_of(const AuditSummary& summary, const Comparison& comparison) {
  Json::Array sizes;
  for (const SizeComparison& size : comparison.sizes) {
    sizes.push_back(Json::object({{"bytes", size.first.bytes},
                                  {"first_time_us", size.first.time_us},
                                  {"second_time_us", size.second.time_us},
                                  {"speedup", size.speedup()}}));
  }
  return Json::object({{"first", comparison.first},
                       {"second", summary.reports[0].runs.size() + comparison.second},
                       {"speedup", comparison.speedup},
                       {"plateau_ratio", comparison.plateau_ratio},
                       {"notes", describe_comparison(summary, comparison)},
                       {"sizes", sizes}});
}

Json json_of(const AuditSummary& summary, const HostComparison& comparison) {
  std::vector<size_t> runs_before{0};
  for (const AuditedReport& report : summary.reports)
    runs_before.push_back(runs_before.back() + report.runs.size());
  Json::Array runs;
  for (const RankedRun& each : comparison.runs) {
    runs.push_back(
        Json::object({{"run", runs_before[each.report] + each.run}, {"speed", each.speed}}));
  }
  return Json::object(
      {{"slow_hosts", comparison.slow_hosts}, {"runs", runs}, {"notes", comparison.notes}});
}

}  // namespace

// Run by run, since the tree of a long log's runs would take ten times their memory.
void print_audit_json(const AuditSummary& summary) {
  fmt::print("{{\n\"version\": {},\n\"runs\": [", kAuditJsonVersion);
  const char* separator = "";
  uint64_t unlisted = 0;
  for (const AuditedReport& report : summary.reports) {
    unlisted += report.unlisted_runs;
    for (const RunAudit& run : report.runs) {
      fmt::print("{}{}", std::exchange(separator, ", "), json_of(report, run).dump());
    }
  }
  Json::Array comparisons, host_comparisons, unread_files;
  for (const Comparison& each : summary.comparisons) comparisons.push_back(json_of(summary, each));
  for (const HostComparison& each : summary.host_comparisons)
    host_comparisons.push_back(json_of(summary, each));
  for (const UnreadFile& file : summary.unread_files) {
    unread_files.push_back(Json::object(
        {{"file", file.name}, {"reason", file.reason}, {"is_finding", file.is_finding}}));
  }
  const Json rest = Json::object({{"unlisted_runs", unlisted},
                                  {"unread_files", unread_files},
                                  {"comparisons", comparisons},
                                  {"host_comparisons", host_comparisons},
                                  {"uncompared_runs", summary.uncompared_runs},
                                  {"cannot_tell", blind_spots_of(summary)}});
  fmt::print("]");
  for (const auto& [key, value] : rest.members()) fmt::print(",\n\"{}\": {}", key, value.dump());
  fmt::print("\n}}\n");
}

}  // namespace tutti::cli
