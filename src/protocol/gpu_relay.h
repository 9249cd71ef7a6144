// How a rank's kernel and its proxy do a one-sided call whose peer the GPU cannot reach.
//
// The kernel only says which call has started, and then makes the copies that the proxy orders. So
// the proxy needs no CUDA call, which could block behind the very kernel that waits for it.
#pragma once

#include "protocol/gpu_launch.h"

namespace tutti::cuda {

inline constexpr uint32_t kMostRelayLanes = 8;

struct RelayedCall {
  const std::byte* source;
  uint64_t bytes;
  uint64_t offset_or_signals;  // A put's place in the window, or what a wait takes.
  uint32_t window;
  int32_t signal;
  int peer;
  uint8_t lanes;  // The kernel's blocks.
  bool is_put, is_captured;
};

// The proxy fills in an idle lane, and then stores the order. The lane's block makes it idle again.
struct alignas(64) RelayLane {
  enum Order : uint32_t { Idle, Copy, End };

  uint32_t order;
  uint32_t bytes;
  uint64_t from, to;
};

// In pinned host memory. A rank's calls run one at a time.
struct RelayPage {
  alignas(64) uint32_t has_call;  // The kernel sets it, and the proxy clears it.
  RelayedCall call;
  RelayLane lanes[kMostRelayLanes];
};

struct RelayLaunch {
  View view;
  int rank;
  RelayPage* page;
  RelayedCall call;
};

}  // namespace tutti::cuda
