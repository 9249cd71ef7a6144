#include "status/findings.h"

#include <algorithm>
#include <ranges>

#include "control/health/wait_graph.h"
#include "control/messages/wording.h"
#include "status/stragglers.h"

namespace tutti::cli::status {
namespace {

// Shorter waits are part of any running job.
constexpr uint32_t kLongWaitMilliseconds = 1000;
constexpr size_t kMaxWaitsDiagnosed = 64;
constexpr size_t kMaxDetails = 3;

// Buffers let a sender run far ahead, and it then waits while a slower rank works through them.
bool is_catching_up(const Communicator& communicator, int rank, const CallRecord& awaited,
                    const std::vector<int>& waiters) {
  const RankReport report = communicator.report_on(rank);
  const auto activity = communicator.activity.find(rank);
  if (report.wait || activity == communicator.activity.end() ||
      activity->second.windows.front().back().calls == 0) {
    return false;
  }
  if (awaited.is_collective())
    return report.tally.last_call.is_collective() && report.tally.collectives < awaited.number;
  return awaited.kind == Collective::Send &&
         std::ranges::any_of(report.calls, [&](const CallRecord& call) {
           return call.kind == Collective::Recv && std::ranges::binary_search(waiters, call.peer);
         });
}

class Examiner {
 public:
  explicit Examiner(const Job& job) : job_(job) {}

  std::vector<Finding> examine() {
    for (const Communicator& each : job_.communicators) {
      each.fault ? explain_fault(each) : explain_waits(each);
    }
    for (const Founding& each : job_.foundings) explain_founding(each);
    for (const Communicator& each : job_.communicators) note_absences(each);
    for (const Silence& each : job_.silences) note_silence(each);
    return std::move(findings_);
  }

 private:
  std::string describe(const RankReport& report) const {
    if (job_.is_live || report.first_hand || report.standing.presence != Presence::Present) {
      return describe_activity(report);
    }
    const CallRecord& last = report.tally.last_call;
    return fmt::format(
        "{} left no dump, so it was stopped, killed or cut off{}", name_of(report),
        last.number == 0 ? "" : ", and its last call that is known was " + describe_call(last));
  }

  void suspect(Finding& finding, const Communicator& communicator, int rank) {
    const RankReport report = communicator.report_on(rank);
    finding.suspects.push_back(
        {communicator.id, rank, report.member, report.wait || report.distraction});
    if (finding.details.size() < kMaxDetails) finding.details.push_back(describe(report));
    explained_.insert(report.member.process_key);
  }

  void explain_fault(const Communicator& communicator) {
    const Fault& fault = *communicator.fault;
    Finding finding{"fault", true, communicator.id, fault.message, {}, {}};
    if (fault.culprit >= 0 && fault.culprit < communicator.size) {
      suspect(finding, communicator, fault.culprit);
    }
    findings_.push_back(std::move(finding));
    if (fault.code == ncclInvalidUsage) find_odd_call(communicator);
  }

  // The ranks that made each variant of one call.
  using Sides = std::map<Stamp, std::pair<CallRecord, std::vector<int>>>;

  // A copy of plain bytes agrees with that of any type, so its ranks take no side.
  static void drop_sides_that_agree_with_all(Sides& sides) {
    std::vector<Stamp> stamps;
    for (const auto& [stamp, side] : sides) stamps.push_back(stamp);
    std::erase_if(sides, [&](const auto& entry) {
      return std::all_of(stamps.begin(), stamps.end(),
                         [&](Stamp other) { return stamps_agree(entry.first, other); });
    });
  }

  // A mismatch names two ranks, and the journals show which of them the others side with.
  void find_odd_call(const Communicator& communicator) {
    std::map<uint64_t, Sides> calls;
    for (const auto& [rank, report] : communicator.ranks) {
      for (const CallRecord& call : report.calls) {
        if (!call.is_collective()) continue;
        auto& side = calls[call.number][call.stamp];
        side.first = call;
        side.second.push_back(rank);
      }
    }
    for (auto& [number, sides] : calls) drop_sides_that_agree_with_all(sides);
    const auto odd = std::find_if(calls.begin(), calls.end(),
                                  [](const auto& entry) { return entry.second.size() > 1; });
    if (odd == calls.end()) return;
    Finding finding{"mismatch",
                    true,
                    communicator.id,
                    fmt::format("the journals differ in call {}", odd->first),
                    {},
                    {}};
    size_t most = 0;
    for (const auto& [stamp, side] : odd->second) most = std::max(most, side.second.size());
    for (const auto& [stamp, side] : odd->second) {
      if (finding.details.size() <= kMaxDetails) {
        finding.details.push_back(
            fmt::format("{} made {}", list_ranks(side.second), describe_call(side.first)));
      }
      if (side.second.size() == most && most > 1) continue;
      for (const int rank : side.second) {
        finding.suspects.push_back({communicator.id, rank, communicator.report_on(rank).member});
      }
    }
    findings_.push_back(std::move(finding));
  }

  void explain_waits(const Communicator& communicator) {
    std::vector<const RankReport*> waiters;
    for (const auto& [rank, report] : communicator.ranks) {
      if (report.wait) waiters.push_back(&report);
    }
    std::stable_sort(waiters.begin(), waiters.end(), [](const auto* a, const auto* b) {
      return a->wait->milliseconds > b->wait->milliseconds;
    });
    struct Group {
      const RankReport* longest;
      Diagnosis diagnosis;
      std::vector<int> ranks;
    };
    WaitGraph graph(communicator.size, communicator.counts_replays,
                    [&](int rank) { return communicator.report_on(rank); });
    std::map<std::pair<uint64_t, int>, int> root_of_wait;
    std::map<int, Group> groups;
    for (const RankReport* waiter : waiters) {
      const WaitReport& wait = *waiter->wait;
      const auto key = wait.call.is_collective() ? std::pair(wait.call.number, -1)
                                                 : std::pair(uint64_t{0}, wait.absent.front());
      if (!root_of_wait.contains(key)) {
        if (++diagnoses_ > kMaxWaitsDiagnosed) continue;
        const Diagnosis diagnosis = graph.diagnose(waiter->rank, wait.call, wait.absent);
        root_of_wait[key] = diagnosis.root_cause;
        groups.try_emplace(diagnosis.root_cause, Group{waiter, diagnosis, {}});
      }
      groups.at(root_of_wait[key]).ranks.push_back(waiter->rank);
    }
    for (auto& [root, group] : groups) {
      std::sort(group.ranks.begin(), group.ranks.end());
      explain_wait(communicator, *group.longest, group.diagnosis, group.ranks);
    }
  }

  void explain_wait(const Communicator& communicator, const RankReport& longest,
                    const Diagnosis& diagnosis, const std::vector<int>& waiters) {
    const WaitReport& wait = *longest.wait;
    const bool is_long = wait.milliseconds >= kLongWaitMilliseconds &&
                         !is_catching_up(communicator, diagnosis.root_cause, wait.call, waiters);
    Finding finding{diagnosis.cycle.empty() ? "wait" : "deadlock",
                    is_long || !job_.is_live,
                    communicator.id,
                    "",
                    {},
                    {}};
    // Processes answer one after another, so short waits in a running job may seem to form a cycle.
    if (!finding.is_problem && !diagnosis.cycle.empty()) return;
    const bool root_is_missing =
        std::count(diagnosis.missing.begin(), diagnosis.missing.end(), diagnosis.root_cause) > 0;
    std::vector<int> suspects =
        root_is_missing ? diagnosis.missing : std::vector{diagnosis.root_cause};
    if (diagnosis.cycle.empty()) {
      finding.text = fmt::format("{} {} for {}", list_ranks(waiters),
                                 waiters.size() == 1 ? "waits" : "wait", list_ranks(suspects));
    } else {
      suspects = diagnosis.cycle;
      const auto is_in_this_call = [&](int rank) {
        const auto other = communicator.report_on(rank).wait;
        return other && other->call.is_collective() && other->call.number == wait.call.number;
      };
      finding.text = describe_cycle(list_ranks(suspects),
                                    std::all_of(suspects.begin(), suspects.end(), is_in_this_call));
    }
    finding.text += fmt::format("; rank {} has waited {:.1f} s in {}", longest.rank,
                                wait.milliseconds / 1e3, describe_call(wait.call));
    for (const int rank : suspects) suspect(finding, communicator, rank);
    if (diagnosis.cycle.empty() &&
        finding.suspects.front().process.process_key == longest.member.process_key) {
      finding.details.push_back(fmt::format("they are in one process, and {}", kGroupAdvice));
    }
    findings_.push_back(std::move(finding));
  }

  void explain_founding(const Founding& founding) {
    const FoundingReport& view = founding.view;
    Finding finding{"init",
                    view.milliseconds >= kLongWaitMilliseconds || !job_.is_live,
                    view.parent,
                    fmt::format("{} of {} ranks has waited {:.1f} s", view.purpose, view.size,
                                view.milliseconds / 1e3),
                    {},
                    {}};
    if (!view.silent_host.empty()) {
      finding.text += fmt::format(" for {}, which does not answer", view.silent_host);
    } else if (!view.absent.empty()) {
      finding.text += " for " + list_ranks(view.absent, size_t(std::max(view.absent_count, 0)));
    }
    const auto parent =
        std::find_if(job_.communicators.begin(), job_.communicators.end(),
                     [&](const Communicator& each) { return each.id == view.parent; });
    for (const int rank : view.absent) {
      if (parent != job_.communicators.end() && rank >= 0 && rank < parent->size) {
        suspect(finding, *parent, rank);
      } else {
        const auto known = founding.ranks.find(rank);
        finding.suspects.push_back(
            {0, rank, known == founding.ranks.end() ? Member{} : known->second});
      }
    }
    if (finding.details.empty() && !view.absent.empty()) {
      finding.details.emplace_back(
          "check that each has started, is not stopped, and passes the same unique id");
    }
    findings_.push_back(std::move(finding));
  }

  // Ranks that nobody waits for yet.
  void note_absences(const Communicator& communicator) {
    for (const bool stopped : {true, false}) {
      std::vector<int> ranks;
      for (const auto& [rank, report] : communicator.ranks) {
        // Programs exit on an error, so a rank that lived to see a fault is no cause of it.
        const bool went_after_fault =
            job_.witnesses.contains(report.member.process_key) ||
            (communicator.fault && communicator.fault->code != ncclRemoteError);
        if ((stopped ? report.stopped() : report.standing.casualty() && !went_after_fault) &&
            !explained_.contains(report.member.process_key)) {
          ranks.push_back(rank);
        }
      }
      if (ranks.empty()) continue;
      const char* verb = ranks.size() == 1 ? "is" : "are";
      Finding finding{
          stopped ? "stopped" : "departure",
          true,
          communicator.id,
          fmt::format("{} {} {}", list_ranks(ranks), verb, stopped ? "stopped" : "gone"),
          {},
          {}};
      for (const int rank : ranks) suspect(finding, communicator, rank);
      findings_.push_back(std::move(finding));
    }
  }

  void note_silence(const Silence& silence) {
    const Member& process = silence.process;
    const bool stopped = silence.cause == Silence::Cause::Stopped;
    if (!stopped && explained_.contains(process.process_key)) return;
    std::string fate = "does not answer, so it is stopped or cut off";
    if (stopped) fate = "is stopped, by a signal or a debugger; SIGCONT resumes it";
    if (!silence.detail.empty()) fate = fmt::format("cannot be asked ({})", silence.detail);
    findings_.push_back({stopped ? "stopped" : "no_answer",
                         true,
                         0,
                         fmt::format("pid {} on host {} {}", process.pid, process.host_name, fate),
                         {},
                         {{0, -1, process}}});
  }

  const Job& job_;
  std::vector<Finding> findings_;
  std::set<uint64_t> explained_;  // Processes that a finding has named.
  size_t diagnoses_ = 0;
};

bool has_final_suspect(const Finding& finding) {
  return std::any_of(finding.suspects.begin(), finding.suspects.end(),
                     [](const Suspect& each) { return !each.waits_itself; });
}

// Users know a rank by its number in the whole job, and not in a group of a few.
Suspect in_largest_communicator(const Job& job, Suspect suspect) {
  const auto seats = job.seats.find(suspect.process.process_key);
  if (seats == job.seats.end()) return suspect;
  const auto [index, rank] = std::ranges::max(
      seats->second, {}, [&](const auto& seat) { return job.communicators[seat.first].size; });
  // With several ranks in a process, it is unknown which of them is the same.
  if (std::ranges::count(std::views::keys(seats->second), index) > 1) return suspect;
  return {job.communicators[index].id, rank, suspect.process};
}

}  // namespace

bool Verdict::is_healthy() const {
  return std::none_of(findings.begin(), findings.end(),
                      [](const Finding& each) { return each.is_problem; });
}

Verdict examine(const Job& job) {
  Verdict verdict{Examiner(job).examine(), {}};
  auto& findings = verdict.findings;
  const auto weight = [](const Finding& each) {
    const bool is_fault = each.kind == std::string_view("fault");
    return std::tuple(each.is_problem, is_fault, has_final_suspect(each));
  };
  std::stable_sort(findings.begin(), findings.end(),
                   [&](const Finding& a, const Finding& b) { return weight(a) > weight(b); });
  // What stops a job matters more than what slowed it down before.
  if (verdict.is_healthy()) {
    const std::vector<Finding> stragglers = find_stragglers(job);
    findings.insert(findings.begin(), stragglers.begin(), stragglers.end());
  }
  // A rank that waits itself is worth a look only where the waits have no end.
  const bool waits_end = std::any_of(findings.begin(), findings.end(), [](const Finding& each) {
    return each.is_problem && has_final_suspect(each);
  });
  std::set<uint64_t> named;
  for (const Finding& finding : findings) {
    const bool is_fault = finding.kind == std::string_view("fault");
    for (const Suspect& each : finding.suspects) {
      if (!finding.is_problem && !finding.delay) continue;
      if (each.waits_itself && waits_end && !is_fault) continue;
      if (each.process.pid == 0 || named.insert(each.process.process_key).second) {
        verdict.look_at.push_back(finding.delay ? in_largest_communicator(job, each) : each);
      }
    }
  }
  return verdict;
}

}  // namespace tutti::cli::status
