// How the threads of a run find each other.
#pragma once

#include <chrono>
#include <vector>

#include "bench/plan.h"
#include "meeting/channel.h"

namespace tutti::cli::bench {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Member 0 gets a channel to each other member, in order. Those get one, to member 0.
std::vector<Channel> meet(const Plan& plan, int member);

}  // namespace tutti::cli::bench
