// What a stream has sent and may have to send again. Offsets count from the stream's first byte.
//
// Copying a large message would cost a good part of what sending it does. So it is only borrowed at
// first, and is mostly acknowledged before its owner has to have it back.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "transport/stream/byte_queue.h"

namespace tutti {

class SendLog {
 public:
  uint64_t begin() const noexcept { return begin_; }
  uint64_t end() const noexcept { return end_; }
  // The bytes before this are copies, and those from here on are borrowed.
  uint64_t copied_until() const noexcept { return begin_ + copies_.size(); }
  bool borrows() const noexcept { return copied_until() < end_; }
  std::span<const std::byte> copies_from(uint64_t offset) const noexcept {
    return copies_.bytes().subspan(offset - begin_);
  }

  // These two may run out of memory. The log is then empty, and counts the bytes all the same.
  void add(std::span<const std::byte> bytes) noexcept;
  void copy_borrowed() noexcept;

  // For bytes that are made in the log, which must borrow nothing. make_room() throws.
  std::span<std::byte> make_room(size_t count) { return copies_.make_room(count); }
  void commit(size_t count) noexcept;

  void forget_before(uint64_t offset) noexcept;
  void free_if_empty() noexcept { copies_.free_if_empty(); }

 private:
  // A message's header may move while its payload stays, so the shortest pieces are held here.
  struct Loan {
    std::span<const std::byte> rest() const noexcept {
      return {(lent != nullptr ? lent : held.data()) + skipped, bytes - skipped};
    }

    const std::byte* lent = nullptr;
    size_t bytes = 0;
    size_t skipped = 0;
    std::array<std::byte, 64> held{};
  };

  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  ByteQueue copies_;
  std::vector<Loan> loans_;
};

}  // namespace tutti
