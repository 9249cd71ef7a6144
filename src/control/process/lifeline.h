// How ranks of one host learn that a process has ended. Each process's control thread owns a
// robust futex word in shared memory, which the kernel marks when that thread dies. Unlike a socket
// or a pid, this takes no descriptor, is not held up by forked children or a slow teardown, crosses
// pid namespaces, and never takes a stopped process for a dead one.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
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

// A process's lifelines. Callers hold the control mutex.
class LifelineHolder {
 public:
  LifelineHolder();
  LifelineHolder(const LifelineHolder&) = delete;
  LifelineHolder& operator=(const LifelineHolder&) = delete;
  ~LifelineHolder();

  // Ties the first lifelines, now and later, to the calling thread, until it calls unbind().
  void bind_to_this_thread() noexcept;
  void unbind() noexcept;
  void hold(Lifeline& lifeline);
  void release(Lifeline& lifeline) noexcept;

 private:
  class RobustList;

  // The kernel marks only so many words of a dying thread. Each list after the first therefore has
  // a thread that does nothing but live.
  std::vector<std::unique_ptr<RobustList>> lists_;
  std::map<const Lifeline*, RobustList*> list_of_;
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
