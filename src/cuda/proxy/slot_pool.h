// Equal slots for messages. Each owner is sure of some, so that none can starve another.
#pragma once

#include <numeric>
#include <vector>

#include "base/types.h"

namespace tutti::cuda {

class SlotPool;

struct Slot {
  SlotPool* pool = nullptr;
  int index = 0;

  explicit operator bool() const noexcept { return pool != nullptr; }
};

class SlotPool {
 public:
  struct Shape {
    size_t offset = 0, bytes = 0;  // Of the pool within its memory.
    size_t slot_bytes = 0;
    int owners = 1;
    int assured = 0;  // Slots per owner. Any others are spare.
    int most = 0;
  };

  // Every slot must be free.
  void reshape(const Shape& shape) {
    shape_ = shape;
    const size_t slots =
        std::min(shape.bytes / shape.slot_bytes, size_t(shape.owners) * size_t(shape.most));
    spare_ = int(slots) - shape.owners * shape.assured;
    held_.assign(size_t(shape.owners), 0);
    uses_.resize(slots);
    free_.resize(slots);
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  bool is_unused() const noexcept { return free_.size() == uses_.size(); }

  bool can_take(int owner, int slots) const noexcept {
    const int held = held_[size_t(owner)];
    return held + slots <= shape_.most &&
           held + slots - std::max(held, shape_.assured) <= std::max(spare_, 0);
  }

  // The slot is free again after `holders` calls of release.
  Slot take(int owner, int holders) noexcept {
    if (held_[size_t(owner)]++ >= shape_.assured) --spare_;
    const int index = free_.back();
    free_.pop_back();
    uses_[size_t(index)] = {owner, holders};
    return {this, index};
  }

  static void release(Slot slot) {
    SlotPool& pool = *slot.pool;
    Use& use = pool.uses_[size_t(slot.index)];
    if (--use.holders > 0) return;
    if (--pool.held_[size_t(use.owner)] >= pool.shape_.assured) ++pool.spare_;
    pool.free_.push_back(slot.index);
  }

  static size_t offset_of(Slot slot) noexcept {
    return slot.pool->shape_.offset + size_t(slot.index) * slot.pool->shape_.slot_bytes;
  }

 private:
  struct Use {
    int owner, holders;
  };

  Shape shape_;
  int spare_ = 0;
  std::vector<int> held_;
  std::vector<Use> uses_;
  std::vector<int> free_;  // The latest freed is taken first, as it is still in the cache.
};

}  // namespace tutti::cuda
