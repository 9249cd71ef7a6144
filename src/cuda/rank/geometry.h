// How much memory a communicator has, and what lies where in it.
#pragma once

#include "cuda/rank/placement.h"

namespace tutti::cuda {

// All but the size of the plans, which follow the rest of the state.
Geometry lay_out_memory(const Placement& placement);

// The most sources that a warp combines in one step, and the most operands of one move.
int most_sources(const Placement& placement) noexcept;
int most_operands(const Placement& placement) noexcept;

// The most blocks of a launch of transfers.
int transfer_blocks(const Placement& placement) noexcept;

// The slots for collectives that cross the network.
struct NetworkArea {
  explicit NetworkArea(const Placement& placement) noexcept;

  size_t slots;  // The most into which a call may cut the area.
  size_t bytes;
};

// The most links to and from the network of a plan that names so many peers on other hosts. It has
// one from each sender, and one to each set of peers that get the same message.
constexpr int most_links(int remote_peers) noexcept {
  constexpr int kMostSharedSets = 8;
  return 2 * remote_peers + std::min(remote_peers, kMostSharedSets);
}

}  // namespace tutti::cuda
