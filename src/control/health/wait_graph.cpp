#include "control/health/wait_graph.h"

#include <algorithm>
#include <set>

namespace tutti {

Suspicion suspicion_of(const RankReport& report, uint64_t number) noexcept {
  // It may have made the call since it was last heard of. A rank that does wait for it fails soon.
  if (report.standing.presence == Presence::Gone) return Suspicion::Slight;
  if (report.standing.presence != Presence::Present) {
    return report.tally.collectives < number || number == 0 || report.standing.casualty()
               ? Suspicion::Certain
               : Suspicion::Slight;
  }
  if (!report.first_hand) return Suspicion::Unanswered;
  const bool has_made_call = number != 0 && report.tally.collectives >= number;
  return has_made_call && !report.stopped() && !report.wait ? Suspicion::Slight
                                                            : Suspicion::Certain;
}

WaitGraph::WaitGraph(int size, bool counts_replays, Source source)
    : size_(size), counts_replays_(counts_replays), source_(std::move(source)) {}

const RankReport& WaitGraph::report_on(int rank) {
  const auto known = reports_.find(rank);
  return known != reports_.end() ? known->second : reports_[rank] = source_(rank);
}

Diagnosis WaitGraph::diagnose(int waiter, const CallRecord& call, std::span<const int> absent) {
  report_on(waiter);
  reports_[waiter].wait = {call, 0, int(absent.size()), {absent.begin(), absent.end()}};
  number_ = counts_replays_ && call.is_collective() ? call.number : 0;

  Diagnosis diagnosis;
  if (call.is_collective()) diagnosis.missing = find_missing(absent);
  if (diagnosis.missing.empty()) diagnosis.missing.assign(absent.begin(), absent.end());
  const std::vector<int> ends = most_suspect(
      find_ends(diagnosis.missing, [this](int rank) { return !awaited_by(rank).empty(); }));
  if (ends.empty()) diagnosis.cycle = find_cycle(diagnosis.missing.front());
  diagnosis.root_cause = ends.empty() ? diagnosis.cycle.front() : ends.front();
  // Setup steps have no numbers, so these waits may be of different steps. They cannot deadlock.
  const auto is_in_setup = [this](int rank) {
    const auto& wait = report_on(rank).wait;
    return wait && wait->call.number == kSetupCallNumber;
  };
  if (ends.empty() && std::all_of(diagnosis.cycle.begin(), diagnosis.cycle.end(), is_in_setup)) {
    diagnosis.cycle.clear();
    diagnosis.root_cause = diagnosis.missing.front();
  }
  return diagnosis;
}

std::vector<int> WaitGraph::awaited_by(int rank) {
  const RankReport& report = report_on(rank);
  std::vector<int> awaited;
  if (report.wait) {
    awaited = report.wait->absent;
    std::erase_if(awaited, [this](int each) { return each < 0 || each >= size_; });
  } else if (report.distraction) {
    if (first_rank_of_process_.empty()) {
      for (int each = 0; each < size_; ++each) {
        first_rank_of_process_.emplace(report_on(each).member.process_key, each);
      }
    }
    for (const uint64_t process : report.distraction->awaited_processes) {
      const auto found = first_rank_of_process_.find(process);
      if (found != first_rank_of_process_.end() && process != report.member.process_key) {
        awaited.push_back(found->second);
      }
    }
  }
  return awaited;
}

bool WaitGraph::waits_in_collective(int rank) {
  const auto& wait = report_on(rank).wait;
  return wait && wait->call.is_collective();
}

std::vector<int> WaitGraph::find_missing(std::span<const int> absent) {
  std::vector<int> missing =
      find_ends(absent, [this](int rank) { return waits_in_collective(rank); });
  // Lists of absent ranks are cut short, and a ring shows only the first gap upstream.
  for (int rank = 0; number_ != 0 && rank < size_; ++rank) {
    if (waits_in_collective(rank)) continue;
    const RankReport& report = report_on(rank);
    const bool is_behind = report.tally.collectives < number_;
    if (is_behind || report.stopped() || !report.first_hand) missing.push_back(rank);
  }
  std::sort(missing.begin(), missing.end());
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  return most_suspect(missing);
}

std::vector<int> WaitGraph::most_suspect(const std::vector<int>& ranks) {
  std::map<Suspicion, std::vector<int>> classes;
  for (const int rank : ranks) classes[suspicion_of(report_on(rank), number_)].push_back(rank);
  return classes.empty() ? std::vector<int>{} : classes.begin()->second;
}

std::vector<int> WaitGraph::find_ends(std::span<const int> start,
                                      const std::function<bool(int)>& passes) {
  std::vector<int> queue(start.begin(), start.end());
  std::set<int> seen(start.begin(), start.end());
  std::vector<int> ends;
  for (size_t next = 0; next < queue.size(); ++next) {
    const int rank = queue[next];
    if (!passes(rank)) {
      ends.push_back(rank);
      continue;
    }
    for (const int each : awaited_by(rank)) {
      if (seen.insert(each).second) queue.push_back(each);
    }
  }
  return ends;
}

std::vector<int> WaitGraph::find_cycle(int start) {
  std::vector<int> path;
  std::set<int> seen;
  int rank = start;
  while (seen.insert(rank).second) {
    path.push_back(rank);
    const std::vector<int> awaited = awaited_by(rank);
    if (!awaited.empty()) rank = awaited.front();
  }
  path.erase(path.begin(), std::find(path.begin(), path.end(), rank));
  std::sort(path.begin(), path.end());
  return path;
}

}  // namespace tutti
