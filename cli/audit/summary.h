// All that one `tutti audit` found, and the three forms that it is shown in.
#pragma once

#include <string>
#include <vector>

#include "audit/compare.h"
#include "audit/slow_hosts.h"
#include "html/page.h"

namespace tutti::cli {

struct AuditedReport {
  std::string name;
  std::vector<RunAudit> runs = {};
  uint64_t unlisted_runs = 0;  // Checked, and past the most that are shown.
  uint64_t findings = 0;       // In all runs.
  size_t curves_kept = 0;      // The first runs keep their points, for comparing and drawing.
  size_t points_kept = 0, findings_kept = 0;

  // Keeps less of each run as they add up, so that memory stays bounded.
  void add(RunAudit run);
  std::span<const RunAudit> runs_with_curves() const { return std::span(runs).first(curves_kept); }
};

// One of many files, which does not keep the others from being audited.
struct UnreadFile {
  std::string name, reason;
  bool is_finding = false;  // A file in a folder may well be no report, which is no fault.
};

struct AuditSummary {
  std::vector<AuditedReport> reports;
  std::vector<Comparison> comparisons;  // Only where there are two reports.
  std::vector<HostComparison> host_comparisons = {};
  std::vector<std::string> uncompared_runs = {};  // In sentences.
  std::vector<UnreadFile> unread_files = {};
  bool has_link_rate = false;

  uint64_t findings() const;
};

// Wording that the forms share.
std::string headline_of(const AuditSummary& summary);
std::string title_of(const RunAudit& run);
std::string sentence_of(const Finding& finding);
std::vector<std::string> describe_comparison(const AuditSummary& summary,
                                             const Comparison& comparison);
std::string sentence_of(const UnreadFile& file);
std::string title_of(const AuditSummary& summary, const HostComparison& comparison);
std::vector<std::string> describe_comparison(const AuditSummary& summary,
                                             const HostComparison& comparison);
inline constexpr const char* kUncomparedTitle = "Left out of the comparison of hosts";
inline constexpr const char* kBlindSpotsTitle = "What an audit cannot tell";
std::vector<std::string> blind_spots_of(const AuditSummary& summary);

void print_audit_text(const AuditSummary& summary);
void print_audit_json(const AuditSummary& summary);
Page page_of(const AuditSummary& summary);

}  // namespace tutti::cli
