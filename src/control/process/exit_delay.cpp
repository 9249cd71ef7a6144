#include "control/process/exit_delay.h"

#include <atomic>
#include <utility>

#include "base/poll_until.h"

namespace tutti {
namespace {

constexpr std::chrono::seconds kLongestExitDelay{2};

constinit std::atomic<int> held_exit_delays = 0;
constinit std::atomic<bool> has_begun_exit = false;

}  // namespace

void ExitDelay::hold() noexcept {
  if (!std::exchange(is_held_, true)) ++held_exit_delays;
}

void ExitDelay::release() noexcept {
  if (std::exchange(is_held_, false)) --held_exit_delays;
}

bool ExitDelay::is_exiting() noexcept { return has_begun_exit; }

void ExitDelay::wait_for_all() noexcept {
  has_begun_exit = true;
  poll_until([] { return held_exit_delays <= 0; }, kLongestExitDelay);
}

void ExitDelay::forget_all() noexcept { held_exit_delays = 0; }

}  // namespace tutti
