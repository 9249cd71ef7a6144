// What the executor needs to know about cores and caches.
#pragma once

#include <sched.h>

#include <chrono>
#include <span>

namespace tutti::host {

// The processor time that one rank may use.
struct CpuShare {
  cpu_set_t cores;
  double quota_cores;  // Infinite where no cgroup sets one.
};
CpuShare own_cpu_share();

// How long a wait keeps its core before it sleeps.
struct Patience {
  int spins;
  std::chrono::microseconds yield_time;
};
Patience patience_among(std::span<const CpuShare> ranks) noexcept;

// Ranks per core, and at least 1.
double crowding_among(std::span<const CpuShare> ranks) noexcept;

size_t last_level_cache_bytes() noexcept;

}  // namespace tutti::host
