#include "cuda/proxy/exit_delay.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <thread>
#include <utility>

namespace tutti::cuda {
namespace {

constexpr std::chrono::seconds kLongestExitDelay{2};

std::atomic<int> held_exit_delays = 0;

void wait_for_exit_delays() {
  const auto deadline = std::chrono::steady_clock::now() + kLongestExitDelay;
  while (held_exit_delays > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

ExitDelay::ExitDelay() {
  // Registered after the control plane's handler, so it runs before peers hear of the exit.
  [[maybe_unused]] static const bool is_registered =
      std::atexit(wait_for_exit_delays) == 0 &&
      pthread_atfork(nullptr, nullptr, [] { held_exit_delays = 0; }) == 0;
}

void ExitDelay::hold() noexcept {
  if (!std::exchange(is_held_, true)) ++held_exit_delays;
}

void ExitDelay::release() noexcept {
  if (std::exchange(is_held_, false)) --held_exit_delays;
}

}  // namespace tutti::cuda
