#pragma once

#include <pthread.h>

#include <cerrno>

#include "base/error.h"
#include "base/memory_reserve.h"

namespace tutti {

// Each thread's own T, on the heap from its first use. A thread_local would serve, but for three
// things: one with a destructor is gone before exit handlers run, glibc ends the process if it has
// no memory to note that destructor, and a large one does not fit beside the thread's stack.
template <typename T>
class PerThread {
 public:
  // Null before the thread's first get().
  static T* find() noexcept { return own; }
  static T& get() { return own != nullptr ? *own : create(); }

 private:
  [[gnu::noinline]] static T& create() {
    static const pthread_key_t key = [] {
      pthread_key_t created{};
      errno = pthread_key_create(&created, [](void* value) {
        own = nullptr;
        delete static_cast<T*>(value);
      });
      if (errno != 0) fail_with_errno("creating a thread-specific key");
      return created;
    }();
    const ReserveAccess reserve;
    own = new T;
    pthread_setspecific(key, own);  // If that fails, the value merely outlives its thread.
    return *own;
  }

  static inline constinit thread_local T* own = nullptr;
};

}  // namespace tutti
