#include "driver/launch_turn.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace tutti::driver {
namespace {

using TurnClock = std::chrono::steady_clock;

// Launches in a loop go side by side, as taking turns would add up their times.
constexpr std::chrono::microseconds kRecentLaunch{200};
// The holder's launch blocks while its queue is full, perhaps until this thread has launched.
constexpr std::chrono::milliseconds kPatienceForTurn{5};
constexpr std::chrono::microseconds kSpinForTurn{100};

std::atomic<bool> turn_is_taken = false;

bool take_turn() noexcept {
  if (!turn_is_taken.exchange(true, std::memory_order_acquire)) return true;
  const auto start = TurnClock::now();
  for (auto now = start; now - start < kPatienceForTurn; now = TurnClock::now()) {
    if (now - start > kSpinForTurn) std::this_thread::yield();
    if (turn_is_taken.load(std::memory_order_relaxed)) continue;
    if (!turn_is_taken.exchange(true, std::memory_order_acquire)) return true;
  }
  return false;
}

bool was_just_used(const void* stream) noexcept {
  thread_local std::pair<const void*, TurnClock::time_point> latest;
  const auto now = TurnClock::now();
  const auto [previous, then] = std::exchange(latest, {stream, now});
  return previous == stream && now - then < kRecentLaunch;
}

}  // namespace

LaunchTurn::LaunchTurn(const void* stream, bool is_only_stream) noexcept
    : is_held_(!(is_only_stream && was_just_used(stream)) && take_turn()) {}

LaunchTurn::~LaunchTurn() {
  if (is_held_) turn_is_taken.store(false, std::memory_order_release);
}

}  // namespace tutti::driver
