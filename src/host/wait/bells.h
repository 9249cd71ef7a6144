// Sleeping and waking. Each rank has one futex, whatever it waits for.
//
// A sleeper announces itself, looks once more, and sleeps. A waker publishes, and then looks for
// sleepers. Both put a full fence between the two, so at least one of them sees the other.
//
// Where all ranks share memory and have a core each, they rarely sleep, and a fence would stall
// every call until its stores had crossed to this core. There the waker leaves it out, and the
// sleeper looks for a while longer than a store can take. Should that ever fail, the sleep's time
// limit ends it.
#pragma once

#include <chrono>
#include <ctime>
#include <span>
#include <vector>

#include "host/segment.h"

namespace tutti::host {

inline timespec timespec_of(std::chrono::nanoseconds time) noexcept {
  constexpr long kPerSecond = 1'000'000'000;
  return {time_t(time.count() / kPerSecond), long(time.count() % kPerSecond)};
}

class Bells {
 public:
  Bells(const Segment& segment, int rank, bool wakers_fence);

  bool wakers_fence() const noexcept { return wakers_fence_; }

  // Notes that something was published for a peer. The fence is paid later, once, in ring().
  void owe(int peer) noexcept {
    if (owed_count_ < owed_.size()) {
      owed_[owed_count_++] = peer;
    } else {
      owes_everyone_ = true;
    }
  }
  void owe_everyone() noexcept { owes_everyone_ = true; }
  // Most waits on the board need every rank's post, so only the last to post wakes the others.
  // Thanks to the fence, that rank sees all the posts. If it is last for any call, all have made
  // the first.
  void owe_everyone_if_last(uint64_t call) noexcept {
    if (first_post_ == 0) first_post_ = call;
  }

  void ring() noexcept {
    if (owed_count_ == 0 && !owes_everyone_ && first_post_ == 0) return;
    if (wakers_fence_) full_fence();
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (segment_.common().sleepers.load(std::memory_order_acquire) != 0) wake_owed();
    owed_count_ = 0;
    owes_everyone_ = false;
    first_post_ = 0;
  }

  // Any thread may call these two.
  void wake_self() const noexcept { wake(rank_); }
  void wake_everyone() const noexcept;

  void announce_sleep() noexcept;
  void retract_sleep() noexcept {
    if (std::exchange(announced_, false)) stop_sleeping();
  }
  // Returns when one of the ranks, which have all announced, is woken; or sooner.
  static void sleep(std::span<const Bells* const> ranks, std::chrono::nanoseconds limit) noexcept;

 private:
  std::atomic<uint32_t>& futex() const noexcept { return segment_.state(rank_).asleep; }
  void wake(int rank) const noexcept;
  bool all_have_posted(uint64_t call) const noexcept;
  [[gnu::noinline]] void wake_owed() const noexcept;
  void stop_sleeping() const noexcept;

  const Segment& segment_;
  int rank_;
  bool wakers_fence_;
  std::vector<int> owed_;
  size_t owed_count_ = 0;
  bool owes_everyone_ = false;
  uint64_t first_post_ = 0;  // Since the last ring().
  bool announced_ = false;
};

// The most ranks that Bells::sleep watches at once.
inline constexpr size_t kMaxWatchedBells = 128;

}  // namespace tutti::host
