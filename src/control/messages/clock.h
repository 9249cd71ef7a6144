#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tutti {

// All processes of a host share it.
using ControlClock = std::chrono::steady_clock;
using Moment = ControlClock::time_point;

inline constexpr std::chrono::milliseconds kControlTick{50};

// While one of these lives, its thread calls look() or seconds_since() at least once a tick. A much
// longer gap shows that the process did not run: it was stopped, frozen or starved.
class PauseWatch {
 public:
  PauseWatch() noexcept;
  PauseWatch(const PauseWatch&) = delete;
  PauseWatch& operator=(const PauseWatch&) = delete;
  ~PauseWatch();

  static void look() noexcept;
};

// The time for which this process has run since then. Every limit on a wait is measured with it, so
// that a job which is suspended and resumed blames no one.
double seconds_since(Moment start) noexcept;

// With the pauses, for reports. It stays at its highest value after 49 days.
inline uint32_t milliseconds_since(Moment start) noexcept {
  const int64_t passed = (ControlClock::now() - start) / std::chrono::milliseconds(1);
  return uint32_t(std::clamp<int64_t>(passed, 0, UINT32_MAX));
}

inline Moment seconds_after(Moment start, double seconds) noexcept {
  return start +
         std::chrono::duration_cast<ControlClock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace tutti
