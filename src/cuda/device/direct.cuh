// The direct algorithm on the ranks' own buffers, with no copy in between.
#pragma once

#include "cuda/device/collective.cuh"
#include "cuda/device/move.cuh"

namespace tutti::cuda {

inline constexpr size_t kBytesToSplit = size_t{512} << 10;  // For each block.

// Every rank's buffers, as this rank reaches them. It lives in shared memory.
struct PeerBuffers {
  std::byte* inputs[kMaxRanks];
  std::byte* outputs[kMaxRanks];
};

// The first threads of a block each carry one line of the header for one peer.
struct HeaderThread {
  int peer = int(threadIdx.x / kHeaderLines);
  int line = int(threadIdx.x % kHeaderLines);

  __device__ bool is_active(const Rank& rank) const { return peer < rank.ranks(); }

  __device__ uint64_t value(const Rank& rank, const Work& work) const {
    if (line == kStampLine) return uint64_t(work.stamp);
    return line == kInputLine ? rank.address_for(peer, work.input, work.input_region)
                              : rank.address_for(peer, work.output, work.output_region);
  }

  __device__ void send(const Rank& rank, uint32_t row, uint32_t flag, uint64_t value) const {
    store_line(&rank.header(peer, row, rank.index).lines[line], Line::of(value, flag));
  }

  // Clears `reachable` if the peer's buffer is not. False if the wait failed.
  __device__ bool receive(const Rank& rank, const Occasion& occasion, uint32_t row, uint32_t flag,
                          bool reports, PeerBuffers& buffers, bool& reachable) const {
    const Line* place = &rank.header(rank.index, row, peer).lines[line];
    if (line == kStampLine) return wait_for_stamp(rank, occasion, peer, place, flag, reports);
    Line seen;
    if (!wait_for(rank, occasion, peer, [&] { return (seen = load_line(place)).has(flag); })) {
      return false;
    }
    (line == kInputLine ? buffers.inputs : buffers.outputs)[peer] =
        reinterpret_cast<std::byte*>(seen.value());
    reachable = seen.value() != 0;
    return true;
  }
};

// In an AlltoAll, blocks and ranks start with different peers, which loads the links evenly.
__device__ inline int peer_at(const Rank& rank, int turn) {
  return int(rank.index + blockIdx.x + turn) % rank.ranks();
}

// This rank's share of the collective. Over all ranks, each output byte is written once, and an
// all-reduce moves 2(N-1)/N of the message over each rank's links.
__device__ inline Fan direct_fan(const Rank& rank, const Collection& collection,
                                 const PeerBuffers& buffers, int turn, bool pooled) {
  const int ranks = rank.ranks();
  const size_t bytes = collection.segment_bytes;
  const size_t own_segment = rank.index * bytes;
  const Pattern pattern = collection.pattern;
  Fan fan{{buffers.inputs + collection.first_giver(), collection.givers(ranks), own_segment},
          {buffers.outputs + collection.first_getter(), collection.getters(ranks), own_segment},
          bytes};
  if (pattern.scatters && pattern.gathers) {
    const int peer = peer_at(rank, turn);
    fan.sources = {buffers.inputs + rank.index, 1, peer * bytes};
    fan.targets = {buffers.outputs + peer, 1, own_segment};
  } else if (pattern.scatters) {
    fan.targets = {buffers.outputs + rank.index, 1, 0};
  } else if (pattern.gathers) {
    fan.sources = {buffers.inputs + rank.index, 1, 0};
  } else if (pooled) {
    fan.sources.offset = fan.targets.offset = 0;
  } else {
    // A root's links are full already, so between GPUs it takes no part of its own.
    const int root = collection.call.root;
    const bool root_rests =
        (pattern.root_gives || pattern.root_gets) && rank.view.system_scope && ranks > 2;
    const ByteRange part =
        part_of(bytes, ranks - int(root_rests), rank.index - int(root_rests && rank.index > root));
    fan.sources.offset = fan.targets.offset = part.offset;
    fan.bytes = root_rests && rank.index == root ? 0 : part.bytes;
  }
  return fan;
}

// Where all ranks' blocks run in `one_context`, they take tiles from one pool where they can. Fewer
// streams of addresses, and no rank left working alone, gain 3% at eight ranks.
__device__ inline void plan_direct(const Rank& rank, const Collection& collection,
                                   const PeerBuffers& buffers, Plan& plan, bool one_context) {
  const int ranks = rank.ranks();
  const Pattern pattern = collection.pattern;
  const bool pooled = one_context && !pattern.scatters && !pattern.gathers;
  const bool exchanges = pattern.scatters && pattern.gathers;
  // Each job costs a trip to memory, so in a smaller AlltoAll a block serves only its first peer.
  const bool splits = exchanges && collection.segment_bytes <= gridDim.x / ranks * kBytesToSplit;
  const int jobs = exchanges && !splits ? ranks : 1;
  if (const auto turn = int(threadIdx.x); turn < jobs) {
    // Among several ranks PreMulSum is staged, since each scales its own input.
    plan.jobs[turn] = Job::of(direct_fan(rank, collection, buffers, turn, pooled),
                              ranks == 1 ? collection.taking() : collection.completing());
    if (jobs > 1) plan.jobs[turn].counter = uint8_t(peer_at(rank, turn));
  } else if (turn == kBlockThreads - 1) {
    plan.arithmetic = collection.arithmetic(ranks);
    const Rank host{rank.view, one_context ? 0 : rank.index};
    uint32_t* const claims = host.state().claimed_tiles[pooled ? 0 : rank.index];
    plan.share = {pooled ? rank.index * gridDim.x + blockIdx.x : blockIdx.x,
                  pooled ? ranks * gridDim.x : gridDim.x, claims, &rank.poison_word()};
    if (splits) {
      plan.share = {blockIdx.x / ranks, uint32_t(divide_up(gridDim.x - blockIdx.x % ranks, ranks)),
                    nullptr, &rank.poison_word()};
    }
    plan.job_count = jobs;
  }
}

}  // namespace tutti::cuda
