#include "audit/slow_hosts.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "audit/summary.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr size_t kFewestComparedRuns = 3, kComparedSizes = 3, kMostNamedHosts = 8;

// What has to be equal for the times of two runs to be comparable.
auto test_of(const RunAudit& run) {
  const Row& row = *run.first_row;
  return std::tuple(run.identity.collective, run.identity.candidates, run.identity.ranks,
                    run.hosts.size(), run.library, row.type == nullptr ? 0 : row.type->width,
                    row.redop);
}

using Place = std::vector<std::string>;

Place place_of(const AuditedReport& report, const RunAudit& run) {
  return run.hosts.empty() ? Place{report.name} : run.hosts;
}

class HostComparer {
 public:
  HostComparer(std::vector<AuditedReport>& reports, double tolerance)
      : reports_(reports), tolerance_(tolerance) {}

  std::optional<HostComparison> compare(const std::vector<RankedRun>& runs) {
    HostComparison comparison{ranked(runs)};
    std::set<Place> places;
    for (const RankedRun& each : comparison.runs)
      places.insert(place_of(reports_[each.report], run_of(each)));
    if (places.size() < kFewestComparedRuns) return std::nullopt;
    blame(comparison);
    return comparison;
  }

 private:
  RunAudit& run_of(const RankedRun& each) const { return reports_[each.report].runs[each.run]; }
  bool is_slow(const RankedRun& each) const { return each.speed < 1 - tolerance_; }

  // A host that is in every run cannot make one stand out.
  size_t fewest_runs_without_a_host(const std::vector<RankedRun>& runs) const {
    std::map<std::string, size_t> runs_of_host;
    for (const RankedRun& each : runs) {
      for (const std::string& host : run_of(each).hosts) ++runs_of_host[host];
    }
    size_t fewest = runs.size();
    for (const auto& [host, count] : runs_of_host) {
      if (count < runs.size()) fewest = std::min(fewest, runs.size() - count);
    }
    return fewest;
  }

  // One bad host of four slows half of all pairs, so the median run may be no healthy one. The
  // upper quartile of speed is the reference instead, or a faster run if one host could slow that.
  std::map<uint64_t, double> healthy_times(const std::vector<RankedRun>& runs) const {
    const size_t surely_healthy = fewest_runs_without_a_host(runs);
    std::map<uint64_t, std::vector<double>> times;
    for (const RankedRun& each : runs) {
      for (const SweepPoint& point : run_of(each).analysis().points) {
        if (point.time_us > 0) times[point.bytes].push_back(point.time_us);
      }
    }
    std::map<uint64_t, double> healthy;
    for (auto& [bytes, all] : times) {
      if (all.size() < kFewestComparedRuns) continue;
      std::sort(all.begin(), all.end());
      healthy[bytes] = all[std::min((all.size() + 1) / 4, surely_healthy - 1)];
    }
    return healthy;
  }

  // The median over a few sizes, so that one dip does not make a host slow.
  std::vector<RankedRun> ranked(const std::vector<RankedRun>& runs) const {
    const std::map<uint64_t, double> healthy = healthy_times(runs);
    std::vector<RankedRun> result;
    for (const RankedRun& each : runs) {
      const std::vector<SweepPoint>& points = run_of(each).analysis().points;
      std::vector<double> speeds;
      for (auto point = points.rbegin(); point != points.rend() && speeds.size() < kComparedSizes;
           ++point) {
        const auto found = healthy.find(point->bytes);
        if (found != healthy.end() && point->time_us > 0)
          speeds.push_back(found->second / point->time_us);
      }
      if (speeds.empty()) continue;
      std::sort(speeds.begin(), speeds.end());
      result.push_back({each.report, each.run, speeds[speeds.size() / 2]});
    }
    std::stable_sort(result.begin(), result.end(),
                     [](auto& a, auto& b) { return a.speed < b.speed; });
    return result;
  }

  // A healthy run clears its hosts. Of the others, those in the most slow runs are blamed first,
  // since a partner that ran only with a bad host has shown no fault of its own.
  void blame(HostComparison& comparison) {
    const std::vector<RankedRun>& runs = comparison.runs;
    std::map<std::string, std::vector<size_t>> slow_runs_of_host;
    for (size_t at = 0; at < runs.size(); ++at) {  // The slow ones come first.
      for (const std::string& host : run_of(runs[at]).hosts) {
        is_slow(runs[at]) ? slow_runs_of_host[host].push_back(at)
                          : void(slow_runs_of_host.erase(host));
      }
    }
    std::map<std::vector<size_t>, std::vector<std::string>> alike;
    for (const auto& [host, slow_runs] : slow_runs_of_host) alike[slow_runs].push_back(host);
    std::vector<std::pair<std::vector<size_t>, std::vector<std::string>>> suspects(alike.begin(),
                                                                                   alike.end());
    std::stable_sort(suspects.begin(), suspects.end(),
                     [](auto& a, auto& b) { return a.first.size() > b.first.size(); });
    std::vector<bool> is_explained(runs.size());
    for (const auto& [slow_runs, hosts] : suspects) {
      if (std::all_of(slow_runs.begin(), slow_runs.end(),
                      [&](size_t at) { return is_explained[at]; }))
        continue;
      for (const size_t at : slow_runs) is_explained[at] = true;
      add_finding(hosts, runs[slow_runs[0]], slow_runs.size());
      comparison.slow_hosts.insert(comparison.slow_hosts.end(), hosts.begin(), hosts.end());
    }
    for (size_t at = 0; at < runs.size() && is_slow(runs[at]); ++at) {
      if (!is_explained[at]) comparison.notes.push_back(describe_unexplained(runs[at]));
    }
  }

  void add_finding(const std::vector<std::string>& hosts, const RankedRun& slowest, size_t runs) {
    const bool is_one = hosts.size() == 1;
    const std::string message = fmt::format(
        "{}{} is slow: {} {:.0f}% of a healthy run's speed; {}", is_one ? "" : "at least one of ",
        hosts_text(hosts, ""),
        runs == 1 ? "this run reaches"
                  : fmt::format("all {} of its runs are, and this one reaches", runs),
        100 * slowest.speed,
        is_one ? "check its links and GPUs" : "run each with a healthy host to tell them apart");
    RunAudit& run = run_of(slowest);
    run.findings.push_back({FindingKind::SlowHost, run.line, message});
    ++reports_[slowest.report].findings;
  }

  std::string describe_unexplained(const RankedRun& each) const {
    const RunAudit& run = run_of(each);
    return fmt::format("The run {} {} reaches {:.0f}% of a healthy run's speed, but {}.",
                       run.hosts.empty() ? "in" : "on",
                       hosts_text(run.hosts, reports_[each.report].name), 100 * each.speed,
                       run.hosts.empty() ? "its report names no host"
                       : run.hosts.size() == 1
                           ? "that host is healthy in another. Repeat it, and check what else "
                             "the host was doing"
                           : "each of its hosts is healthy in another. Repeat it, and check the "
                             "links between them");
  }

  std::vector<AuditedReport>& reports_;
  double tolerance_;
};

// The runs of one test.
struct TestRuns {
  const RunAudit* first = nullptr;
  std::set<Place> places;
  size_t count = 0;
};
using RunsByTest = std::map<decltype(test_of({})), TestRuns>;

const char* difference_between(const RunAudit& a, const RunAudit& b) {
  if (a.identity.collective != b.identity.collective ||
      a.identity.candidates != b.identity.candidates)
    return "collective";
  if (a.hosts.size() != b.hosts.size()) return "number of hosts";
  if (a.identity.ranks != b.identity.ranks) return "number of ranks";
  if (a.library != b.library) return "library";
  return a.first_row->redop != b.first_row->redop ? "operator" : "element size";
}

std::string why_uncompared(const RunAudit& run, const RunsByTest& tests) {
  if (!run.first_row || run.analysis().points.empty()) return "no row has a right result";
  const TestRuns& own = tests.at(test_of(run));
  if (own.places.size() >= kFewestComparedRuns) return "fewer than three hosts ran the same sizes";
  const TestRuns* usual = &own;
  for (const auto& [test, other] : tests) {
    if (other.first->identity.collective == run.identity.collective &&
        other.places.size() > usual->places.size())
      usual = &other;
  }
  if (usual != &own) {
    return fmt::format("{} differs in its {} from the {} of {}", title_of(run),
                       difference_between(run, *usual->first), counted(usual->count, "run"),
                       title_of(*usual->first));
  }
  if (own.count < kFewestComparedRuns) return "the same test ran fewer than three times";
  return "the same test ran on fewer than three sets of hosts; if these are different machines, "
         "give each a host name of its own";
}

}  // namespace

std::vector<HostComparison> compare_hosts(std::vector<AuditedReport>& reports, double tolerance) {
  std::map<decltype(test_of({})), size_t> group_of_test;
  std::vector<std::vector<RankedRun>> groups;
  for (size_t report = 0; report < reports.size(); ++report) {
    const std::span<const RunAudit> runs = reports[report].runs_with_curves();
    for (size_t run = 0; run < runs.size(); ++run) {
      if (!runs[run].first_row) continue;
      const auto [entry, is_new] = group_of_test.try_emplace(test_of(runs[run]), groups.size());
      if (is_new) groups.emplace_back();
      groups[entry->second].push_back({report, run});
    }
  }
  std::vector<HostComparison> comparisons;
  for (const std::vector<RankedRun>& group : groups) {
    if (auto found = HostComparer(reports, tolerance).compare(group))
      comparisons.push_back(std::move(*found));
  }
  return comparisons;
}

std::vector<std::string> describe_uncompared_runs(const AuditSummary& summary) {
  const std::vector<AuditedReport>& reports = summary.reports;
  RunsByTest tests;
  std::set<Place> places;
  for (const AuditedReport& report : reports) {
    for (const RunAudit& run : report.runs_with_curves()) {
      places.insert(place_of(report, run));
      if (!run.first_row) continue;
      TestRuns& test = tests.try_emplace(test_of(run), TestRuns{&run, {}}).first->second;
      test.places.insert(place_of(report, run));
      ++test.count;
    }
  }
  if (std::max(reports.size(), places.size()) < kFewestComparedRuns) return {};
  std::set<std::pair<size_t, size_t>> compared;
  for (const HostComparison& comparison : summary.host_comparisons) {
    for (const RankedRun& each : comparison.runs) compared.emplace(each.report, each.run);
  }
  std::map<std::string, std::vector<std::string>> runs_by_reason;
  std::vector<std::string> lines;
  for (size_t at = 0; at < reports.size(); ++at) {
    const AuditedReport& report = reports[at];
    for (size_t index = 0; index < report.curves_kept; ++index) {
      if (compared.contains({at, index})) continue;
      const RunAudit& run = report.runs[index];
      runs_by_reason[why_uncompared(run, tests)].push_back(
          fmt::format("{}:{} ({})", report.name, run.line, hosts_text(run.hosts, "no host named")));
    }
    if (const uint64_t past = report.runs.size() + report.unlisted_runs - report.curves_kept) {
      lines.push_back(
          fmt::format("The last {} of {}: only its first {} are compared; split the file.",
                      counted(past, "run"), report.name, report.curves_kept));
    }
  }
  for (const auto& [reason, runs] : runs_by_reason)
    lines.push_back(fmt::format("{}: {}.", hosts_text(runs, ""), reason));
  return lines;
}

std::string hosts_text(const std::vector<std::string>& hosts, const std::string& file) {
  std::string text = hosts.empty() ? file : "";
  for (size_t at = 0; at < std::min(hosts.size(), kMostNamedHosts); ++at) {
    text += (at == 0 ? "" : ", ") + hosts[at];
  }
  if (hosts.size() <= kMostNamedHosts) return text;
  return fmt::format("{} and {} more", text, hosts.size() - kMostNamedHosts);
}

}  // namespace tutti::cli
