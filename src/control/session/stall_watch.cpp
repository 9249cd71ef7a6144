#include "control/session/stall_watch.h"

#include <bit>

#include "control/messages/wording.h"

namespace tutti {
namespace {

constexpr int kStrikesToBeOut = 3;
constexpr size_t kMaxRanksDescribed = 3;
// By now a rank that was stopped before the wait began shows as such, and other waits are noted.
constexpr double kLongWaitSeconds = 0.5;
// Other hosts are asked ahead of a report, so that their answers are there when it is due.
constexpr double kCensusLeadSeconds = 1;
// A census costs a connection to every host, so only the first hosts take one when it is due. The
// others follow in waves of doubling size, unless they have heard of a report or a fault by then.
constexpr size_t kHostsInFirstWave = 8;
constexpr double kSecondsBetweenReportWaves = 3;
constexpr double kSecondsBetweenTimeoutWaves = 0.15;
constexpr double kLeastDeliverySeconds = 2;
constexpr double kEndlessSeconds = 1e9;

template <typename List>
bool lists_rank(const List& ranks, int rank) {
  return std::find(ranks.begin(), ranks.end(), rank) != ranks.end();
}

int wave_of(const Roster& roster, int rank) {
  std::set<uint64_t> earlier_hosts;
  for (int each = 0; !roster.same_host(each, rank); ++each) {
    earlier_hosts.insert(roster.member(each).host_key);
  }
  return int(std::bit_width(earlier_hosts.size() / kHostsInFirstWave));
}

double or_endless(double seconds) noexcept { return seconds > 0 ? seconds : kEndlessSeconds; }

}  // namespace

bool Strikes::is_out(int rank, const CallRecord& wait, double patience_seconds) {
  Count& count = counts_[{rank, wait.kind, wait.number}];
  return ++count.strikes >= kStrikesToBeOut &&
         seconds_since(count.first + kControlTick) >= patience_seconds;
}

StallWatch::StallWatch(Site& site, int rank, const Settings& settings)
    : site_(site),
      rank_(rank),
      stall_seconds_(or_endless(settings.stall_seconds)),
      timeout_seconds_(or_endless(settings.timeout_seconds)),
      delivery_seconds_(std::max(kLeastDeliverySeconds, or_endless(settings.unreachable_seconds))),
      shares_no_memory_(settings.shm_disable),
      spans_hosts_(site.block().slots().size() < site.roster().cards.size()),
      wave_(wave_of(site.roster(), rank)) {}

void StallWatch::still_waiting(const Wait& wait) {
  const auto exists = [&](int rank) { return site_.roster().has(rank); };
  const auto& absent = wait.absent_ranks;
  if (absent.empty() || !std::all_of(absent.begin(), absent.end(), exists)) return;
  const CallRecord call{wait.call_number, wait.kind, absent.front(), wait.stamp};
  site_.block().slot_of(rank_)->journal.note_wait(call, absent, wait.since);
  if (blame_departure(wait, call)) return;
  tell_other_communicators(wait, call);
  // While nobody has left, the links between neighbours carry all news.
  if (site_.block().news() != 0 && seconds_since(wait.since) >= kLongWaitSeconds) {
    for (const int rank : absent.first(std::min(absent.size(), kMaxRanksDescribed))) {
      site_.inquiries().probe(rank);
    }
  }
  judge(wait, call);
}

bool StallWatch::blame_departure(const Wait& wait, const CallRecord& call) {
  for (const int rank : wait.absent_ranks) {
    const Presence presence = site_.block().standing(rank).presence;
    if (presence == Presence::Present) continue;
    if (wait.manner != WaitKind::Call && presence != Presence::Revoked) continue;
    const bool under_way = has_bytes_under_way(rank, call);
    if (strikes_.is_out(rank, call, under_way ? delivery_seconds_ : 0) &&
        (!under_way || seconds_since(wait.since) >= delivery_seconds_)) {
      site_.blame_departure(rank, call);
      return true;
    }
  }
  return false;
}

// A rank may finish its part and leave while the network still holds what it sent. If that is less
// than is needed, the end of its data connection tells.
bool StallWatch::has_bytes_under_way(int rank, const CallRecord& call) const {
  const bool over_network =
      !site_.roster().same_host(rank, rank_) || (shares_no_memory_ && site_.heartbeat().compares());
  const Standing standing = site_.block().standing(rank);
  if (!over_network || standing.dead() || standing.presence == Presence::Unreachable) return false;
  if (standing.presence == Presence::Exited && (standing.wait_status & kExitsInMidCall) != 0)
    return false;
  const Tally tally = site_.block().tally(rank);
  if (is_point_to_point(call.kind)) return (tally.receivers & Tally::mark_of(rank_)) != 0;
  return call.is_collective() && tally.collectives >= call.number;
}

void StallWatch::tell_other_communicators(const Wait& wait, const CallRecord& call) {
  if (site_.hub().residents().size() == 1) return;
  const Roster& roster = site_.roster();
  const auto& absent = wait.absent_ranks;
  Distraction distraction{fmt::format("{} of communicator {:#x} for that one's {}",
                                      describe_call(call), roster.id, roster.name(absent.front())),
                          {}};
  for (const int rank : absent.first(std::min(absent.size(), WaitReport::kMaxAbsentListed))) {
    distraction.awaited_processes.push_back(roster.member(rank).process_key);
  }
  site_.hub().note_wait(&site_, distraction);
}

Moment StallWatch::schedule_report(const Wait& wait) {
  const uint64_t stalls = site_.block().stalls();
  if (std::exchange(judged_wait_, wait.since) != wait.since) {
    next_report_ = seconds_after(wait.since, stall_seconds_);
  } else if (wave_ > 0 && stalls != stalls_heard_) {
    next_report_ = seconds_after(ControlClock::now(), seconds_since(wait.since) + stall_seconds_);
  }
  stalls_heard_ = stalls;
  return seconds_after(next_report_, wave_ * kSecondsBetweenReportWaves);
}

void StallWatch::judge(const Wait& wait, const CallRecord& call) {
  const double own_limit = wait.manner == WaitKind::LimitedMessage ? 0 : own_timeout_seconds_;
  const double limit = std::min(timeout_seconds_, or_endless(own_limit));
  const Moment deadline = seconds_after(wait.since, limit + wave_ * kSecondsBetweenTimeoutWaves);
  const Moment due = std::min(schedule_report(wait), deadline);
  const Moment now = seconds_after(wait.since, seconds_since(wait.since));  // Less the pauses.
  if (spans_hosts_) {
    const Moment census_due = std::max(seconds_after(due, wave_ == 0 ? -kCensusLeadSeconds : 0),
                                       seconds_after(wait.since, kLongWaitSeconds));
    if (now < census_due || !site_.inquiries().take_census(census_due)) return;
  }
  if (now < due || site_.block().failed()) return;

  WaitGraph graph(site_.roster().size(), site_.heartbeat().compares(),
                  [this](int rank) { return site_.inquiries().report_on(rank); });
  const Diagnosis diagnosis = graph.diagnose(rank_, call, wait.absent_ranks);
  if (now >= deadline) {
    const int culprit = diagnosis.cycle.empty() ? diagnosis.root_cause : -1;
    const std::string stall = describe(wait, call, graph, diagnosis);
    return site_.raise(limit < timeout_seconds_ ? Fault{ncclTimeout, culprit, "timed out: " + stall}
                                                : timeout_fault(culprit, limit, stall));
  }
  HostBlock& block = site_.block();
  if (block.claim_stall_report(diagnosis.root_cause, wait.since, stall_seconds_)) {
    const std::string report = "stall: " + describe(wait, call, graph, diagnosis);
    site_.alert(report);
    site_.note_stall(report);
  }
  next_report_ = block.next_stall_report(diagnosis.root_cause, wait.since, stall_seconds_);
}

std::string StallWatch::describe(const Wait& wait, const CallRecord& call, WaitGraph& graph,
                                 const Diagnosis& diagnosis) const {
  const std::span missing(diagnosis.missing);
  std::string text = fmt::format("{} has waited {:.1f} s on rank {} for {}", describe_call(call),
                                 seconds_since(wait.since), rank_, list_ranks(missing));
  const auto described = missing.first(std::min(missing.size(), kMaxRanksDescribed));
  for (const int rank : described) text += "; " + describe_activity(graph.report_on(rank));
  if (diagnosis.cycle.size() > 1) {
    const auto is_in_this_call = [&](int rank) {
      const auto& other = graph.report_on(rank).wait;
      return other && other->call.is_collective() && other->call.number == call.number;
    };
    text += "; " + describe_cycle(list_ranks(diagnosis.cycle),
                                  std::all_of(diagnosis.cycle.begin(), diagnosis.cycle.end(),
                                              is_in_this_call));
  } else if (const int root = diagnosis.root_cause; diagnosis.cycle.empty()) {
    if (!lists_rank(described, root)) {
      text += "; at the end of the chain of waits, " + describe_activity(graph.report_on(root));
    }
    if (site_.roster().member(root).process_key == site_.roster().member(rank_).process_key) {
      text += fmt::format("; rank {} is in this process, and {}", root, kGroupAdvice);
    }
  }
  if (wait.advice != nullptr) text += fmt::format("; {}", wait.advice);
  return text;
}

}  // namespace tutti
