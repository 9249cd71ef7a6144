#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <random>

namespace vgpu {

using Clock = std::chrono::steady_clock;

// How long to leave alone what has waited in vain for so long.
inline Clock::duration pause_after(Clock::duration waited) {
  return std::min<Clock::duration>(waited / 4, std::chrono::milliseconds(1));
}

// A GPU's choices. With seed 0 it always takes the first, which is the plainest.
class Chance {
 public:
  Chance(uint64_t seed, int gpu) : is_fixed_(seed == 0), engine_(seed * 64 + gpu) {}

  uint32_t below(uint32_t limit) { return is_fixed_ ? 0 : (engine_() >> 32) * limit >> 32; }
  bool one_in(uint32_t times) { return below(times) == times - 1; }

 private:
  bool is_fixed_;
  std::linear_congruential_engine<uint64_t, 6364136223846793005U, 1442695040888963407U, 0> engine_;
};

}  // namespace vgpu
