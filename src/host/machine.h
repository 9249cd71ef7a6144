// What the executor needs to know about cores and caches.
#pragma once

#include <chrono>
#include <span>

#include "base/cpu_quota.h"

namespace tutti::host {

// How long a wait keeps its core before it sleeps.
struct Patience {
  int spins;
  std::chrono::microseconds yield_time;
};
Patience patience_among(std::span<const CpuShare> ranks) noexcept;

// Ranks per core where there are the most, and at least 1.
double crowding_among(std::span<const CpuShare> ranks);

size_t last_level_cache_bytes() noexcept;

}  // namespace tutti::host
