// Tells the proxy of the calls that a kernel has started.
#pragma once

#include <cstring>

#include "cuda/device/waiting.cuh"
#include "protocol/gpu_network.h"

namespace tutti::cuda {

// One warp of a rank's launch calls this. `describe` gives the announcement with a given index.
// False if the wait for room in the ring failed.
template <typename Describe>
__device__ __forceinline__ bool announce(const Rank& rank, uint32_t count, Describe&& describe) {
  NetworkState& network = rank.state().network;
  ProxyPage& page = *network.page;
  const uint32_t start = load_relaxed(network.announced);
  uint32_t taken = load_relaxed(network.known_taken);
#pragma unroll 1
  for (uint32_t first = 0; first < count; first += kWarpThreads) {
    const uint32_t index = min(first + lane_index(), count - 1);
    const Announcement announcement = describe(index);
    const uint32_t number = start + index;
    const auto has_room = [&] { return number - taken < kAnnouncementRing; };
    const Outcome outcome = wait_in_warp(
        false, has_room(),
        [&] {
          taken = load_acquire(page.taken);
          return has_room();
        },
        [&](bool) { return should_give_up(rank, {}, kNoPeer); });
    if (outcome == Outcome::Failed) return false;
    if (index != first + lane_index()) continue;
    uint64_t words[kAnnouncementLines];
    memcpy(words, &announcement, sizeof words);
#pragma unroll
    for (uint32_t line = 0; line < kAnnouncementLines; ++line) {
      store_line(&page.announcements[number % kAnnouncementRing][line],
                 Line::of(words[line], flag_of(number / kAnnouncementRing)));
    }
  }
  if (lane_index() == kWarpThreads - 1) {
    store_relaxed(network.announced, start + count);
    store_relaxed(network.known_taken, taken);
  }
  return true;
}

}  // namespace tutti::cuda
