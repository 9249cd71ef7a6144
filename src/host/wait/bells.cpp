#include "host/wait/bells.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

namespace tutti::host {
namespace {

constexpr uint32_t kAsleep = 1;

// futex_waitv's argument and number, from Linux 5.16. Older headers lack both.
struct WatchedFutex {
  uint64_t expected;
  uint64_t address;
  uint32_t flags = 2;  // 32 bits wide, and shared between processes.
  uint32_t reserved = 0;
};
constexpr long kFutexWaitvCall = 449;

bool wait_for_any(std::span<const WatchedFutex> futexes, std::chrono::nanoseconds limit) noexcept {
  const timespec until = timespec_of(std::chrono::steady_clock::now().time_since_epoch() + limit);
  return syscall(kFutexWaitvCall, futexes.data(), futexes.size(), 0, &until, CLOCK_MONOTONIC) >=
             0 ||
         errno == EAGAIN || errno == ETIMEDOUT || errno == EINTR;
}

}  // namespace

Bells::Bells(const Segment& segment, int rank, bool wakers_fence)
    : segment_(segment),
      rank_(rank),
      wakers_fence_(wakers_fence),
      owed_(2 * segment.geometry().ranks) {}

void Bells::wake(int rank) const noexcept {
  std::atomic<uint32_t>& asleep = segment_.state(rank).asleep;
  if (asleep.load(std::memory_order_relaxed) == kAsleep && asleep.exchange(0) == kAsleep) {
    syscall(SYS_futex, &asleep, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }
}

void Bells::wake_everyone() const noexcept {
  full_fence();
  for (int rank = 0; rank < int(segment_.geometry().ranks); ++rank) wake(rank);
}

bool Bells::all_have_posted(uint64_t call) const noexcept {
  for (int rank = 0; rank < int(segment_.geometry().ranks); ++rank) {
    if (!segment_.state(rank).has_posted(call)) return false;
  }
  return true;
}

void Bells::wake_owed() const noexcept {
  full_fence();
  if (owes_everyone_ || (first_post_ != 0 && all_have_posted(first_post_))) return wake_everyone();
  for (size_t i = 0; i < owed_count_; ++i) wake(owed_[i]);
}

void Bells::announce_sleep() noexcept {
  announced_ = true;
  futex().store(kAsleep, std::memory_order_relaxed);
  segment_.common().sleepers.fetch_add(1);
  full_fence();
}

void Bells::stop_sleeping() const noexcept {
  futex().store(0, std::memory_order_relaxed);
  segment_.common().sleepers.fetch_sub(1);
}

void Bells::sleep(std::span<const Bells* const> ranks, std::chrono::nanoseconds limit) noexcept {
  // Where the kernel cannot watch every futex, short naps stand in for the others' wake-ups.
  constexpr std::chrono::nanoseconds kNap = kNapTime;
  if (ranks.size() >= kMaxWatchedBells) limit = std::min(limit, kNap);
  if (ranks.size() > 1) {
    std::array<WatchedFutex, kMaxWatchedBells> futexes{};
    for (size_t i = 0; i < ranks.size(); ++i) {
      futexes[i] = {kAsleep, reinterpret_cast<uintptr_t>(&ranks[i]->futex())};
    }
    if (wait_for_any({futexes.data(), ranks.size()}, limit)) return;
    limit = std::min(limit, kNap);
  }
  const timespec timeout = timespec_of(limit);
  syscall(SYS_futex, &ranks[0]->futex(), FUTEX_WAIT, kAsleep, &timeout, nullptr, 0);
}

}  // namespace tutti::host
