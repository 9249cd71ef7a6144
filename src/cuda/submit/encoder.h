// Turns calls into kernel arguments. Everything that ranks must agree on follows from the stamp.
#pragma once

#include "control/island.h"
#include "cuda/memory/regions.h"
#include "cuda/rank/placement.h"
#include "cuda/submit/plans.h"
#include "protocol/gpu_launch.h"
#include "schedule/footprint.h"

namespace tutti::cuda {

// How a collective is launched.
struct Shape {
  enum class Path : uint8_t { OneShot, Large, Rounds };
  Path path;
  bool shares_launch;  // With other calls of its path.
  uint32_t threads;    // Per block, but for a one-shot.
  uint32_t waits = 0;  // At a gate.
  const EncodedPlan* plan_to_upload = nullptr;
  const Phases* phases = nullptr;  // If the unrolled kernel can run it.
};

// How far other ranks reach this rank's ordinary buffers.
enum class PlainBuffers : uint8_t { Unreachable, ReachableIfFromCudaMalloc, Reachable };

// All that does not depend on how the call runs.
Work work_of(const Call& call, int rank) noexcept;
// Whether peers must keep off the rank's buffers: it scales its own input, or would overwrite it.
bool needs_staging(const Call& call) noexcept;
// A rank's share of a large collective, and the blocks that it can keep busy.
size_t bytes_in_place(const Call& call, int ranks) noexcept;
uint16_t blocks_in_place(const Call& call, int ranks, int most) noexcept;

// Whether a Send within a host ends without its Recv, given a free slot.
bool is_buffered(size_t bytes, const Geometry& geometry) noexcept;

// How many threads a rank's kernel and the next may have together, if the next is to start early.
struct Headroom {
  int most_threads;
  const Context* if_alone_in;  // Unless this is null, there is no room beside any other rank.

  int threads() const noexcept {
    return if_alone_in != nullptr && if_alone_in->ranks() > 1 ? 0 : most_threads;
  }
};

class Encoder {
 public:
  Encoder(const Island& island, const View& view, const Placement& placement, Tuner tuner,
          Plans plans, PlainBuffers plain_buffers, const OwnRegions& regions, Headroom headroom);

  const View& view() const noexcept { return view_; }
  const Placement& placement() const noexcept { return placement_; }
  const Island& island() const noexcept { return island_; }
  int rank() const noexcept { return island_.rank(); }
  const Tuner& tuner() const noexcept { return tuner_; }
  int remote_lanes() const noexcept { return remote_lanes_; }
  // Whether the next kernel may take its place on the GPU beside one of this size and duration.
  bool is_brief(const Grid& grid, size_t bytes) const noexcept;
  bool is_brief_one_shot(const Grid& grid) const noexcept;

  // Whether a collective is faster on the users' buffers than through slots.
  bool gains_in_place(const Call& call) const noexcept;
  Shape encode(const Call& call, Work& work) const;
  Transfer encode_transfer(const Call& call) const noexcept;

 private:
  bool gains_in_place(const Call& call, const Choice& choice) const noexcept;
  Shape encode_rounds(const Call& call, Work& work) const noexcept;
  Shape encode_plan(const Call& call, const Choice& choice, Work& work) const;
  void cut_transfer(Transfer& transfer) const noexcept;
  void offer_buffers(const Call& call, Work& work) const noexcept;
  int16_t region_of(const void* buffer, size_t bytes) const noexcept;

  const Island& island_;
  View view_;
  Placement placement_;
  Tuner tuner_;
  Plans plans_;
  PlainBuffers plain_buffers_;
  const OwnRegions& regions_;
  Headroom headroom_;
  int remote_lanes_;
  bool sends_whole_lines_;
};

}  // namespace tutti::cuda
