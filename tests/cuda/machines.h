// Machines that are not at hand, as their ranks would describe them to each other.
#pragma once

#include <vector>

#include "cuda/rank/placement.h"

namespace tutti::cuda {

inline constexpr int kMultiprocessors = 132;

inline PeerInfo peer_at(int process, int gpu, int context = -1) {
  return {.process_key = uint64_t(process),
          .context_id = uint64_t(context < 0 ? gpu : context),
          .gpu = {char(gpu % 128), char(gpu / 128)},
          .device = gpu,
          .multiprocessors = kMultiprocessors,
          .free_threads = kMultiprocessors * kMostBlockThreads};
}

// Rank r is in process r / per_process, on GPU r % gpus. No two hosts share either.
inline std::vector<PeerInfo> machine(int ranks, int per_process, int gpus, int host = 0) {
  const int first = host * kMaxRanks;
  std::vector<PeerInfo> peers;
  for (int rank = 0; rank < ranks; ++rank) {
    peers.push_back(peer_at(first + rank / per_process, first + rank % gpus));
    peers.back().host_key = uint64_t(host);
    peers.back().island_ranks = ranks;
  }
  return peers;
}

// What the driver says, in the process of a rank on one GPU of a host, about another.
using PeerAccess = std::optional<bool> (*)(int from, int to);
inline std::optional<bool> switched(int /*from*/, int /*to*/) { return true; }
inline std::optional<bool> unlinked(int /*from*/, int /*to*/) { return false; }
inline std::optional<bool> hidden(int /*from*/, int /*to*/) { return std::nullopt; }
inline std::optional<bool> in_fours(int from, int to) { return from / 4 == to / 4; }

inline Placement place(const std::vector<PeerInfo>& island, const std::vector<PeerInfo>& all,
                       PeerAccess access, const Settings& settings = {}) {
  std::vector<RankSet> reachable;
  for (int rank = 0; rank < int(island.size()); ++rank) {
    const auto ask = [&](const GpuId& gpu) { return access(island[rank].gpu[0], gpu[0]); };
    reachable.push_back(reachable_ranks(island, rank, ask));
  }
  return choose_placement(island, reachable, all, settings);
}

inline Placement place(const std::vector<PeerInfo>& peers, PeerAccess access,
                       const Settings& settings = {}) {
  return place(peers, peers, access, settings);
}

inline std::vector<Placement> place_hosts(const std::vector<std::vector<PeerInfo>>& hosts,
                                          PeerAccess access, const Settings& settings = {}) {
  std::vector<PeerInfo> all;
  for (const auto& host : hosts) all.insert(all.end(), host.begin(), host.end());
  std::vector<Placement> placements;
  for (const auto& host : hosts) placements.push_back(place(host, all, access, settings));
  return placements;
}

}  // namespace tutti::cuda
