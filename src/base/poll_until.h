// Waiting for something that cannot wake the thread.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace tutti {

// Calls `is_done` until it gives true, or gives false at `limit`. It only yields at first, and then
// naps for a small share of the time so far: a short wait ends promptly, and a long one is cheap.
template <typename IsDone>
bool poll_until(IsDone&& is_done,
                std::chrono::nanoseconds limit = std::chrono::nanoseconds::max()) {
  constexpr std::chrono::microseconds kYieldTime{200};
  constexpr std::chrono::nanoseconds kLongestNap = std::chrono::milliseconds(5);
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (waited >= limit) return false;
    if (waited < kYieldTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(waited / 16, kLongestNap));
    }
  }
  return true;
}

}  // namespace tutti
