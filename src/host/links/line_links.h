// Links through shared memory whose flags travel with the data, so that a short message costs the
// receiver one cache miss rather than two.
//
// LL puts a flag beside every 4 bytes, in one 8-byte store. LL128 ends every 128-byte line with
// one. The receiver clears what it has read, so a flag needs no sequence number.
#pragma once

#include <vector>

#include "host/links/links.h"
#include "host/rank/context.h"

namespace tutti::host {

class LineLinks final : public Links {
 public:
  LineLinks(Context& context, int channel);

  // The longest message that a slot of this size holds.
  static size_t capacity(Protocol protocol, size_t slot_bytes) noexcept;
  // For the messages from now on. Every rank must have finished with any other area.
  void use(Protocol protocol, SlotArea area);

  bool has_room(int peer) noexcept override;
  std::byte* next_slot() noexcept override { return plain(context_.ranks); }
  void send(std::span<const int> receivers, size_t bytes) noexcept override;
  const std::byte* peek(int peer, size_t bytes) noexcept override;
  void release(int peer) noexcept override;

 private:
  struct Peer {
    uint64_t sent = 0;
    uint64_t known_released = 0;
    uint64_t received = 0;
    size_t unpacked_bytes = 0;  // Of its oldest message.
  };

  std::atomic<uint64_t>* words(int from, int to, uint64_t message) const noexcept;
  std::byte* plain(int index) noexcept { return plain_.data() + size_t(index) * capacity_; }

  Context& context_;
  int queues_;
  Protocol protocol_ = Protocol::LL;
  SlotArea area_;
  size_t capacity_ = 0;
  std::vector<Peer> peers_;
  std::vector<std::byte> plain_;  // A message from each rank without its flags, then our next.
};

}  // namespace tutti::host
