#include "control/health/heartbeat.h"

namespace tutti {
namespace {

using Purpose = wire::Pulse::Purpose;

constexpr uint64_t kLinksInPulse = 8;
constexpr uint64_t kLinksInFarewell = 2048;
// How long a partner has to name the first call that differed, before a later one will do.
constexpr double kEvidenceSeconds = 0.4;

uint64_t minus_or_zero(uint64_t value, uint64_t amount) noexcept {
  return value - std::min(value, amount);
}

}  // namespace

Heartbeat::Heartbeat(const Roster& roster, HostBlock& block, int own_leader, Raise raise)
    : roster_(roster),
      block_(block),
      leader_(*block.slot_of(own_leader)),
      raise_(std::move(raise)) {
  const auto slots = block.slots();
  for (size_t place = 0; place < slots.size(); ++place) {
    if (!roster.same_site(slots[place].rank, own_leader)) continue;
    own_slots_.push_back(&slots[place]);
    if (slots.size() > 1) pairs_.push_back({&slots[place], &slots[(place + 1) % slots.size()]});
    if (slots.size() > 2) {
      pairs_.push_back({&slots[place], &slots[(place + slots.size() - 1) % slots.size()]});
    }
  }
}

Heartbeat::Partner& Heartbeat::add_partner(const std::shared_ptr<Link>& link, bool is_adjacent) {
  Partner& partner = partners_.emplace_back();
  partner.link = link;
  partner.is_adjacent = is_adjacent;
  return partner;
}

void Heartbeat::hear(Partner& partner, wire::Pulse& pulse) {
  if (!roster_.has(pulse.excerpt.rank)) return;
  for (const wire::Change& each : pulse.tallies) {
    if (roster_.has(each.rank)) block_.note_tally(each.rank, each.tally);
  }
  if (pulse.purpose == Purpose::Answer) partner.owes_answer = false;
  partner.agreed = std::max(partner.agreed, pulse.agreed);
  partner.latest = std::move(pulse.excerpt);
  compare_with(partner, pulse.purpose == Purpose::Evidence);
  if (pulse.purpose == Purpose::Question) send_recent(partner, Purpose::Answer);
}

void Heartbeat::beat() {
  if (block_.failed()) return;
  if (compares_) {
    for (Pair& pair : pairs_) compare_pair(pair);
  }
  for (Partner& partner : partners_) {
    const auto& since = partner.differs_since;
    compare_with(partner,
                 partner.link->closed() || (since && seconds_since(*since) > kEvidenceSeconds));
    if (partner.is_adjacent) ask_if_changed(partner);
  }
}

void Heartbeat::beat_widely() {
  beat();
  if (partners_.empty() || block_.failed()) return;
  ask_if_changed(*std::next(partners_.begin(), ptrdiff_t(turn_++ % partners_.size())));
}

void Heartbeat::ask_if_changed(Partner& partner) {
  if (partner.calls_told != count_calls() && !std::exchange(partner.owes_answer, true)) {
    send_recent(partner, Purpose::Question);
  }
}

void Heartbeat::compare_pair(Pair& pair) {
  const CallChain& own = block_.chain_of(*pair.own);
  const CallChain& other = block_.chain_of(*pair.other);
  const uint64_t common = std::min(own.length(), other.length());
  if (common <= pair.agreed) return;
  const auto compare_from = [&](uint64_t first) {
    return compare(own, pair.own->rank, other.excerpt(pair.other->rank, first, common));
  };
  Comparison comparison = compare_from(common);
  if (comparison.fault) raise_(compare_from(pair.agreed).fault.value_or(*comparison.fault));
  pair.agreed = std::max(pair.agreed, comparison.agreed);
}

void Heartbeat::compare_with(Partner& partner, bool is_last_word) {
  const Excerpt& theirs = partner.latest;
  const uint64_t end = theirs.first + theirs.links.size();
  if (!compares_ || end <= partner.agreed + 1) return;
  const Comparison comparison = compare(block_.chain_of(leader_), leader_.rank, theirs);
  partner.agreed = std::max(partner.agreed, comparison.agreed);
  if (!comparison.fault) return;
  if (comparison.names_first_difference || is_last_word) return raise_(*comparison.fault);
  if (partner.differs_since) return;
  partner.differs_since = ControlClock::now();
  send(partner, Purpose::Evidence, partner.agreed, end - 1);
}

void Heartbeat::send(Partner& partner, Purpose purpose, uint64_t first, uint64_t last) {
  wire::Pulse pulse{purpose, partner.agreed, {}, {leader_.rank, 0, {}}};
  partner.calls_told = count_calls();
  for (const HostBlock::Slot* slot : own_slots_) {
    pulse.tallies.push_back({slot->rank, {}, slot->journal.tally()});
  }
  if (compares_) pulse.excerpt = block_.chain_of(leader_).excerpt(leader_.rank, first, last);
  partner.link->send(pulse);
}

void Heartbeat::send_recent(Partner& partner, Purpose purpose) {
  const uint64_t length = leader_.journal.collectives();
  send(partner, purpose, minus_or_zero(length, kLinksInPulse), length + kLinksInPulse);
}

void Heartbeat::say_farewell(bool to_all) {
  if (block_.failed()) return;
  for (Partner& partner : partners_) {
    if (!to_all && !partner.is_adjacent) continue;
    send(partner, Purpose::Farewell, partner.agreed, partner.agreed + kLinksInFarewell);
  }
}

bool Heartbeat::is_settled() const {
  const auto pair_is_settled = [&](const Pair& pair) {
    return pair.agreed >= pair.own->journal.collectives() ||
           block_.standing(pair.other->rank).presence != Presence::Present;
  };
  const auto partner_is_settled = [&](const Partner& partner) {
    return !partner.is_adjacent || partner.agreed >= leader_.journal.collectives() ||
           partner.link->closed();
  };
  return !compares_ || block_.failed() ||
         (std::all_of(pairs_.begin(), pairs_.end(), pair_is_settled) &&
          std::all_of(partners_.begin(), partners_.end(), partner_is_settled));
}

uint64_t Heartbeat::count_calls() const noexcept {
  uint64_t calls = 0;
  for (const HostBlock::Slot* slot : own_slots_) calls += slot->journal.count();
  return calls;
}

}  // namespace tutti
