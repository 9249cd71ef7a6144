#include "host/slot_links.h"

#include <numeric>

namespace tutti::host {

SlotLinks::SlotLinks(Context& context, int queues)
    : context_(context),
      queues_(queues),
      peers_(size_t(context.ranks)),
      free_slots_(context.terms.geometry.slots),
      readers_of_slot_(context.terms.geometry.slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void SlotLinks::reclaim(int peer) noexcept {
  Peer& link = peers_[size_t(peer)];
  // Pairs with release(): the peer has finished reading these messages.
  const uint64_t released =
      context_.segment.queue(queues_, context_.rank, peer).released.load(std::memory_order_acquire);
  for (; link.reclaimed < released; ++link.reclaimed) {
    const uint32_t slot = link.slots[link.reclaimed % kQueueDepth];
    if (--readers_of_slot_[slot] == 0) free_slots_.push_back(slot);
  }
}

bool SlotLinks::has_room(int peer) noexcept {
  const Peer& link = peers_[size_t(peer)];
  if (link.sent - link.reclaimed == kQueueDepth) reclaim(peer);
  return link.sent - link.reclaimed < kQueueDepth;
}

// There is a slot for every place in every queue, so a queue with room implies a free slot.
std::byte* SlotLinks::next_slot() noexcept {
  return context_.segment.slot(area_, context_.rank, free_slots_.back());
}

void SlotLinks::send(std::span<const int> receivers, size_t /*bytes*/) noexcept {
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  readers_of_slot_[slot] = receivers.size();
  for (const int peer : receivers) {
    Peer& link = peers_[size_t(peer)];
    Queue& queue = context_.segment.queue(queues_, context_.rank, peer);
    link.slots[link.sent % kQueueDepth] = slot;
    queue.slots[link.sent % kQueueDepth] = slot;
    // Pairs with peek(): the slot's number and its data are written.
    queue.sent.store(++link.sent, std::memory_order_release);
    context_.bells.owe(peer);
  }
}

const std::byte* SlotLinks::peek(int peer, size_t /*bytes*/) noexcept {
  const Queue& queue = context_.segment.queue(queues_, peer, context_.rank);
  const uint64_t received = peers_[size_t(peer)].received;
  if (queue.sent.load(std::memory_order_acquire) == received) return nullptr;
  return context_.segment.slot(area_, peer, queue.slots[received % kQueueDepth]);
}

void SlotLinks::release(int peer) noexcept {
  context_.segment.queue(queues_, peer, context_.rank)
      .released.store(++peers_[size_t(peer)].received, std::memory_order_release);
  context_.bells.owe(peer);
}

bool SlotLinks::drained() noexcept {
  for (int peer = 0; peer < context_.ranks; ++peer) {
    if (peers_[size_t(peer)].sent != peers_[size_t(peer)].reclaimed) reclaim(peer);
  }
  return free_slots_.size() == readers_of_slot_.size();
}

}  // namespace tutti::host
