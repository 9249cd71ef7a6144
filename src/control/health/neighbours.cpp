#include "control/health/neighbours.h"

#include "control/messages/wording.h"

namespace tutti {

Neighbours::Neighbours(Hub& hub, const Roster& roster, const std::vector<int>& sites,
                       HostBlock& block, Heartbeat& heartbeat, int own_leader, Origin origin,
                       Raise raise)
    : hub_(hub),
      roster_(roster),
      sites_(sites),
      block_(block),
      heartbeat_(heartbeat),
      own_leader_(own_leader),
      origin_(origin),
      raise_(std::move(raise)) {}

Neighbours::~Neighbours() {
  for (const Neighbour& neighbour : neighbours_) neighbour.link->close();
}

void Neighbours::connect() {
  if (std::exchange(connected_, true)) return;
  const auto own = size_t(std::find(sites_.begin(), sites_.end(), own_leader_) - sites_.begin());
  for (size_t step = 1; 2 * step <= sites_.size(); step *= 2) {
    const int rank = sites_[(own + step) % sites_.size()];
    const bool dials_us = 2 * step == sites_.size() && rank < own_leader_;
    if (dials_us || roster_.same_host(rank, own_leader_)) continue;
    const Card& card = roster_.card(rank);
    const auto link = hub_.dial(card.endpoint, origin_);
    link->send(wire::Watch{{roster_.id, card.member.host_key}, own_leader_});
    befriend(link, rank, false);
  }
}

std::vector<int> Neighbours::wait_for_answers(ControlLock& lock) {
  std::vector<int> silent;
  answered_.wait_for(lock, kControlTick, [&] {
    silent.clear();
    for (const Neighbour& neighbour : neighbours_) {
      if (!neighbour.answered) silent.push_back(neighbour.rank);
    }
    return silent.empty();
  });
  return silent;
}

void Neighbours::accept(const std::shared_ptr<Link>& link, int from) {
  link->watch_peer(origin_.unreachable_seconds);
  link->send(wire::News{});
  befriend(link, from, true);
}

bool Neighbours::is_adjacent(int rank) const {
  const auto distance =
      size_t(std::abs(std::lower_bound(sites_.begin(), sites_.end(), rank) -
                      std::lower_bound(sites_.begin(), sites_.end(), own_leader_)));
  return distance == 1 || distance == sites_.size() - 1;
}

void Neighbours::befriend(const std::shared_ptr<Link>& link, int rank, bool answered) {
  Neighbour& neighbour = neighbours_.emplace_back(Neighbour{link, rank, answered});
  Heartbeat::Partner& partner = heartbeat_.add_partner(link, is_adjacent(rank));
  link->listen(
      [this, &neighbour, &partner](wire::Message& message, const SharedFd& /*fd*/) {
        if (auto* pulse = std::get_if<wire::Pulse>(&message)) heartbeat_.hear(partner, *pulse);
        const auto* news = std::get_if<wire::News>(&message);
        if (news == nullptr) return;
        if (!std::exchange(neighbour.answered, true)) answered_.notify_all();
        if (news->exit_code) neighbour.fate = standing_after_announced_exit(*news->exit_code);
        learn(*news);
      },
      [this, &neighbour](const LinkEnd& end) {
        if (end.cause == LinkEnd::Cause::Local) {
          raise_({ncclSystemError, own_leader_,
                  fmt::format("{}: {}", roster_.name(own_leader_), end.detail)});
        } else if (neighbour.answered || end.cause == LinkEnd::Cause::Closed) {
          lose_contact(neighbour.rank, neighbour.fate, end);
        } else if (end.cause == LinkEnd::Cause::Refused) {
          raise_(
              {ncclRemoteError, neighbour.rank,
               fmt::format("{} has died or is blocked: {} cannot connect to it: {}; check its log, "
                           "NCCL_SOCKET_IFNAME and firewalls",
                           roster_.name(neighbour.rank), roster_.name(own_leader_), end.detail)});
        } else {
          raise_(
              {ncclRemoteError, neighbour.rank,
               fmt::format("{} cannot connect to {}: {}; check NCCL_SOCKET_IFNAME and firewalls",
                           roster_.name(own_leader_), roster_.name(neighbour.rank), end.detail)});
        }
      });
}

void Neighbours::lose_contact(int rank, Standing standing, const LinkEnd& end) {
  if (end.cause == LinkEnd::Cause::Local) return;
  if (end.cause == LinkEnd::Cause::Unreachable) return declare_unreachable(rank, end);
  // note_departure() takes a silence after a fault for an effect of it. The culprit's is the cause.
  const auto fault = block_.fault();
  const bool may_be_the_cause =
      standing.presence == Presence::Gone &&
      (!fault || (roster_.has(fault->culprit) && roster_.same_site(rank, fault->culprit)));
  for (const int each : roster_.ranks_at_site_of(rank)) {
    may_be_the_cause ? block_.advance_standing(each, standing)
                     : block_.note_departure(each, standing);
  }
}

void Neighbours::declare_unreachable(int rank, const LinkEnd& end) {
  std::vector<int> ranks = roster_.ranks_on_host_of(rank);
  std::erase_if(ranks, [&](int each) { return block_.standing(each).gone(); });
  if (ranks.empty()) return;
  for (const int each : ranks) block_.advance_standing(each, {Presence::Unreachable});
  raise_(
      {ncclRemoteError, ranks.front(),
       fmt::format("{} on host {} {} unreachable ({}); check that host and the network, or raise "
                   "TUTTI_UNREACHABLE_AFTER",
                   list_ranks(ranks), roster_.member(rank).host_name,
                   ranks.size() == 1 ? "is" : "are", end.detail)});
}

void Neighbours::pass_on_urgent_news() {
  if (block_.urgent_news() != urgent_news_told_) pass_on_news();
}

void Neighbours::pass_on_news() {
  urgent_news_told_ = block_.urgent_news();
  const uint64_t latest = block_.news();
  if (neighbours_.empty() || std::exchange(news_told_, latest) == latest) return;
  wire::News news;
  standings_told_.resize(roster_.cards.size());
  for (const wire::Change& change : known_departures()) {
    Standing& told = standings_told_[size_t(change.rank)];
    if (std::exchange(told, change.standing) != change.standing) news.changes.push_back(change);
  }
  // These are read last, so a departure never overtakes the fault or verdict that came before it.
  if (!fault_told_) news.fault = block_.fault();
  if (news.fault) fault_told_ = true;
  for (int epoch = 0; epoch < HostBlock::kVerdictEpochs; ++epoch) {
    if (auto ranks = verdicts_told_[size_t(epoch)] ? std::nullopt : block_.verdict(epoch)) {
      verdicts_told_[size_t(epoch)] = true;
      news.verdicts.push_back({epoch, std::move(*ranks)});
    }
  }
  news.stalls = block_.stalls();
  const Packet packet(news);
  for (const Neighbour& neighbour : neighbours_) neighbour.link->send_packet(packet);
}

void Neighbours::say_exiting(int exit_code) {
  heartbeat_.say_farewell(true);
  pass_on_news();
  wire::News news;
  news.exit_code = exit_code;
  for (const Neighbour& neighbour : neighbours_) neighbour.link->send(news);
}

void Neighbours::learn(const wire::News& news) {
  const auto exists = [&](int rank) { return roster_.has(rank); };
  for (const wire::Verdict& verdict : news.verdicts) {
    if (verdict.epoch >= 0 && verdict.epoch < HostBlock::kVerdictEpochs &&
        std::all_of(verdict.ranks.begin(), verdict.ranks.end(), exists)) {
      block_.settle_verdict(verdict.epoch, verdict.ranks);
    }
  }
  for (const wire::Change& change : news.changes) {
    // This host knows its own ranks best.
    if (exists(change.rank) && !roster_.same_host(change.rank, own_leader_)) {
      block_.note_tally(change.rank, change.tally);
      block_.advance_standing(change.rank, change.standing);
    }
  }
  block_.note_stalls(news.stalls);
  if (news.fault) raise_(*news.fault);
}

std::vector<wire::Change> Neighbours::known_departures() const {
  std::vector<wire::Change> changes;
  for (int rank = 0; rank < roster_.size(); ++rank) {
    const Standing standing = block_.standing(rank);
    if (standing.presence != Presence::Present)
      changes.push_back({rank, standing, block_.tally(rank)});
  }
  return changes;
}

}  // namespace tutti
