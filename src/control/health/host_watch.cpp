#include "control/health/host_watch.h"

namespace tutti {
namespace {

// Learning an exit status takes a descriptor, so each process covers only the next few.
constexpr size_t kMaxExitWatches = 7;
constexpr int kMaxLooksForExitStatus = 100;

}  // namespace

HostWatch::HostWatch(Hub& hub, const Roster& roster, HostBlock& block, int own_leader)
    : hub_(hub),
      roster_(roster),
      block_(block),
      own_lifeline_(block.slot_of(own_leader)->lifeline) {
  std::map<uint64_t, size_t> place_of_process;
  for (const HostBlock::Slot& slot : block.slots()) {
    if (roster.same_site(slot.rank, own_leader)) continue;
    const auto [place, is_new] =
        place_of_process.emplace(roster.member(slot.rank).process_key, others_.size());
    if (is_new) others_.push_back({&slot, {}, nullptr});
    others_[place->second].ranks.push_back(slot.rank);
  }
  const auto is_earlier = [&](const Process& each) { return each.leader->rank < own_leader; };
  std::rotate(others_.begin(), std::partition_point(others_.begin(), others_.end(), is_earlier),
              others_.end());
  for (Process& process : std::span(others_).first(std::min(others_.size(), kMaxExitWatches))) {
    const Card& card = roster.card(process.leader->rank);
    if (card.pid_namespace == roster.card(own_leader).pid_namespace) {
      process.exit_watch = hub.watch_exit_of(card.member);
    }
  }
  if (!others_.empty()) hub.lifelines().hold(own_lifeline_);
}

HostWatch::~HostWatch() { hub_.lifelines().release(own_lifeline_); }

void HostWatch::look() {
  for (Process& process : others_) {
    if (!process.leader->lifeline.cut() || process.looks_since_end > kMaxLooksForExitStatus)
      continue;
    Standing standing{Presence::Vanished};
    if (const int announced = process.leader->exit_code_plus_one) {
      standing = standing_after_announced_exit(announced - 1);
    } else if (process.exit_watch) {
      standing = standing_after_exit(process.exit_watch->wait_status());
    }
    process.looks_since_end +=
        standing.presence == Presence::Vanished ? 1 : kMaxLooksForExitStatus + 1;
    for (const int rank : process.ranks) block_.note_departure(rank, standing);
  }
}

void HostWatch::wake_others() const noexcept {
  for (const Process& process : others_) {
    hub_.ring(roster_.card(process.leader->rank).endpoint.hub_key);
  }
}

}  // namespace tutti
