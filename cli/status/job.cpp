#include "status/job.h"

#include <algorithm>
#include <tuple>

#include "control/rendezvous.h"

namespace tutti::cli::status {
namespace {

// Sets of keys, each named by one of its members.
class Clusters {
 public:
  uint64_t name_of(uint64_t key) {
    uint64_t name = key;
    for (auto up = parents_.find(name); up != parents_.end(); up = parents_.find(name)) {
      name = up->second;
    }
    while (key != name) key = std::exchange(parents_[key], name);
    return name;
  }
  void join(uint64_t a, uint64_t b) {
    const uint64_t first = name_of(a);
    if (const uint64_t second = name_of(b); second != first) parents_[second] = first;
  }

 private:
  std::map<uint64_t, uint64_t> parents_;
};

class Assembly {
 public:
  void add(const wire::Dump& testimony) {
    const ProcessReport& report = testimony.report;
    job_.unix_milliseconds = std::max(job_.unix_milliseconds, report.unix_milliseconds);
    job_.processes.emplace(report.process.process_key, report.process);
    if (!testimony.reason.empty()) job_.reasons.insert(testimony.reason);
    for (const CommunicatorReport& each : report.communicators) add_communicator(each, report);
    for (const FoundingReport& each : report.foundings) add_founding(each, report.process);
  }

  Job finish(const Evidence& evidence) {
    job_.is_live = evidence.is_live;
    for (const Silence& silence : evidence.silences) add_silence(silence);
    for (const RankActivity& activity : evidence.activity) {
      const auto found = communicators_.find(activity.communicator);
      if (found != communicators_.end() && found->second.ranks.contains(activity.rank))
        found->second.activity.emplace(activity.rank, activity);
    }
    for (auto& [id, communicator] : communicators_) {
      for (auto& [rank, report] : communicator.ranks) tidy(report, communicator.size);
      job_.communicators.push_back(std::move(communicator));
    }
    const auto weight = [](const Communicator& each) {
      const auto waits = [](const auto& entry) { return entry.second.wait.has_value(); };
      return std::tuple(each.fault.has_value(),
                        std::any_of(each.ranks.begin(), each.ranks.end(), waits), each.size);
    };
    std::stable_sort(job_.communicators.begin(), job_.communicators.end(),
                     [&](const auto& a, const auto& b) { return weight(a) > weight(b); });
    for (size_t index = 0; index < job_.communicators.size(); ++index) {
      const Communicator& each = job_.communicators[index];
      for (const auto& [rank, activity] : each.activity) {
        job_.seats[each.ranks.at(rank).member.process_key].emplace_back(index, rank);
      }
    }
    for (auto& [meeting, founding] : foundings_) job_.foundings.push_back(std::move(founding));
    return std::move(job_);
  }

 private:
  // Of several reports on one rank, the one with the highest counts.
  using Credit = std::tuple<bool, uint64_t, bool, uint64_t>;

  void add_communicator(const CommunicatorReport& report, const ProcessReport& author) {
    if (report.size < 1 || report.size > kMaxRanks) return;
    Communicator& communicator =
        communicators_.try_emplace(report.id, Communicator{report.id, report.size, false, {}, {}})
            .first->second;
    communicator.counts_replays |= report.counts_replays;
    if (report.fault) job_.witnesses.insert(author.process.process_key);
    // A fault that names a rank says more than the ones that follow from it.
    if (report.fault && (!communicator.fault || communicator.fault->culprit < 0)) {
      communicator.fault = report.fault;
    }
    for (const RankReport& each : report.ranks) {
      if (each.rank < 0 || each.rank >= communicator.size) continue;
      const Credit credit{each.first_hand, each.tally.calls,
                          each.member.process_key == author.process.process_key,
                          author.unix_milliseconds};
      RankReport& merged = communicator.ranks[each.rank];
      const Standing standing =
          each.standing.presence > merged.standing.presence ? each.standing : merged.standing;
      if (Credit& best = credits_[{report.id, each.rank}]; credit >= best) {
        best = credit;
        merged = each;
      }
      merged.standing = standing;
      job_.processes.emplace(each.member.process_key, each.member);
    }
  }

  void add_founding(const FoundingReport& report, const Member& process) {
    const auto weight = [](const FoundingReport& each) {
      return std::pair(each.absent_count > 0 || !each.silent_host.empty(), each.milliseconds);
    };
    Founding& founding = foundings_[report.meeting];
    if (weight(report) >= weight(founding.view)) founding.view = report;
    if (report.rank >= 0) founding.ranks.emplace(report.rank, process);
  }

  void add_silence(const Silence& silence) {
    job_.processes.emplace(silence.process.process_key, silence.process);
    if (silence.cause != Silence::Cause::Failed) stopped_.insert(silence.process.process_key);
    job_.silences.push_back(silence);
  }

  void tidy(RankReport& report, int size) {
    // Its host may have spoken just after it was stopped.
    if (report.first_hand && stopped_.contains(report.member.process_key)) {
      report.silent_milliseconds = std::max(report.silent_milliseconds, RankReport::kStoppedAfter);
    }
    if (report.standing.gone()) {
      std::erase_if(job_.silences, [&](const Silence& each) {
        return each.process.process_key == report.member.process_key &&
               each.cause == Silence::Cause::Failed;
      });
    }
    if (report.wait) {
      std::erase_if(report.wait->absent, [&](int rank) { return rank < 0 || rank >= size; });
    }
    if (report.standing.gone() || report.stopped() ||
        (report.wait && report.wait->absent.empty())) {
      report.wait.reset();
      report.distraction.reset();
    }
  }

  Job job_;
  std::map<uint64_t, Communicator> communicators_;
  std::map<std::pair<uint64_t, int>, Credit> credits_;
  std::map<uint64_t, Founding> foundings_;
  std::set<uint64_t> stopped_;
};

}  // namespace

RankReport Communicator::report_on(int rank) const {
  if (const auto found = ranks.find(rank); found != ranks.end()) return found->second;
  RankReport unknown;
  unknown.rank = rank;
  return unknown;
}

uint64_t Communicator::most_collectives() const {
  uint64_t most = 0;
  for (const auto& [rank, report] : ranks) most = std::max(most, report.tally.collectives);
  return most;
}

std::vector<Job> assemble_jobs(const Evidence& evidence) {
  Clusters clusters;
  for (const wire::Dump& testimony : evidence.testimonies) {
    const uint64_t process = testimony.report.process.process_key;
    if (evidence.is_live) clusters.join(0, process);
    for (const auto& each : testimony.report.foundings) clusters.join(each.meeting, process);
    for (const CommunicatorReport& each : testimony.report.communicators) {
      clusters.join(each.id, process);
      for (const RankReport& rank : each.ranks) clusters.join(each.id, rank.member.process_key);
    }
  }
  std::map<uint64_t, Assembly> assemblies;
  for (const wire::Dump& testimony : evidence.testimonies) {
    assemblies[clusters.name_of(testimony.report.process.process_key)].add(testimony);
  }
  std::vector<Job> jobs;
  jobs.reserve(assemblies.size());
  for (auto& [name, assembly] : assemblies) jobs.push_back(assembly.finish(evidence));
  std::stable_sort(jobs.begin(), jobs.end(), [](const Job& a, const Job& b) {
    return a.unix_milliseconds > b.unix_milliseconds;
  });
  return jobs;
}

const char* state_of(const RankReport& report) noexcept {
  constexpr std::array kWords{"",        "revoked",   "gone",       "finalized",
                              "died",    "destroyed", "exited",     "left",
                              "aborted", "died",      "unreachable"};
  static_assert(kWords.size() == size_t(Presence::Unreachable) + 1);
  if (report.standing.presence != Presence::Present) {
    return kWords[size_t(report.standing.presence)];
  }
  if (!report.first_hand) return "unknown";
  if (report.stopped()) return "stopped";
  return report.wait || report.distraction ? "waiting" : "running";
}

}  // namespace tutti::cli::status
