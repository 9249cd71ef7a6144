// Log lines in NCCL's shapes. Each function is thread-safe, writes whole lines, and neither throws
// nor waits for a reader.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <cstdint>
#include <type_traits>

namespace tutti::log {

// The bits that NCCL_DEBUG_SUBSYS selects.
enum class Subsystem : uint32_t {
  Init = 1U << 0,
  Coll = 1U << 1,
  P2p = 1U << 2,
  Shm = 1U << 3,
  Net = 1U << 4,
  Graph = 1U << 5,
  Tuning = 1U << 6,
  Env = 1U << 7,
  Alloc = 1U << 8,
  Bootstrap = 1U << 12,
  Reg = 1U << 13,
  Destroy = 1U << 16,
  All = (1U << 18) - 1,
};

// For a line that either subsystem shows.
constexpr Subsystem operator|(Subsystem left, Subsystem right) noexcept {
  return Subsystem{uint32_t(left) | uint32_t(right)};
}

// Where in the source a warning comes from.
struct Site {
  const char* file;
  int line;
  const char* function;  // May be null.
};

// A checked format string that remembers where it was written.
template <typename... Args>
struct SitedFormat {
  template <typename Text>
  consteval SitedFormat(const Text& literal,  // NOLINT(google-explicit-constructor)
                        Site here = {__builtin_FILE(), __builtin_LINE(), __builtin_FUNCTION()})
      : text(literal), site(here) {}

  fmt::format_string<Args...> text;
  Site site;
};

namespace detail {
inline constexpr uint32_t kUnread = ~0U;
inline std::atomic<uint32_t> shown_subsystems{kUnread};
uint32_t read_shown_subsystems() noexcept;
}  // namespace detail

inline bool enabled(Subsystem subsystem) noexcept {
  uint32_t shown = detail::shown_subsystems.load(std::memory_order_relaxed);
  if (shown == detail::kUnread) [[unlikely]] {
    shown = detail::read_shown_subsystems();
  }
  return (shown & uint32_t(subsystem)) != 0;
}

void write_info(fmt::string_view format, fmt::format_args args) noexcept;
void write_warning(bool by_default, const Site& site, fmt::string_view format,
                   fmt::format_args args) noexcept;

template <typename... Args>
void info(Subsystem subsystem, fmt::format_string<Args...> format, Args&&... args) noexcept {
  if (enabled(subsystem)) write_info(format, fmt::make_format_args(args...));
}

// Shown from NCCL_DEBUG=WARN up, and kept for ncclGetLastError.
template <typename... Args>
void warn(SitedFormat<std::type_identity_t<Args>...> format, Args&&... args) noexcept {
  write_warning(false, format.site, format.text, fmt::make_format_args(args...));
}

// A warning that also reaches stderr, as one line, with logging off.
template <typename... Args>
void alert(SitedFormat<std::type_identity_t<Args>...> format, Args&&... args) noexcept {
  write_warning(true, format.site, format.text, fmt::make_format_args(args...));
}

// Shown from NCCL_DEBUG=VERSION up: bare below INFO, as NCCL's version line is.
void version(fmt::string_view text) noexcept;

// The text of the process's latest warning, in a copy that belongs to the calling thread.
const char* last_error() noexcept;

// The device number in this thread's line prefix.
void set_device(int device) noexcept;

// Reads the logging settings again.
void reset() noexcept;

// Turns the log off for good, alerts included, without touching NCCL_DEBUG_FILE.
void silence() noexcept;

}  // namespace tutti::log
