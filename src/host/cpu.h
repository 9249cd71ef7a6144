// Hints and barriers for the processor.
#pragma once

#include <atomic>
#include <cstddef>

namespace tutti::host {

inline constexpr size_t kLineBytes = 64;
// Processors fetch lines in pairs, so words with different writers are kept this far apart.
inline constexpr size_t kApartBytes = 128;

constexpr size_t whole_lines(size_t bytes) noexcept { return bytes / kApartBytes * kApartBytes; }

inline void relax_cpu() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

inline void prefetch_to_write(const void* address) noexcept {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // The builtin would need -mprfchw.
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_to_write(const std::byte* first, size_t bytes) noexcept {
  for (size_t at = 0; at < bytes; at += kLineBytes) prefetch_to_write(first + at);
}

inline void prefetch_to_read(const std::byte* first, size_t bytes) noexcept {
  for (size_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(first + at);
}

// Keeps earlier accesses before later loads. No data is ever published through this, because
// ThreadSanitizer does not model fences, and GCC refuses to build one for it.
inline void full_fence() noexcept {
#if defined(__SANITIZE_THREAD__)
  std::atomic<int>().fetch_add(0);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace tutti::host
