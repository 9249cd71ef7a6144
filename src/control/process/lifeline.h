// How ranks of one host learn that a process has ended. Each process's control thread owns a
// robust futex word in shared memory, which the kernel marks when that thread dies. Unlike a socket
// or a pid, this takes no descriptor, is not held up by forked children or a slow teardown, crosses
// pid namespaces, and never takes a stopped process for a dead one.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/fd.h"

namespace tutti {

// Lives in shared memory.
struct Lifeline {
  robust_list link;  // Means something only in the owner's address space.
  std::atomic<uint32_t> word;

  bool cut() const noexcept {
    return (word.load(std::memory_order_acquire) & FUTEX_OWNER_DIED) != 0;
  }
};

// The lifelines of one thread. Callers hold the control mutex.
class LifelineHolder {
 public:
  LifelineHolder() noexcept;
  LifelineHolder(const LifelineHolder&) = delete;
  LifelineHolder& operator=(const LifelineHolder&) = delete;

  // Ties all lifelines, now and later, to the calling thread, until it calls unbind().
  void bind_to_this_thread() noexcept;
  void unbind() const noexcept;
  void hold(Lifeline& lifeline);
  void release(Lifeline& lifeline) noexcept;

 private:
  robust_list_head head_{};
  uint32_t thread_ = 0;
  std::vector<Lifeline*> held_;  // In list order, from the tail to the head.
};

// Tells how another process ended, where the kernel allows. That sets _exit(0) apart from a crash.
class ExitWatch {
 public:
  explicit ExitWatch(int pid) noexcept;
  // For a process that is known to have ended: its status, as waitpid() would give it.
  std::optional<int> wait_status() const;

 private:
  int pid_;
  Fd pidfd_;
};

}  // namespace tutti
