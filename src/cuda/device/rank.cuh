// One rank inside a kernel, and where its memory is.
#pragma once

#include <type_traits>

#include "cuda/device/memory_order.cuh"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

// A kernel's only argument, where it lies, and a shared variable whose members have initializers.
// amd/builtins.cuh says why it has its own forms of these.
#ifndef TUTTI_IN_PLACE
#define TUTTI_IN_PLACE(argument) (argument)
#define TUTTI_SHARED(Type, name) __shared__ Type name
#endif

using LaneSet = std::conditional_t<kWarpThreads == 64, uint64_t, uint32_t>;
inline constexpr LaneSet kAllLanes = ~LaneSet{0};
inline constexpr uint32_t kLaneBits = kWarpThreads - 1;  // Of a thread's index.

__device__ inline int first_lane_of(LaneSet lanes) {
  return (kWarpThreads == 64 ? __ffsll(int64_t(lanes)) : __ffs(int(lanes))) - 1;
}

__device__ inline uint32_t lane_index() { return threadIdx.x % kWarpThreads; }

// For a value that all lanes share. A branch on the result cannot split the warp, and the compiler
// then leaves out the instructions that would join it again.
__device__ inline uint32_t uniform(uint32_t value) { return __shfl_sync(kAllLanes, value, 0); }

// Neighbouring warps are in different blocks, so that a few warps still use many multiprocessors.
__device__ inline uint32_t warp_index() {
  return threadIdx.x / kWarpThreads * gridDim.x + blockIdx.x;
}

// The warp's place in a call that uses some of the first `warps`, or at least `used` if it has
// none. Successive small calls start at different warps, so that a group's run side by side.
__device__ inline uint32_t place_of_warp(const Geometry& geometry, uint32_t used, uint64_t number,
                                         uint32_t warps) {
  const uint32_t starts = min(geometry.rotating_warps, warps);
  const uint32_t first = used < starts ? uint32_t(number) * used & (starts - 1) : 0;
  return warp_index() >= warps ? warps : warp_index() - first + (warp_index() < first ? warps : 0);
}

struct Rank {
  const View& view;
  int index;

  __device__ int ranks() const { return view.geometry.ranks; }
  __device__ std::byte* own_memory() const {
    return view.states + size_t(index) * view.geometry.state_bytes;
  }
  __device__ State& state() const { return *reinterpret_cast<State*>(own_memory()); }
  __device__ std::byte* scratch_of_warp() const {
    return own_memory() + sizeof(State) + size_t{warp_index()} * kMostPieceBytes;
  }
  __device__ RankBoard& board() const { return view.board->ranks[index]; }

  __device__ bool is_direct(int peer) const {
    return (view.indirect_peers >> peer & 1) == 0 || peer == index;
  }

  // The owner is this rank or the peer.
  template <typename T>
  __device__ T* in_mailbox(int owner, int peer, uint32_t offset) const {
    std::byte* const mailboxes = is_direct(peer) ? view.mailboxes : view.host_mailboxes;
    return reinterpret_cast<T*>(mailboxes + size_t(owner) * view.geometry.mailbox_bytes + offset);
  }
  __device__ std::byte* staging(int owner, int peer) const {
    return (is_direct(peer) ? view.staging : view.host_staging) +
           size_t(owner) * view.geometry.staging_bytes;
  }

  // Which of the owner's slots this warp's message from `writer` takes.
  __device__ uint32_t slot_of_warp(int owner, int writer, uint32_t message) const {
    return (warp_index() * (ranks() - 1) + writer - int(writer > owner)) * 2 + message % 2;
  }

  // Entry [row][writer] of a table in the mailboxes: the one that this rank writes for the peer,
  // and the one that the peer writes for it.
  template <typename T>
  __device__ T& outbound(int peer, uint32_t table_at, uint32_t row) const {
    return in_mailbox<T>(peer, peer, table_at)[row * ranks() + index];
  }
  template <typename T>
  __device__ T& inbound(int peer, uint32_t table_at, uint32_t row) const {
    return in_mailbox<T>(index, peer, table_at)[row * ranks() + peer];
  }

  __device__ uint32_t& poison_word() const { return *in_mailbox<uint32_t>(index, index, 0); }
  __device__ uint32_t poison() const { return load_relaxed(poison_word()); }

  // Before a rank touches a peer's user buffer it borrows it: it sets this word, makes a full
  // fence, and finds its own poison clear. A failing rank does the mirror image in fail_block.
  __device__ void set_loan(int owner, uint32_t borrower, bool borrowed) const {
    store_relaxed(outbound<uint32_t>(owner, kLoansAt, borrower), borrowed);
  }

  // Where `peer` finds one of this rank's buffers, or 0 if it cannot reach it.
  __device__ uint64_t address_for(int peer, const std::byte* buffer, int region) const {
    if (buffer == nullptr) return region == kUnreachable ? 0 : 1;  // Unused: nothing to reach.
    if (region < 0) return region == kSameAddress ? uintptr_t(buffer) : 0;
    // A graph may be replayed after its buffer was deregistered.
    const Region& entry = state().regions[region];
    const uint64_t offset = uintptr_t(buffer) - entry.base;
    return offset < entry.bytes ? entry.base_for[peer] + offset : 0;
  }
};

// One thread of each of `blocks` calls this. It is true for the last, which sees all their work.
__device__ inline bool finishes_last(const Rank& lead, uint32_t blocks, bool system_scope) {
  fence(system_scope);
  if (blocks == 1) return true;
  if (atomicInc(&lead.state().finished_blocks, blocks - 1) != blocks - 1) return false;
  fence(system_scope);
  return true;
}

__device__ inline bool finishes_launch(const Rank& lead) {
  return finishes_last(lead, gridDim.x * gridDim.y, false);
}

}  // namespace tutti::cuda
