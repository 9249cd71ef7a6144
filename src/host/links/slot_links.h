// Links through shared memory. A message sits in one slot, however many ranks receive it. The slot
// freed last is used first, so few pages are touched, and they stay cached.
//
// To write a slot that a peer has read, a core must take each line back from that peer, which costs
// more than the reading did. So a message's only reader keeps the slot for its own next message,
// and gives the sender another. Between the dies of an EPYC, that more than doubles the speed.
// Copying the old message out and the new one in, line by line in one pass, saves another tenth.
#pragma once

#include <vector>

#include "host/links/links.h"
#include "host/links/stager.h"
#include "host/rank/context.h"

namespace tutti::host {

class SlotLinks final : public Links {
 public:
  SlotLinks(Context& context, int queues);

  // For the messages from now on. Every rank must have finished with any other area.
  void use(SlotArea area) noexcept { area_ = area; }

  bool has_room(int peer) noexcept override;
  std::byte* next_slot() noexcept override;
  void send(std::span<const int> receivers, size_t bytes) noexcept override;
  const std::byte* peek(int peer, size_t bytes) noexcept override;
  void release(int peer) noexcept override;

  // Where a message is bound for.
  struct Delivery {
    std::byte* target = nullptr;
    size_t bytes = 0;
    bool bypass_cache = false;
  };
  // Releases the message that peek() has shown. Its copy may wait for the slot's next use, and is
  // made by deliver_all() at the latest.
  void take(int peer, Delivery delivery) noexcept;
  void deliver_all() noexcept;
  // For a rank that has to wait. With a core of its own, it has the time for those copies.
  void use_idle_time() noexcept {
    if (!context_.is_crowded()) deliver_all();
  }
  // After a fault, when the targets may be gone.
  void drop_deliveries() noexcept;

  // Copies a message to next_slot().
  void fill(const std::byte* source, size_t bytes) noexcept;

  // Whether every message that was sent has been released.
  bool drained() noexcept;

 private:
  struct Peer {
    uint64_t sent = 0;
    uint64_t reclaimed = 0;
    uint64_t received = 0;
    std::array<uint32_t, kQueueDepth> holdings{};
  };

  // A slot that this rank holds. A trade puts another in its place.
  struct Holding {
    SlotId slot;
    size_t readers = 0;
    Delivery owed;  // Only among the warm ones.
  };

  void reclaim(int peer) noexcept;
  bool can_trade(SlotId slot) const noexcept {
    return slot.has_one_reader && trades_left_ > 0 && warm_ < free_.size();
  }
  void deliver(Holding& holding) const noexcept;
  std::span<const uint32_t> warm() const noexcept { return std::span(free_).last(warm_); }
  SlotId trade(SlotId slot) noexcept;
  std::byte* address_of(SlotId slot) const noexcept {
    return context_.segment.slot(area_, int(slot.home), slot.index);
  }

  Context& context_;
  int queues_;
  Stager stager_;
  SlotArea area_;
  std::vector<Peer> peers_;
  std::vector<Holding> holdings_;
  std::vector<uint32_t> free_;  // Indices of holdings. The last `warm_` came by trade.
  size_t warm_ = 0;
  size_t trades_left_ = 0;  // Each send earns one, as a rank that only receives would gain nothing.
};

}  // namespace tutti::host
