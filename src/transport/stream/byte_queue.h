#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

namespace tutti {

// Bytes that are added at the back and taken from the front, and always lie in one piece.
class ByteQueue {
 public:
  size_t size() const noexcept { return end_ - begin_; }
  bool empty() const noexcept { return begin_ == end_; }
  std::span<std::byte> bytes() const noexcept { return {memory_.get() + begin_, size()}; }

  // At least that much space behind the last byte, to fill and then to commit().
  std::span<std::byte> make_room(size_t count) {
    if (capacity_ - end_ < count) move_to_front(count);
    return {memory_.get() + end_, capacity_ - end_};
  }
  void commit(size_t count) noexcept { end_ += count; }
  void push(std::span<const std::byte> more) {
    std::copy(more.begin(), more.end(), make_room(more.size()).begin());
    commit(more.size());
  }

  void drop(size_t count) noexcept {
    begin_ += count;
    if (empty()) begin_ = end_ = 0;
  }
  void free_if_empty() noexcept {
    if (empty()) *this = {};
  }

 private:
  void move_to_front(size_t room) {
    const size_t held = size();
    // With as much space again as is moved, each byte is moved about once at most.
    if (const size_t wanted = 2 * held + room; wanted > capacity_) {
      const size_t capacity = std::max(wanted, 2 * capacity_);
      auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity);
      std::copy_n(bytes().begin(), held, larger.get());
      memory_ = std::move(larger);
      capacity_ = capacity;
    } else {
      std::memmove(memory_.get(), bytes().data(), held);
    }
    begin_ = 0;
    end_ = held;
  }

  std::unique_ptr<std::byte[]> memory_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace tutti
