#include "audit/summary.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostRunsWithCurves = 1000, kMostKeptPoints = 1'000'000;
constexpr size_t kMostListedRuns = 100'000, kMostListedFindings = 200'000, kMostRankedRuns = 20;

std::string speed_text(double speedup) {
  if (speedup > 0.995 && speedup < 1.005) return "as fast";
  return speedup > 1 ? fmt::format("{:.2f}x faster", speedup)
                     : fmt::format("{:.2f}x slower", 1 / speedup);
}

std::string speed_at(const SizeComparison& size) {
  return fmt::format("{} at {}", speed_text(size.speedup()), format_size(double(size.first.bytes)));
}

}  // namespace

void AuditedReport::add(RunAudit run) {
  const bool is_first_at_fault = findings == 0 && !run.findings.empty();
  findings += run.findings.size();
  if ((runs.size() >= kMostListedRuns && !is_first_at_fault) ||
      findings_kept >= kMostListedFindings) {
    ++unlisted_runs;
    return;
  }
  const bool keeps_curves = runs.size() < kMostRunsWithCurves && points_kept < kMostKeptPoints;
  for (std::optional<HalfSweep>& half : run.halves) {
    if (!half) continue;
    points_kept += half->analysis.points.size() + half->wrong_points.size();
    if (keeps_curves) continue;
    discard_curve(half->analysis);
    half->wrong_points = std::vector<SweepPoint>();
  }
  if (!keeps_curves) run.hosts = std::vector<std::string>();
  curves_kept += keeps_curves ? 1 : 0;
  findings_kept += run.findings.size();
  runs.push_back(std::move(run));
}

uint64_t AuditSummary::findings() const {
  uint64_t total = 0;
  for (const AuditedReport& report : reports) total += report.findings;
  for (const UnreadFile& file : unread_files) total += file.is_finding ? 1 : 0;
  return total;
}

std::string headline_of(const AuditSummary& summary) {
  uint64_t runs = 0, unlisted = 0;
  for (const AuditedReport& report : summary.reports) {
    runs += report.runs.size() + report.unlisted_runs;
    unlisted += report.unlisted_runs;
  }
  const uint64_t findings = summary.findings();
  return fmt::format(
      "{} in {}{}.", findings == 0 ? "No findings" : counted(findings, "finding"),
      counted(runs, "run"),
      unlisted == 0 ? "" : fmt::format(", of which {} are checked but not listed", unlisted));
}

std::string title_of(const RunAudit& run) {
  const Identity& identity = run.identity;
  return fmt::format(
      "{} on {}{}", identity.collective.value_or("an unknown collective"),
      identity.ranks ? counted(uint64_t(*identity.ranks), "rank") : "an unknown number of ranks",
      run.library.empty() ? "" : " with " + run.library);
}

std::string sentence_of(const Finding& finding) {
  return fmt::format("line {}: {}", finding.line, finding.message);
}

std::vector<std::string> describe_comparison(const AuditSummary& summary,
                                             const Comparison& comparison) {
  const RunAudit& first = summary.reports[0].runs[comparison.first];
  const RunAudit& second = summary.reports[1].runs[comparison.second];
  const auto& sizes = comparison.sizes;
  std::vector<std::string> lines;
  if (sizes.empty()) {
    lines.emplace_back("The runs share no size with right results.");
  } else {
    const auto [worst, best] = std::minmax_element(
        sizes.begin(), sizes.end(), [](auto& a, auto& b) { return a.speedup() < b.speedup(); });
    lines.push_back(
        fmt::format("The second is {} over {} (geometric mean): at best {}, at worst {}.",
                    speed_text(*comparison.speedup), counted(sizes.size(), "shared size"),
                    speed_at(*best), speed_at(*worst)));
  }
  if (comparison.plateau_ratio) {
    const Plateau& a = *first.halves[comparison.first_half]->analysis.plateau;
    const Plateau& b = *second.halves[comparison.second_half]->analysis.plateau;
    lines.push_back(fmt::format(
        "Plateau: {}, then {} ({:+.1f}%). Knee: {}, then {}.", format_bandwidth(a.busbw),
        format_bandwidth(b.busbw), (*comparison.plateau_ratio - 1) * 100,
        format_size(double(a.knee_bytes)), format_size(double(b.knee_bytes))));
  }
  if (first.identity.ranks != second.identity.ranks) {
    lines.emplace_back(
        "The rank counts are not known to be equal, so compare busbw rather than time.");
  }
  if (comparison.first_half != comparison.second_half)
    lines.emplace_back("One ran in place and the other out of place.");
  return lines;
}

std::string sentence_of(const UnreadFile& file) {
  return fmt::format("{}: {}: {}", file.name, file.is_finding ? "cannot be audited" : "skipped",
                     file.reason);
}

std::string title_of(const AuditSummary& summary, const HostComparison& comparison) {
  const RankedRun& first = comparison.runs[0];
  return fmt::format("Hosts compared: {} of {}", counted(comparison.runs.size(), "run"),
                     title_of(summary.reports[first.report].runs[first.run]));
}

std::vector<std::string> describe_comparison(const AuditSummary& summary,
                                             const HostComparison& comparison) {
  std::vector<std::string> lines = comparison.notes;
  if (!comparison.slow_hosts.empty()) {
    lines.insert(lines.begin(), fmt::format("Look at {}.", hosts_text(comparison.slow_hosts, "")));
  } else if (lines.empty()) {
    lines.emplace_back(summary.uncompared_runs.empty()
                           ? "No run is slow."
                           : "None of these is slow, but other runs were left out.");
  }
  lines.emplace_back(
      "Speed at the largest sizes, as a share of a healthy run's, the slowest first:");
  for (const RankedRun& each :
       std::span(comparison.runs).first(std::min(comparison.runs.size(), kMostRankedRuns))) {
    const AuditedReport& report = summary.reports[each.report];
    const RunAudit& run = report.runs[each.run];
    lines.push_back(fmt::format("{:4.0f}%  {}  ({}:{})", 100 * each.speed,
                                hosts_text(run.hosts, "-"), report.name, run.line));
  }
  if (comparison.runs.size() > kMostRankedRuns)
    lines.emplace_back("--json lists the faster ones too.");
  return lines;
}

std::vector<std::string> blind_spots_of(const AuditSummary& summary) {
  std::vector<std::string> spots{
      "Whether the times are true. Bandwidths are checked against them, and nothing else can be.",
      "Whether the rank count and the collective are those of the job that ran.",
      summary.has_link_rate
          ? "Whether the link rate that you gave is that of the slowest link in use."
          : "Whether the plateau is good. That takes the hardware's rate: give --link-rate.",
      "Whether the smallest sizes measure the fabric's latency or the launch path's."};
  if (!summary.host_comparisons.empty())
    spots.emplace_back(
        "Whether the compared runs had the same settings, and whether most hosts are healthy.");
  if (summary.reports.size() == 2)
    spots.emplace_back("Whether a difference is more than the noise between two runs.");
  return spots;
}

}  // namespace tutti::cli
