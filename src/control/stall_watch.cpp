#include "control/stall_watch.h"

#include "base/log.h"
#include "control/wording.h"

namespace tutti {
namespace {

constexpr int kStrikesToBeOut = 3;
constexpr size_t kMaxRanksDescribed = 3;
constexpr size_t kMaxChainLength = 64;
// Other hosts are asked ahead of a report, so that their answers are there when it is due.
constexpr double kAskOtherHostsAfterSeconds = 0.5;

template <typename List>
bool lists_rank(const List& ranks, int rank) {
  return std::find(ranks.begin(), ranks.end(), rank) != ranks.end();
}

}  // namespace

bool Strikes::is_out(int rank, const CallRecord& wait) {
  Count& count = counts_[{rank, wait.kind, wait.number}];
  return ++count.strikes >= kStrikesToBeOut && ControlClock::now() - count.first >= kControlTick;
}

StallWatch::StallWatch(Site& site, int rank, const Settings& settings)
    : site_(site),
      rank_(rank),
      stall_seconds_(settings.stall_seconds),
      timeout_seconds_(settings.timeout_seconds) {}

void StallWatch::still_waiting(const Wait& wait) {
  HostBlock& block = site_.block();
  const auto exists = [&](int rank) { return site_.roster().has(rank); };
  const auto& absent = wait.absent_ranks;
  if (absent.empty() || !std::all_of(absent.begin(), absent.end(), exists)) return;
  const CallRecord call{wait.call_number, wait.kind, absent.front(), wait.stamp};
  block.slot_of(rank_)->journal.note_wait(call);

  for (const int rank : absent) {
    if (block.standing(rank).presence != Presence::Present && strikes_.is_out(rank, call)) {
      return site_.blame_departure(rank, call);
    }
  }

  const double waited = seconds_since(wait.since);
  const bool stalled = stall_seconds_ > 0 && waited >= stall_seconds_;
  const bool past_own_timeout = own_timeout_seconds_ > 0 && waited >= own_timeout_seconds_;
  const bool timed_out = past_own_timeout || (timeout_seconds_ > 0 && waited >= timeout_seconds_);
  if (!stalled && !timed_out && waited < kAskOtherHostsAfterSeconds) return;
  for (const int rank : absent.first(std::min(absent.size(), kMaxRanksDescribed))) {
    site_.activity_of(rank);
  }
  const Chain chain = follow_waits(absent.front());
  if (timed_out) {
    const int culprit = chain.loops_back_to ? -1 : chain.root_cause;
    const std::string stall = describe(wait, call, chain);
    site_.raise({past_own_timeout ? Fault{ncclTimeout, culprit, "timed out: " + stall}
                                  : timeout_fault(culprit, timeout_seconds_, stall)});
  } else if (stalled && block.claim_stall_report(chain.root_cause, wait.since, stall_seconds_)) {
    log::alert("stall: {}", describe(wait, call, chain));
  }
}

StallWatch::Chain StallWatch::follow_waits(int first_absent) {
  Chain chain{{rank_}, std::nullopt, first_absent};
  for (int next = first_absent; site_.roster().has(next) && chain.ranks.size() < kMaxChainLength;) {
    const auto seen = std::find(chain.ranks.begin(), chain.ranks.end(), next);
    if (seen != chain.ranks.end()) {
      chain.loops_back_to = next;
      chain.root_cause = *std::min_element(seen, chain.ranks.end());
      break;
    }
    chain.ranks.push_back(chain.root_cause = next);
    // A chain is followed one step into another host, to bound the connections that a wait opens.
    const bool in_reach = next == first_absent || site_.roster().same_host(next, rank_);
    const auto activity = in_reach ? site_.activity_of(next) : std::nullopt;
    if (!activity || activity->wait.number == 0) break;
    next = activity->wait.peer;
  }
  return chain;
}

std::string StallWatch::describe(const Wait& wait, const CallRecord& call, const Chain& chain) {
  const auto& absent = wait.absent_ranks;
  std::string text = fmt::format("{} has waited {:.1f} s on rank {} for {}", describe_call(call),
                                 seconds_since(wait.since), rank_, list_ranks(absent));
  const auto described = absent.first(std::min(absent.size(), kMaxRanksDescribed));
  for (const int rank : described) text += "; " + describe_rank(rank);
  if (chain.loops_back_to) {
    std::vector<int> cycle(std::find(chain.ranks.begin(), chain.ranks.end(), *chain.loops_back_to),
                           chain.ranks.end());
    std::sort(cycle.begin(), cycle.end());
    if (cycle.size() > 1) {
      text +=
          fmt::format("; {} wait for each other, which cannot end unless they call in one order",
                      list_ranks(cycle));
    }
  } else {
    if (!lists_rank(described, chain.root_cause)) {
      text += "; at the end of the chain of waits, " + describe_rank(chain.root_cause);
    }
    if (site_.roster().same_site(chain.root_cause, rank_)) {
      text += fmt::format("; rank {} is in this process, and {}", chain.root_cause, kGroupAdvice);
    }
  }
  if (wait.advice != nullptr) text += fmt::format("; {}", wait.advice);
  return text;
}

std::string StallWatch::describe_rank(int rank) {
  const std::string name = site_.roster().name(rank);
  const auto activity = site_.activity_of(rank);
  if (!activity) return name + " has not said what it is doing";
  if (activity->wait.number != 0) {
    return fmt::format("{} waits in {} for rank {}", name, describe_call(activity->wait),
                       activity->wait.peer);
  }
  if (activity->last_call.number == 0) return name + " has made no call yet";
  return fmt::format("the last call of {} was {}", name, describe_call(activity->last_call));
}

}  // namespace tutti
