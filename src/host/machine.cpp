#include "host/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>

#include "host/thresholds.h"

namespace tutti::host {
namespace {

// Ranks that are bound to a core each are not crowded, so it is the union that counts.
size_t count_cores(std::span<const CpuShare> ranks) noexcept {
  cpu_set_t cores{};
  for (const CpuShare& rank : ranks) CPU_OR(&cores, &cores, &rank.cores);
  return size_t(CPU_COUNT(&cores));
}

}  // namespace

Patience patience_among(std::span<const CpuShare> ranks) noexcept {
  double quota_cores = HUGE_VAL;
  for (const CpuShare& rank : ranks) quota_cores = std::min(quota_cores, rank.quota_cores);
  const size_t core_count = count_cores(ranks);
  // A yield that finds nothing else to run still spends the quota that the workers need.
  if (quota_cores < double(std::min(ranks.size(), core_count))) return {0, kYieldTimeUnderQuota};
  return {ranks.size() > core_count ? 0 : kSpins, kYieldTime};
}

// Ranks that are bound to the same few cores cannot use the others.
double crowding_among(std::span<const CpuShare> ranks) {
  double crowding = std::max(1.0, double(ranks.size()) / double(count_cores(ranks)));
  std::map<std::string_view, int> sharers;
  for (const CpuShare& rank : ranks) {
    const int count = ++sharers[{reinterpret_cast<const char*>(&rank.cores), sizeof rank.cores}];
    crowding = std::max(crowding, double(count) / CPU_COUNT(&rank.cores));
  }
  return crowding;
}

size_t last_level_cache_bytes() noexcept {
  // A larger cache is shared with many other cores, or split between dies.
  constexpr long kMost = 32 << 20;
#if defined(_SC_LEVEL3_CACHE_SIZE)
  const long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
  if (bytes > 0) return size_t(std::min(bytes, kMost));
#endif
  return kMost;
}

}  // namespace tutti::host
