// The direct algorithm on the ranks' own buffers, with no copy in between.
#pragma once

#include "cuda/device/block_jobs.cuh"
#include "cuda/device/collective.cuh"
#include "cuda/device/headers.cuh"

namespace tutti::cuda {

inline constexpr size_t kBytesToSplit = size_t{512} << 10;  // For each block.

// The blocks of a rank that share a call.
struct Team {
  uint32_t block, blocks;
  bool is_alone;  // The launch has no other call, so its blocks may claim tiles as they go.
  // Every rank has such a team, in one context. They then take tiles from one pool where they can.
  // Fewer streams of addresses, and no rank left working alone, gain 3% at eight ranks.
  bool is_pooled;
};

// In an AlltoAll, blocks and ranks start with different peers, which loads the links evenly.
__device__ inline int peer_at(const Rank& rank, const Team& team, int turn) {
  return int(rank.index + team.block + turn) % rank.ranks();
}

// This rank's share of the collective. Over all ranks, each output byte is written once, and an
// all-reduce moves 2(N-1)/N of the message over each rank's links.
__device__ inline Fan direct_fan(const Rank& rank, const Collection& collection,
                                 const PeerBuffers& buffers, const Team& team, int turn) {
  const int ranks = rank.ranks();
  const size_t bytes = collection.segment_bytes;
  const size_t own_segment = rank.index * bytes;
  const Pattern pattern = collection.pattern;
  Fan fan{{buffers.inputs + collection.first_giver(), collection.givers(ranks), own_segment},
          {buffers.outputs + collection.first_getter(), collection.getters(ranks), own_segment},
          bytes};
  if (pattern.scatters && pattern.gathers) {
    const int peer = peer_at(rank, team, turn);
    fan.sources = {buffers.inputs + rank.index, 1, peer * bytes};
    fan.targets = {buffers.outputs + peer, 1, own_segment};
  } else if (pattern.scatters) {
    fan.targets = {buffers.outputs + rank.index, 1, 0};
  } else if (pattern.gathers) {
    fan.sources = {buffers.inputs + rank.index, 1, 0};
  } else if (team.is_pooled) {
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

__device__ inline void list_direct_jobs(const Rank& rank, const Collection& collection,
                                        const PeerBuffers& buffers, const Team& team,
                                        JobList& list) {
  const int ranks = rank.ranks();
  const Pattern pattern = collection.pattern;
  const bool shares_tiles = team.is_pooled && !pattern.scatters && !pattern.gathers;
  const bool exchanges = pattern.scatters && pattern.gathers;
  // Each job costs a trip to memory, so in a smaller AlltoAll a block serves only its first peer.
  const bool splits = exchanges && collection.segment_bytes <= team.blocks / ranks * kBytesToSplit;
  const int jobs = exchanges && !splits ? ranks : 1;
  if (const auto turn = int(threadIdx.x); turn < jobs) {
    // Among several ranks PreMulSum is staged, since each scales its own input.
    list.jobs[turn] = Job::of(direct_fan(rank, collection, buffers, team, turn),
                              ranks == 1 ? collection.taking() : collection.completing());
    if (jobs > 1) list.jobs[turn].counter = uint8_t(peer_at(rank, team, turn));
  } else if (turn == kBlockThreads - 1) {
    list.arithmetic = collection.arithmetic(ranks);
    const Rank host{rank.view, team.is_pooled ? 0 : rank.index};
    uint32_t* const claims = host.state().claimed_tiles[shares_tiles ? 0 : rank.index];
    list.share = {shares_tiles ? rank.index * team.blocks + team.block : team.block,
                  shares_tiles ? ranks * team.blocks : team.blocks,
                  team.is_alone ? claims : nullptr, &rank.poison_word()};
    if (splits) {
      list.share = {team.block / ranks,
                    uint32_t(divide_up(team.blocks - team.block % ranks, ranks)), nullptr,
                    &rank.poison_word()};
    }
    list.job_count = jobs;
  }
}

}  // namespace tutti::cuda
