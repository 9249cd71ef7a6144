#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tutti {

// All processes of a host share it.
using ControlClock = std::chrono::steady_clock;
using Moment = ControlClock::time_point;

inline constexpr std::chrono::milliseconds kControlTick{50};

inline double seconds_since(Moment start) noexcept {
  return std::chrono::duration<double>(ControlClock::now() - start).count();
}

// It stays at its highest value after 49 days.
inline uint32_t milliseconds_since(Moment start) noexcept {
  return uint32_t(std::clamp(seconds_since(start) * 1e3, 0.0, double(UINT32_MAX)));
}

inline Moment seconds_after(Moment start, double seconds) noexcept {
  return start +
         std::chrono::duration_cast<ControlClock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace tutti
