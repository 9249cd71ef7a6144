#include "host/links/slot_links.h"

#include <algorithm>
#include <numeric>

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

namespace tutti::host {
namespace {

// A traded slot can leave this process and come back to another of its threads. ThreadSanitizer
// cannot see the flags that order this elsewhere, so it is shown all other processes as one relay.
#if defined(__SANITIZE_THREAD__)
char other_processes;
void note_slot_given(const Context& context, int peer) noexcept {
  if (!context.shares_process_with(peer)) __tsan_release(&other_processes);
}
void note_slot_taken(const Context& context, int peer) noexcept {
  if (!context.shares_process_with(peer)) __tsan_acquire(&other_processes);
}
#else
void note_slot_given(const Context& /*context*/, int /*peer*/) noexcept {}
void note_slot_taken(const Context& /*context*/, int /*peer*/) noexcept {}
#endif

}  // namespace

SlotLinks::SlotLinks(Context& context, int queues)
    : context_(context),
      queues_(queues),
      stager_(context.reducer),
      peers_(size_t(context.ranks)),
      holdings_(context.terms.geometry.slots),
      free_(holdings_.size()) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  for (const uint32_t index : free_) holdings_[index].slot = {uint32_t(context.rank), index};
}

void SlotLinks::reclaim(int peer) noexcept {
  Peer& link = peers_[size_t(peer)];
  const Queue& queue = context_.segment.queue(queues_, context_.rank, peer);
  // Pairs with release(): the peer has finished reading these messages.
  const uint64_t released = queue.released.load(std::memory_order_acquire);
  note_slot_taken(context_, peer);
  for (; link.reclaimed < released; ++link.reclaimed) {
    const uint32_t index = link.holdings[link.reclaimed % kQueueDepth];
    Holding& holding = holdings_[index];
    if (--holding.readers != 0) continue;
    const SlotId returned = queue.returned[link.reclaimed % kQueueDepth];
    // A slot that was not traded is still in its reader's cache. Two ranks have few enough slots to
    // let it age out while they use the others, which makes one-way traffic a sixth faster.
    const bool must_age = peers_.size() == 2 && returned.home == holding.slot.home &&
                          returned.index == holding.slot.index;
    holding.slot = returned;
    free_.insert(must_age ? free_.begin() : free_.end() - ptrdiff_t(warm_), index);
  }
}

bool SlotLinks::has_room(int peer) noexcept {
  const Peer& link = peers_[size_t(peer)];
  if (link.sent - link.reclaimed == kQueueDepth) reclaim(peer);
  return link.sent - link.reclaimed < kQueueDepth;
}

// There is a slot for every place in every queue, so a queue with room implies a free slot.
std::byte* SlotLinks::next_slot() noexcept {
  Holding& holding = holdings_[free_.back()];
  deliver(holding);
  return address_of(holding.slot);
}

void SlotLinks::fill(const std::byte* source, size_t bytes) noexcept {
  if (warm_ == 0) return stager_.copy(source, next_slot(), bytes);
  Holding& holding = holdings_[free_.back()];
  if (holding.owed.bytes != bytes) return context_.reducer.copy(source, next_slot(), bytes, false);
  const Delivery owed = std::exchange(holding.owed, {});
  context_.reducer.relay({address_of(holding.slot), owed.target, source, bytes, owed.bypass_cache});
}

void SlotLinks::deliver(Holding& holding) const noexcept {
  if (holding.owed.bytes == 0) return;
  const Delivery owed = std::exchange(holding.owed, {});
  context_.reducer.copy(address_of(holding.slot), owed.target, owed.bytes, owed.bypass_cache);
}

void SlotLinks::deliver_all() noexcept {
  for (const uint32_t index : warm()) deliver(holdings_[index]);
}

void SlotLinks::drop_deliveries() noexcept {
  for (const uint32_t index : warm()) holdings_[index].owed = {};
}

void SlotLinks::send(std::span<const int> receivers, size_t /*bytes*/) noexcept {
  const uint32_t index = free_.back();
  free_.pop_back();
  if (warm_ > 0) --warm_;
  trades_left_ = std::min(trades_left_ + 1, peers_.size());
  Holding& holding = holdings_[index];
  holding.readers = receivers.size();
  holding.slot.has_one_reader = receivers.size() == 1;
  for (const int peer : receivers) {
    Peer& link = peers_[size_t(peer)];
    Queue& queue = context_.segment.queue(queues_, context_.rank, peer);
    link.holdings[link.sent % kQueueDepth] = index;
    queue.slots[link.sent % kQueueDepth] = holding.slot;
    note_slot_given(context_, peer);
    // Pairs with peek(): the slot's number and its data are written.
    queue.sent.store(++link.sent, std::memory_order_release);
    context_.bells.owe(peer);
  }
}

const std::byte* SlotLinks::peek(int peer, size_t /*bytes*/) noexcept {
  const Queue& queue = context_.segment.queue(queues_, peer, context_.rank);
  const uint64_t received = peers_[size_t(peer)].received;
  if (queue.sent.load(std::memory_order_acquire) == received) return nullptr;
  note_slot_taken(context_, peer);
  return address_of(queue.slots[received % kQueueDepth]);
}

// Returns the slot that the sender gets back.
SlotId SlotLinks::trade(SlotId slot) noexcept {
  if (!can_trade(slot)) return slot;
  --trades_left_;
  ++warm_;
  // The sender gets the next in line after the warm ones, so unused slots stay untouched.
  const auto given = free_.end() - ptrdiff_t(warm_);
  std::rotate(given, given + 1, free_.end());
  return std::exchange(holdings_[free_.back()].slot, slot);
}

void SlotLinks::release(int peer) noexcept {
  Queue& queue = context_.segment.queue(queues_, peer, context_.rank);
  uint64_t& received = peers_[size_t(peer)].received;
  queue.returned[received % kQueueDepth] = trade(queue.slots[received % kQueueDepth]);
  note_slot_given(context_, peer);
  queue.released.store(++received, std::memory_order_release);
  context_.bells.owe(peer);
}

void SlotLinks::take(int peer, Delivery delivery) noexcept {
  const Queue& queue = context_.segment.queue(queues_, peer, context_.rank);
  const SlotId slot = queue.slots[peers_[size_t(peer)].received % kQueueDepth];
  const bool keeps_slot = can_trade(slot);
  if (!keeps_slot) {
    context_.reducer.copy(address_of(slot), delivery.target, delivery.bytes, delivery.bypass_cache);
  }
  release(peer);
  if (keeps_slot) holdings_[free_.back()].owed = delivery;
}

bool SlotLinks::drained() noexcept {
  for (int peer = 0; peer < context_.ranks; ++peer) {
    if (peers_[size_t(peer)].sent != peers_[size_t(peer)].reclaimed) reclaim(peer);
  }
  return free_.size() == holdings_.size();
}

}  // namespace tutti::host
