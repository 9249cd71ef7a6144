#include "cuda/rank/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"

namespace tutti::cuda {
namespace {

// Enough to fill a GPU's links, and few enough to leave it to computation. Not measured.
constexpr int kBlocksBetweenGpus = 32;
// So many communicators with a GPU each can wait at once on any GPU, however small.
constexpr int kCommunicatorsAtOnce = 4;
// Past the budget, ranks that share a context still get these: few communicators ever wait at once.
constexpr int kFewestThreads = 16 * kBlockThreads;
// With more ranks on a host, the tables of a large block's warps would outgrow its shared memory.
constexpr int kMostRanksForLargeBlocks = 32;

template <typename Predicate>
RankSet ranks_where(std::span<const PeerInfo> peers, Predicate&& predicate) {
  RankSet ranks = 0;
  for (size_t rank = 0; rank < peers.size(); ++rank) {
    if (predicate(peers[rank])) ranks |= only(int(rank));
  }
  return ranks;
}

using ContextKey = std::pair<uint64_t, uint64_t>;
ContextKey context_of(const PeerInfo& peer) { return {peer.process_key, peer.context_id}; }

// Some GPU serves several contexts.
bool is_gated(std::span<const PeerInfo> peers, const Settings& settings) {
  if (peers.size() == 1) return false;
  if (settings.gpu_wait != GpuWait::Auto) return settings.gpu_wait == GpuWait::Stream;
  std::map<GpuId, ContextKey> first_on_gpu;
  return std::any_of(peers.begin(), peers.end(), [&](const PeerInfo& peer) {
    return context_of(peer) != first_on_gpu.try_emplace(peer.gpu, context_of(peer)).first->second;
  });
}

// One launch may serve all ranks of a context, so they must all have the same peers.
std::vector<RankSet> find_direct_peers(std::span<const PeerInfo> island,
                                       std::span<const RankSet> reachable) {
  const auto ranks = int(island.size());
  std::vector<RankSet> direct(island.size(), all_ranks(ranks));
  const auto part = [&](int a, int b) {
    const RankSet far = ranks_of_context(island, b);
    for (int rank = 0; rank < ranks; ++rank) {
      if (context_of(island[rank]) == context_of(island[a])) direct[rank] &= ~far;
    }
  };
  for (int a = 0; a < ranks; ++a) {
    for (int b = 0; b < ranks; ++b) {
      if (contains(reachable[a], b) || context_of(island[a]) == context_of(island[b])) continue;
      part(a, b);
      part(b, a);
    }
  }
  return direct;
}

// Kernels that wait for each other must all be resident. A rank with a GPU to itself takes the same
// share whatever other communicators exist, as idle ones should not slow it. Ranks that share a
// context wait for each other's blocks there, and take at most half of what the others have left.
int blocks_for(const PeerInfo& peer, int sharers, const Placement& placement, bool fills_gpu) {
  const int resident = peer.multiprocessors * kMostBlockThreads;
  const int per_block = sharers * placement.threads;
  if (per_block > resident) {
    fail(ncclInvalidUsage, "{} ranks share a GPU that can hold kernels of only {}", sharers,
         resident / placement.threads);
  }
  int threads = resident / (fills_gpu || sharers > 1 ? 2 : kCommunicatorsAtOnce);
  if (sharers > 1 && !placement.gated) {
    threads =
        std::min(threads, std::max(peer.free_threads / 2, std::min(kFewestThreads, resident / 8)));
  }
  int blocks = threads / per_block;
  if (!fills_gpu) blocks = std::min(blocks, kBlocksBetweenGpus);
  return std::min({std::max({blocks, peer.min_blocks, 1}), peer.max_blocks, resident / per_block});
}

void size_kernels(Placement& placement, std::span<const PeerInfo> all, bool fills_gpu) {
  std::map<ContextKey, int> sharers;
  for (const PeerInfo& peer : all) {
    placement.most_in_context = std::max(placement.most_in_context, ++sharers[context_of(peer)]);
  }
  const auto is_crowded = [&](const PeerInfo& peer) {
    return 2 * sharers[context_of(peer)] > peer.multiprocessors;
  };
  if (!fills_gpu && placement.walks_plans() && placement.largest_host <= kMostRanksForLargeBlocks &&
      std::none_of(all.begin(), all.end(), is_crowded)) {
    placement.threads = kMostBlockThreads;
  }
  const int ranks = placement.largest_island;
  const int most_warps =
      placement.walks_plans() ? std::min(kMaxWarps, kMaxWarpPeers / ranks) : kMaxWarps;
  placement.blocks =
      std::min({kMaxBlocks, kMaxBlockPeers / ranks, most_warps * kWarpThreads / placement.threads});
  for (const PeerInfo& peer : all) {
    placement.blocks = std::min(placement.blocks,
                                blocks_for(peer, sharers[context_of(peer)], placement, fills_gpu));
  }
}

Medium medium_of(const Placement& placement) {
  if (placement.gated) return Medium::TimeSlicedGpu;
  if (placement.uses_host_memory()) return Medium::StagedGpus;
  return placement.system_scope ? Medium::PeerGpus : Medium::OneGpu;
}

}  // namespace

RankSet reachable_ranks(std::span<const PeerInfo> peers, int rank,
                        const std::function<std::optional<bool>(const GpuId&)>& can_access) {
  return ranks_where(peers, [&](const PeerInfo& peer) {
    return peer.gpu == peers[rank].gpu || can_access(peer.gpu).value_or(true);
  });
}

RankSet ranks_of_process(std::span<const PeerInfo> peers, int rank) {
  return ranks_where(
      peers, [&](const PeerInfo& peer) { return peer.process_key == peers[rank].process_key; });
}

RankSet ranks_of_context(std::span<const PeerInfo> peers, int rank) {
  return ranks_where(
      peers, [&](const PeerInfo& peer) { return context_of(peer) == context_of(peers[rank]); });
}

RankSet ranks_of_gpu(std::span<const PeerInfo> peers, int rank) {
  return ranks_where(peers, [&](const PeerInfo& peer) { return peer.gpu == peers[rank].gpu; });
}

bool Placement::uses_host_memory() const noexcept {
  return std::any_of(direct_peers.begin(), direct_peers.end(),
                     [&](RankSet peers) { return peers != all_ranks(ranks()); });
}

bool Placement::uses_gpu_staging() const noexcept {
  for (int rank = 0; rank < ranks(); ++rank) {
    if ((direct_peers[rank] & ~only(rank)) != 0) return true;
  }
  return false;
}

Placement choose_placement(std::span<const PeerInfo> island, std::span<const RankSet> reachable,
                           std::span<const PeerInfo> all, const Settings& settings) {
  const auto ranks = int(island.size());
  const bool one_gpu = ranks_of_gpu(island, 0) == all_ranks(ranks);
  const bool is_told_apart =
      all.size() > 1 && (settings.gpu_wait == GpuWait::Kernel || settings.p2p_disable);

  Placement placement;
  placement.whole_ranks = int(all.size());
  std::map<uint64_t, int> ranks_on_host;
  for (const PeerInfo& peer : all) {
    placement.largest_island = std::max(placement.largest_island, peer.island_ranks);
    placement.largest_host = std::max(placement.largest_host, ++ranks_on_host[peer.host_key]);
  }
  placement.gated = is_gated(all, settings);
  placement.direct_peers = find_direct_peers(island, reachable);
  // In rounds, every rank reads every staging area.
  if (ranks > 1 &&
      (settings.p2p_disable || (!placement.walks_plans() && placement.uses_host_memory()))) {
    placement.direct_peers.assign(island.size(), 0);
  }
  placement.one_process = ranks_of_process(island, 0) == all_ranks(ranks);
  placement.one_context = ranks_of_context(island, 0) == all_ranks(ranks);
  placement.system_scope = !placement.one_context || is_told_apart || placement.spans_hosts();
  placement.single_copy =
      ranks == 1 || (!placement.uses_host_memory() &&
                     ranks_where(island, std::mem_fn(&PeerInfo::single_copy)) == all_ranks(ranks));
  placement.delegates =
      !placement.walks_plans() && placement.gated && one_gpu && placement.single_copy;
  for (int rank = 0; rank < ranks; ++rank) {
    // A thread with several ranks could not vote for them all at once.
    placement.delegates &=
        ranks_of_process(island, rank) == only(rank) && island[rank].has_wide_waits;
  }
  placement.medium = medium_of(placement);
  size_kernels(placement, all, one_gpu && !is_told_apart && !placement.spans_hosts());
  return placement;
}

int longest_team(std::span<const int> ranks, std::span<const RankSet> direct_peers) noexcept {
  int length = std::gcd(ranks.front(), ranks.back() + 1);
  RankSet run = only(0);
  for (size_t at = 1; at < ranks.size(); ++at) {
    if (ranks[at] != ranks[at - 1] + 1 || (direct_peers[at] & run) != run) {
      length = std::gcd(length, std::gcd(ranks[at - 1] + 1, ranks[at]));
      run = 0;
    }
    run |= only(int(at));
  }
  return length;
}

bool outnumbers_queues(int ranks_in_context, int hardware_queues) noexcept {
  return ranks_in_context > 1 && 2 * ranks_in_context > hardware_queues;
}

}  // namespace tutti::cuda
