// The order of asynchronous work. A group stands in the line of each stream and each executor that
// it names, and runs when it is first in all of them. One lock guards every line.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <span>

#include "control/executor.h"

namespace tutti::host {

class HostExecutor;
struct Work;

struct Line {
  bool is_empty() const noexcept { return length.load(std::memory_order_acquire) == 0; }

  std::list<std::shared_ptr<Work>> entries;
  std::atomic<size_t> length{0};     // For those who do not hold the lock.
  Statistics* statistics = nullptr;  // Of an executor's line.
};

// Programs written for CUDA pass 1 and 2, its two default streams, where they might pass null.
inline bool names_a_stream(const void* handle) noexcept {
  return reinterpret_cast<uintptr_t>(handle) > 2;
}

// submit(), for a group that has a stream or must wait behind one.
[[gnu::noinline]] Executor* enqueue(std::span<const Task> tasks);

void wait_until_empty_or_failed(HostExecutor& executor);

// The program knows that the executor has failed, so what it queues from now on may run.
void unblock_streams(HostExecutor& executor) noexcept;

// The session has failed. Fails the executor's tasks that have not started, and lets go of it.
void cancel_queued(HostExecutor& executor) noexcept;

}  // namespace tutti::host
