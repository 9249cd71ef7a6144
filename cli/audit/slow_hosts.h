// Finds the hosts that hold a cluster back, from runs of one test on different hosts.
#pragma once

#include <string>
#include <vector>

#include "audit/audit.h"

namespace tutti::cli {

struct AuditedReport;
struct AuditSummary;

struct RankedRun {
  size_t report = 0, run = 0;  // Positions among the reports, and among that report's runs.
  double speed = 0;            // At its largest sizes, as a share of a healthy run's.
};

struct HostComparison {
  std::vector<RankedRun> runs;  // The slowest first.
  std::vector<std::string> slow_hosts = {};
  std::vector<std::string> notes = {};
};

// One comparison for each test that ran on three or more sets of hosts. A run is slow below
// 1 - tolerance, and each slow host becomes a finding of its slowest run.
std::vector<HostComparison> compare_hosts(std::vector<AuditedReport>& reports, double tolerance);

// Which runs are in no such comparison, and why. Empty with under three reports and sets of hosts,
// where nobody expects one.
std::vector<std::string> describe_uncompared_runs(const AuditSummary& summary);

// The first few, for a sentence. A run that names no host goes by its file.
std::string hosts_text(const std::vector<std::string>& hosts, const std::string& file);

}  // namespace tutti::cli
