#include "control/health/host_block.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "control/messages/wire.h"

namespace tutti {
namespace {

constexpr uint64_t kBlockMagic = uint64_t{wire::kVersion} << 32 | 0x42747554;

static_assert(std::atomic<Moment>::is_always_lock_free);

Standing unpack_standing(uint32_t bits) noexcept {
  return {Presence(bits & 0xff), uint16_t(bits >> 8)};
}

uint32_t pack_standing(Standing standing) noexcept {
  return uint32_t(standing.presence) | uint32_t(standing.wait_status) << 8;
}

// True if the word was lower.
bool raise_to(std::atomic<uint64_t>& word, uint64_t value) noexcept {
  uint64_t seen = word;
  while (seen < value && !word.compare_exchange_weak(seen, value)) {
  }
  return seen < value;
}

}  // namespace

Standing standing_after_exit(std::optional<int> wait_status) noexcept {
  if (!wait_status) return {Presence::Vanished};
  return {*wait_status == 0 ? Presence::Exited : Presence::Died, uint16_t(*wait_status)};
}

Standing standing_after_announced_exit(int code) noexcept {
  if ((code & 0xff) == 0) return {Presence::Exited, uint16_t(code)};
  return standing_after_exit((code & 0xff) << 8);
}

size_t HostBlock::bytes_for(size_t size, size_t slots) noexcept {
  return sizeof(Header) + slots * (sizeof(Slot) + sizeof(CallChain)) + size * sizeof(RankRecord);
}

Fd HostBlock::create(int size, const std::vector<int>& host_ranks) {
  const size_t bytes = bytes_for(size_t(size), host_ranks.size());
  Fd memory = create_shared_memory("tutti-control", bytes);
  const Mapping mapping = map_shared_memory(memory, bytes);
  auto* header = reinterpret_cast<Header*>(mapping.get());
  header->magic = kBlockMagic;
  header->size = uint32_t(size);
  header->slots = uint32_t(host_ranks.size());
  auto* slot = reinterpret_cast<Slot*>(header + 1);
  for (const int rank : host_ranks) (slot++)->rank = rank;
  return memory;
}

HostBlock::HostBlock(const Fd& memory) {
  struct stat status {};
  if (fstat(memory.get(), &status) != 0) fail_with_errno("opening the ranks' shared memory");
  const auto bytes = size_t(status.st_size);
  if (bytes >= sizeof(Header)) {
    mapping_ = map_shared_memory(memory, bytes);
    header_ = reinterpret_cast<Header*>(mapping_.get());
  }
  if (header_ == nullptr || header_->magic != kBlockMagic ||
      bytes != bytes_for(header_->size, header_->slots)) {
    fail(ncclInvalidUsage, "the ranks' shared memory comes from an incompatible Tutti version");
  }
  slots_ = {reinterpret_cast<Slot*>(header_ + 1), header_->slots};
  ranks_ = {reinterpret_cast<RankRecord*>(slots_.data() + slots_.size()), header_->size};
  chains_ = {reinterpret_cast<CallChain*>(ranks_.data() + ranks_.size()), header_->slots};
}

HostBlock::Slot* HostBlock::slot_of(int rank) const noexcept {
  const auto found = std::partition_point(slots_.begin(), slots_.end(),
                                          [&](const Slot& slot) { return slot.rank < rank; });
  return found != slots_.end() && found->rank == rank ? &*found : nullptr;
}

RankReport HostBlock::report_on(const Roster& roster, int rank, size_t recent_calls) const {
  RankReport report;
  report.rank = rank;
  report.member = roster.member(rank);
  report.standing = standing(rank);
  report.tally = tally(rank);
  const Slot* slot = slot_of(rank);
  if (slot == nullptr) return report;
  const Slot& leader = slots_[slot->leader % slots_.size()];
  const Moment last_tick = leader.last_tick;
  report.first_hand = true;
  report.silent_milliseconds = last_tick == Moment{} ? 0 : milliseconds_since(last_tick);
  report.calls = slot->journal.recent_calls(recent_calls);
  if (report.standing.gone()) return report;
  report.wait = slot->journal.wait();
  if (!report.wait) report.distraction = slot->distraction.load();
  return report;
}

std::optional<Fault> HostBlock::fault() const {
  // Pairs with publish(): the slot that the word names is complete, and never written again.
  const uint32_t word = failure_word().load(std::memory_order_acquire);
  if (word == 0 || word > slots_.size()) return std::nullopt;
  const auto& record = slots_[word - 1].alarm;
  std::string text(record.text.data(), strnlen(record.text.data(), record.text.size()));
  return Fault{record.code, record.culprit, std::move(text)};
}

bool HostBlock::publish(Slot& own, const Fault& fault) noexcept {
  if (failed()) return false;
  own.alarm = {fault.code, fault.culprit, {}};
  fault.message.copy(own.alarm.text.data(), own.alarm.text.size());
  uint32_t none = 0;
  if (!header_->first_alarm.compare_exchange_strong(none, uint32_t(&own - slots_.data()) + 1)) {
    return false;
  }
  count_news(true);
  return true;
}

void HostBlock::count_news(bool is_urgent) noexcept {
  ++header_->news;
  if (is_urgent) ++header_->urgent_news;
}

Standing HostBlock::standing(int rank) const noexcept {
  return unpack_standing(ranks_[size_t(rank)].standing);
}

void HostBlock::advance_standing(int rank, Standing next) noexcept {
  std::atomic<uint32_t>& word = ranks_[size_t(rank)].standing;
  uint32_t bits = word;
  do {
    const Presence now = unpack_standing(bits).presence;
    if (now > Presence::Vanished || next.presence <= now) return;
  } while (!word.compare_exchange_weak(bits, pack_standing(next)));
  count_news(next.dead() || next.presence == Presence::Unreachable);
}

void HostBlock::note_departure(int rank, Standing next) noexcept {
  const bool by_choice = next.gone() && !next.dead() && next.presence != Presence::Unreachable;
  if (by_choice && failed()) {
    // One that had finalized before the fault may be its cause.
    next = {standing(rank).presence == Presence::Finalized ? Presence::Destroyed : Presence::Quit};
  } else if (const Slot* slot = slot_of(rank);
             by_choice && slot != nullptr && slot->has_unsent_notes) {
    next.wait_status |= kLeavesNotesUnsent;
  }
  advance_standing(rank, next);
}

Tally HostBlock::tally(int rank) const noexcept {
  if (const Slot* slot = slot_of(rank)) return slot->journal.tally();
  const RankRecord& record = ranks_[size_t(rank)];
  return {record.calls, record.collectives, record.receivers, record.last_call.load()};
}

void HostBlock::note_tally(int rank, const Tally& tally) noexcept {
  RankRecord& record = ranks_[size_t(rank)];
  raise_to(record.collectives, tally.collectives);
  record.receivers |= tally.receivers;
  if (raise_to(record.calls, tally.calls)) record.last_call.store(tally.last_call);
}

std::optional<std::vector<int>> HostBlock::verdict(int epoch) const {
  const size_t length = header_->verdict_lengths[size_t(epoch)];
  if (length == 0 || length > ranks_.size()) return std::nullopt;
  std::vector<int> ranks;
  for (const RankRecord& entry : ranks_.first(length)) {
    ranks.push_back(int(entry.failed_rank_plus_one) - 1);
  }
  std::sort(ranks.begin(), ranks.end());
  return ranks;
}

void HostBlock::settle_verdict(int epoch, const std::vector<int>& ranks) noexcept {
  std::atomic<uint32_t>& settled = header_->verdict_lengths[size_t(epoch)];
  if (ranks.empty() || settled != 0) return;
  uint32_t length = 0;
  for (const int rank : ranks) {
    for (uint32_t place = 0; place < ranks_.size(); ++place) {
      uint32_t entry = 0;
      if (ranks_[place].failed_rank_plus_one.compare_exchange_strong(entry, uint32_t(rank) + 1) ||
          entry == uint32_t(rank) + 1) {
        length = std::max(length, place + 1);
        break;
      }
    }
  }
  uint32_t none = 0;
  if (settled.compare_exchange_strong(none, length)) count_news(true);
}

void HostBlock::note_stalls(uint64_t count) noexcept {
  if (raise_to(header_->stalls, count)) count_news(true);
}

Moment HostBlock::next_stall_report(int rank, Moment waiting_since,
                                    double first_pause_seconds) const noexcept {
  constexpr double kLongestPauseSeconds = 1e9;
  const RankRecord& record = ranks_[size_t(rank)];
  const Moment last = record.reported_at;
  const uint32_t reports = last < waiting_since ? 0 : record.reports.load();
  const double pause = std::ldexp(first_pause_seconds, int(std::min(reports, 20U)));
  return seconds_after(std::max(last, waiting_since), std::min(pause, kLongestPauseSeconds));
}

bool HostBlock::claim_stall_report(int rank, Moment waiting_since,
                                   double first_pause_seconds) noexcept {
  RankRecord& record = ranks_[size_t(rank)];
  Moment last = record.reported_at;
  const Moment now = ControlClock::now();
  if (now < next_stall_report(rank, waiting_since, first_pause_seconds) ||
      !record.reported_at.compare_exchange_strong(last, now)) {
    return false;
  }
  record.reports = last < waiting_since ? 1 : record.reports + 1;
  return true;
}

}  // namespace tutti
