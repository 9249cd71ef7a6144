// Links through shared memory. A message sits in one of its sender's slots, however many ranks
// receive it. The slot freed last is used first, so few pages are touched, and they stay cached.
#pragma once

#include <vector>

#include "host/context.h"
#include "host/links.h"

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

  // Whether every message that was sent has been released.
  bool drained() noexcept;

 private:
  struct Peer {
    uint64_t sent = 0;
    uint64_t reclaimed = 0;
    uint64_t received = 0;
    std::array<uint32_t, kQueueDepth> slots{};
  };

  void reclaim(int peer) noexcept;

  Context& context_;
  int queues_;
  SlotArea area_;
  std::vector<Peer> peers_;
  std::vector<uint32_t> free_slots_;
  std::vector<size_t> readers_of_slot_;
};

}  // namespace tutti::host
