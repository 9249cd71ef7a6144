// Turns calls into kernel arguments. Everything that ranks must agree on follows from the stamp.
#pragma once

#include "cuda/memory/regions.h"
#include "cuda/setup/placement.h"
#include "cuda/submit/programs.h"
#include "protocol/gpu_launch.h"
#include "schedule/footprint.h"

namespace tutti::cuda {

// How a collective is launched.
struct Shape {
  enum class Path : uint8_t { OneShot, Large, Rounds };
  Path path;
  bool shares_launch;  // With other small calls.
  uint32_t threads;    // Per block.
  uint32_t rounds = 0;
};

// How far other ranks reach this rank's ordinary buffers.
enum class PlainBuffers : uint8_t { Unreachable, ReachableIfFromCudaMalloc, Reachable };

// All that does not depend on how the call runs.
Work work_of(const Call& call, int rank) noexcept;
// Whether peers must keep off the rank's buffers: it scales its own input, or would overwrite it.
bool needs_staging(const Call& call) noexcept;
// For a rank's share of a large collective.
uint16_t blocks_in_place(const Call& call, int ranks, int most) noexcept;

// A transfer's lanes, and the slots that each of them fills.
int lanes_for(size_t bytes, const Geometry& geometry) noexcept;
size_t pieces_for(size_t bytes, const Geometry& geometry) noexcept;
// Whether a Send ends without its Recv, given a free slot.
bool is_buffered(size_t bytes, const Geometry& geometry) noexcept;

class Encoder {
 public:
  // All ranks construct theirs together. `fabric` lacks only what follows from the memory's layout.
  Encoder(Session& session, const View& view, const Placement& placement, Fabric fabric,
          PlainBuffers plain_buffers, const OwnRegions& regions, const Settings& settings);

  const View& view() const noexcept { return view_; }
  int rank() const noexcept { return rank_; }
  const Tuner& tuner() const noexcept { return tuner_; }
  const Programs& programs() const noexcept { return programs_; }

  Shape encode(const Call& call, Work& work) const noexcept;
  Transfer encode_transfer(const Call& call) const noexcept;

 private:
  Shape encode_one_shot(const Call& call, Work& work) const noexcept;
  Shape encode_rounds(const Call& call, Work& work) const noexcept;
  void offer_buffers(const Call& call, Work& work) const noexcept;
  int16_t region_of(const void* buffer, size_t bytes) const noexcept;

  View view_;
  int rank_;
  bool single_copy_;
  bool keeps_lines_whole_;
  PlainBuffers plain_buffers_;
  const OwnRegions& regions_;
  Tuner tuner_;
  Programs programs_;
};

}  // namespace tutti::cuda
