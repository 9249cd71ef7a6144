#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "transport/network.h"

namespace tutti {

// As it travels. Every machine that Tutti runs on is little-endian.
struct MessageHeader {
  uint64_t call_number = 0;
  Stamp stamp{};
  uint64_t bytes = 0;

  bool matches(const MessageHeader& other) const noexcept {
    return call_number == other.call_number && stamps_agree(stamp, other.stamp) &&
           bytes == other.bytes;
  }
};

// On a stream. The kernel packs what is sent end to end, and copies up to three times slower
// between places that lie differently in their cache lines.
inline constexpr size_t kPaddedHeaderBytes = 64;

struct QueuedMessage {
  QueuedMessage() = default;
  QueuedMessage(Label label, Payload payload) noexcept
      : header{label.call_number, label.stamp, payload.bytes},
        data(payload.data),
        memory(payload.memory) {}

  MessageHeader header;
  std::array<std::byte, kPaddedHeaderBytes - sizeof(MessageHeader)> padding{};
  std::byte* data = nullptr;
  NetworkMemory memory = NetworkMemory::Unregistered;
};

// One direction's unfinished messages. It allocates only to grow deeper than it has ever been.
class MessageQueue {
 public:
  uint64_t pushed() const noexcept { return pushed_; }
  uint64_t finished() const noexcept { return finished_; }
  bool empty() const noexcept { return pushed_ == finished_; }

  // `index` counts all messages ever pushed, from 0.
  QueuedMessage& at(uint64_t index) noexcept { return ring_[index & (ring_.size() - 1)]; }
  QueuedMessage& front() noexcept { return at(finished_); }
  void pop() noexcept { ++finished_; }

  uint64_t push(const QueuedMessage& message) {
    if (pushed_ - finished_ == ring_.size()) grow();
    at(pushed_) = message;
    return ++pushed_;
  }

 private:
  void grow() {
    std::vector<QueuedMessage> larger(std::max<size_t>(8, 2 * ring_.size()));
    for (uint64_t i = finished_; i < pushed_; ++i) larger[i & (larger.size() - 1)] = at(i);
    ring_.swap(larger);
  }

  std::vector<QueuedMessage> ring_;  // Its size is a power of two.
  uint64_t pushed_ = 0;
  uint64_t finished_ = 0;
};

}  // namespace tutti
