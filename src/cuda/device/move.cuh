// What one warp moves at a time.
#pragma once

#include "cuda/device/accumulator.cuh"
#include "cuda/device/tile.cuh"
#include "cuda/device/waiting.cuh"

namespace tutti::cuda {

enum class Access : uint8_t { User, Plain, Flagged };

struct alignas(16) Operand {
  std::byte* at;
  uint16_t bytes;
  Access access;
  uint8_t first_target, targets;  // A source's.
  Place place;
  uint8_t peer;
  uint64_t tag;  // Of a message.
  uint32_t network_slot;
  float weight;  // Of a source in Avg.

  __device__ bool is_flagged() const { return access == Access::Flagged; }
};
static_assert(sizeof(Operand) == kOperandEntryBytes);

// It lives in the warp's shared memory, so that the loops have all registers for loads in flight.
struct Move {
  const View* view;
  int rank;
  Occasion occasion;
  Arithmetic arithmetic;
  Protocol protocol;
  uint8_t sources;
  uint8_t tile_shift;  // Each step has up to 2 to this power tiles.
  bool combines;
  Finish finish;
  bool scales_input;

  // The loops need whole, aligned vectors. Where a user's buffer lacks them, or is to be scaled
  // first, the step works on scratch memory and its entry here is the buffer.
  std::byte* scratch;
  const std::byte* bounced_sources[kTilesInFlight];
  std::byte* bounced_targets[kTilesInFlight];

  __device__ Operand* operands() {
    return reinterpret_cast<Operand*>(reinterpret_cast<std::byte*>(this) + kWarpHeadBytes);
  }
  __device__ std::byte* scratch_of(uint32_t step) const {
    return scratch + (step * kTileBytes << tile_shift);
  }
};

__device__ __forceinline__ std::byte* shared_memory_of_warp(const Geometry& geometry) {
  extern __shared__ uint4 shared_memory_of_warps[];
  return reinterpret_cast<std::byte*>(shared_memory_of_warps) +
         threadIdx.x / kWarpThreads * geometry.warp_shared_bytes;
}

// Loads of whole tiles are the quickest way to poll, but too heavy for a long wait.
inline constexpr uint32_t kTriesWithWholeTiles = 16;

// After a message's last row or its notice has come. Those say nothing of its other rows, which a
// sender that ended midway may have left out. So once the warp has tried that message for long,
// each lane reports its `sender` as absent. Lanes without one pass kNoPeer.
__device__ __forceinline__ bool may_try_again(const Rank& rank, const Occasion& occasion,
                                              int sender, uint32_t tries) {
  const int peer = tries > kTriesWithWholeTiles * kPollsPerCheck ? sender : kNoPeer;
  return !any_in_warp((lane_index() == 0 || peer != kNoPeer) &&
                      should_give_up(rank, occasion, peer));
}

// Each lane waits until a peer has written the flagged row that ends at `end`, unless that is null.
// False if the wait failed.
__device__ __forceinline__ bool await_flags(const Rank& rank, const Occasion& occasion, int peer,
                                            const std::byte* end, uint64_t tag, uint32_t tries) {
  const Outcome outcome = wait_in_warp(
      false, end == nullptr,
      [&] { return load_line(reinterpret_cast<const Line*>(end) - 1).low_flag == uint32_t(tag); },
      [&](bool) { return should_give_up(rank, occasion, peer); });
  return outcome == Outcome::Done &&
         may_try_again(rank, occasion, end != nullptr ? peer : kNoPeer, tries);
}

// Waits until the last row of each flagged source has come. False if the wait failed.
static __device__ __noinline__ bool await_last_rows(Move& move, uint32_t tries) {
  const Rank rank{*move.view, move.rank};
  const uint32_t payload = tile_payload(move.protocol);
  for (uint32_t first = 0; first < move.sources; first += kWarpThreads) {
    const Operand& source = move.operands()[min(first + lane_index(), move.sources - 1U)];
    const std::byte* const end = source.is_flagged() && source.bytes > 0
                                     ? source.at + divide_up(source.bytes, payload) * kTileBytes
                                     : nullptr;
    if (!await_flags(rank, move.occasion, source.peer, end, source.tag, tries)) return false;
  }
  return true;
}

}  // namespace tutti::cuda
