// What the two ends of a connection write into each other's memory.
//
// A small message is written at once into a ring at the receiver, which copies it out and gives the
// cells back as credit. For a larger one the receiver writes a grant, which says where the next
// bytes may go, and the sender writes them there. A write may carry a signal, which the other end
// gets as a completion once the bytes are in place.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>
#include <optional>

#include "transport/message_queue.h"
#include "transport/verbs/pairing.h"

namespace tutti::verbs {

inline constexpr size_t kMostEagerBytes = size_t{8} << 10;
inline constexpr size_t kCellBytes = 768;
inline constexpr uint32_t kRingCells = 64;
inline constexpr uint32_t kMostGrants = 16;
// Unregistered memory is copied through chunks of this size.
inline constexpr size_t kChunkBytes = size_t{128} << 10;

// Immediate data: a kind in the top bits, and a value.
struct Signal {
  enum class Kind : uint32_t {
    Frame,   // The ring has its next message.
    Part,    // Of a grant's bytes. The value is the grant's slot + kMostGrants * its parts.
    Credit,  // The value counts all the cells that have been freed.
    Wish,    // The sender has written its Wish.
    Wake,    // A grant has been written, which a Wish asked to hear of.
  };
  static constexpr uint32_t kValues = 1U << 28;

  Signal(Kind kind, uint32_t value = 0) noexcept  // NOLINT(google-explicit-constructor)
      : word(uint32_t(kind) * kValues + value % kValues) {}
  static Signal from_word(uint32_t word) noexcept { return {Kind(word / kValues), word}; }
  Kind kind() const noexcept { return Kind(word / kValues); }
  uint32_t value() const noexcept { return word % kValues; }

  uint32_t word;
};

// Ahead of a small message's bytes.
struct Frame {
  MessageHeader header;
  uint64_t message;  // Its place in the stream, from 0.

  static uint32_t cells_for(size_t bytes) noexcept {
    return uint32_t((sizeof(Frame) + bytes + kCellBytes - 1) / kCellBytes);
  }
};

struct Grant {
  MessageHeader header;
  uint64_t address;
  uint32_t message;
  uint32_t bytes;
  std::array<uint32_t, kMostRails> keys;
};

// From a sender that waits for a grant. It lets the receiver wake it, and see a mismatch.
struct Wish {
  MessageHeader header;
  uint64_t message;
  uint64_t grants_taken;
};

// A record that is read while a card may be writing it, in any order of its bytes. It counts only
// if its checksum fits, which also covers the `serial` that the reader expects.
template <typename Record>
class alignas(64) Sealed {
 public:
  void write(const Record& record, uint64_t serial) noexcept {
    const auto words = std::bit_cast<Words>(record);
    for (size_t i = 0; i < words.size(); ++i) store(words_[i], words[i]);
    store(checksum_, checksum_of(words, serial));
  }

  std::optional<Record> read(uint64_t serial) noexcept {
    const uint64_t checksum = load(checksum_);
    Words words;
    for (size_t i = 0; i < words.size(); ++i) words[i] = load(words_[i]);
    if (checksum != checksum_of(words, serial)) return std::nullopt;
    return std::bit_cast<Record>(words);
  }

 private:
  using Words = std::array<uint64_t, sizeof(Record) / sizeof(uint64_t)>;

  static void store(uint64_t& word, uint64_t value) noexcept {
    std::atomic_ref(word).store(value, std::memory_order_relaxed);
  }
  static uint64_t load(uint64_t& word) noexcept {
    return std::atomic_ref(word).load(std::memory_order_acquire);
  }
  static uint64_t checksum_of(const Words& words, uint64_t serial) noexcept {
    const auto mix = [](uint64_t value) {
      value *= 0x9e3779b97f4a7c15;
      return value ^ value >> 32;
    };
    uint64_t sum = mix(~serial);
    for (const uint64_t word : words) sum = mix(sum ^ word);
    return sum;
  }

  Words words_;
  uint64_t checksum_;
};

// No record of an earlier epoch can pass for one of this.
inline uint64_t serial_of(uint32_t epoch, uint32_t number) noexcept {
  return uint64_t{epoch} << 32 | number;
}

struct Mailbox {
  std::array<Sealed<Grant>, kMostGrants> grants;
  Sealed<Wish> wish;
  // A frame never wraps: the last ones run over into the room behind the cells.
  std::array<std::byte, kRingCells * kCellBytes + sizeof(Frame) + kMostEagerBytes> ring;

  std::byte* cell(uint32_t count) noexcept { return &ring[count % kRingCells * kCellBytes]; }
};

// A record is made in `out`, and written to the same place of the peer's `in`.
struct Mailboxes {
  Mailbox in;
  Mailbox out;
};
static_assert(sizeof(Sealed<Grant>) == 64 && sizeof(Mailboxes) <= kChunkBytes);

// Where a stream goes on in a new epoch, as its receiver tells.
struct ResumePoint {
  uint64_t message = 0;  // All before it have arrived whole.
  uint32_t cells_filled = 0;
  uint32_t cells_freed = 0;
};

// Over TCP an address is an offset: in the mailbox, or else in what a grant stands for.
inline uint64_t tcp_address_of_grant(uint32_t slot) noexcept { return uint64_t{slot + 1} << 32; }

}  // namespace tutti::verbs
