// Ordered messages between this rank and each other one of its island. No function waits.
#pragma once

#include <cstddef>
#include <span>

namespace tutti::host {

class Links {
 public:
  virtual ~Links() = default;

  // False only while the peer holds kQueueDepth messages of ours.
  virtual bool has_room(int peer) noexcept = 0;
  // Where to write the next message, once each of its receivers has room.
  virtual std::byte* next_slot() noexcept = 0;
  virtual void send(std::span<const int> receivers, size_t bytes) noexcept = 0;

  // The oldest message from the peer, or null. It stays until it is released.
  virtual const std::byte* peek(int peer, size_t bytes) noexcept = 0;
  virtual void release(int peer) noexcept = 0;
};

}  // namespace tutti::host
