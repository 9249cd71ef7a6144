#include "cuda/setup/placement.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/error.h"
#include "cuda/proxy/slot_sizes.h"
#include "protocol/gpu_orders.h"
#include "schedule/schedule.h"

namespace tutti::cuda {
namespace {

// Enough to fill a GPU's links, and few enough to leave it to computation. Not measured.
constexpr int kBlocksBetweenGpus = 32;
// Past the budget a communicator still gets these: few communicators ever wait at the same time.
constexpr int kFewestBlocks = 16;

template <typename Predicate>
RankSet ranks_where(std::span<const Site> sites, Predicate&& predicate) {
  RankSet ranks = 0;
  for (size_t rank = 0; rank < sites.size(); ++rank) {
    if (predicate(sites[rank])) ranks |= only(int(rank));
  }
  return ranks;
}

bool share_context(const Site& a, const Site& b) {
  return a.process_key == b.process_key && a.context_id == b.context_id;
}

// Some GPU serves several contexts.
bool is_gated(std::span<const Site> sites, const Settings& settings) {
  if (sites.size() == 1) return false;
  if (settings.gpu_wait != GpuWait::Auto) return settings.gpu_wait == GpuWait::Stream;
  std::map<GpuId, const Site*> first_on_gpu;
  return std::any_of(sites.begin(), sites.end(), [&](const Site& site) {
    return !share_context(site, *first_on_gpu.try_emplace(site.gpu, &site).first->second);
  });
}

// Ranks of one context need no peer access, so no setting parts them.
std::vector<RankSet> find_direct_pairs(std::span<const Site> sites,
                                       std::span<const RankSet> reachable, bool p2p_disable) {
  std::vector<RankSet> pairs;
  bool has_any = false;
  for (int rank = 0; rank < int(sites.size()); ++rank) {
    RankSet& peers = pairs.emplace_back(ranks_of_context(sites, rank));
    for (int peer = 0; peer < int(sites.size()) && !p2p_disable; ++peer) {
      if (contains(reachable[rank], peer) && contains(reachable[peer], rank)) peers |= only(peer);
    }
    has_any |= peers != only(rank);
  }
  if (!has_any) pairs.clear();
  return pairs;
}

Geometry lay_out_relayed_memory(int ranks, const Placement& placement) {
  Geometry geometry{.ranks = ranks, .channels = placement.channels};
  geometry.lines_at = uint32_t(round_up(sizeof(Desk), 128));
  geometry.lines_per_slot = std::bit_ceil(2 * most_operands(placement.relayed_ranks) + 64);
  geometry.mailbox_bytes = uint32_t(round_up(
      geometry.lines_at + sizeof(Line) * geometry.lines_per_slot * geometry.channels, 4096));
  if (ranks == 1) return geometry;
  const SlotSizes sizes(placement.relayed_ranks, placement.gated);
  geometry.staging_bytes = uint32_t(sizes.near_area(ranks));
  geometry.flagged_at = uint32_t(sizes.flagged_at(ranks));
  geometry.flagged_bytes = SlotSizes::kFlaggedBytes;
  return geometry;
}

RankSet ranks_of_gpu(std::span<const Site> sites, int rank) {
  return ranks_where(sites, [&](const Site& site) { return site.gpu == sites[rank].gpu; });
}

// Kernels that wait for each other must all be resident. So a communicator takes at most half of
// the blocks that its context has left, and its ranks there share them.
int channels_for(const Site& site, std::span<const Site> all, bool fills_gpu, bool waits) {
  const auto sharers = int(std::count_if(
      all.begin(), all.end(), [&](const Site& other) { return share_context(site, other); }));
  const int resident = site.multiprocessors * kBlocksPerMultiprocessor;
  if (sharers > resident) {
    fail(ncclInvalidUsage, "{} ranks share a GPU that can hold kernels of only {}", sharers,
         resident);
  }
  int blocks = fills_gpu ? site.multiprocessors : std::min(kBlocksBetweenGpus, resident / 2);
  if (waits) blocks = std::min(blocks, std::max(site.free_blocks / 2, kFewestBlocks));
  const int wanted = std::max({blocks / sharers, site.min_blocks, 1});
  return std::min({wanted, site.max_blocks, resident / sharers});
}

}  // namespace

RankSet reachable_ranks(std::span<const Site> sites, int rank,
                        const std::function<std::optional<bool>(const GpuId&)>& can_access) {
  return ranks_where(sites, [&](const Site& site) {
    return site.gpu == sites[rank].gpu || can_access(site.gpu).value_or(true);
  });
}

RankSet ranks_of_process(std::span<const Site> sites, int rank) {
  return ranks_where(sites,
                     [&](const Site& site) { return site.process_key == sites[rank].process_key; });
}

RankSet ranks_of_context(std::span<const Site> sites, int rank) {
  return ranks_where(sites, [&](const Site& site) { return share_context(site, sites[rank]); });
}

Placement choose_placement(std::span<const Site> sites, std::span<const RankSet> reachable,
                           const Settings& settings) {
  const auto ranks = int(sites.size());
  const bool one_gpu = ranks_of_gpu(sites, 0) == all_ranks(ranks);
  const bool as_if_apart = ranks > 1 && settings.gpu_wait == GpuWait::Kernel;
  const bool all_reachable = std::all_of(reachable.begin(), reachable.end(),
                                         [&](RankSet peers) { return peers == all_ranks(ranks); });

  Placement placement;
  placement.gated = is_gated(sites, settings);
  placement.in_host_memory = ranks > 1 && (!all_reachable || settings.p2p_disable);
  if (placement.in_host_memory && !placement.gated) {
    placement.direct_pairs = find_direct_pairs(sites, reachable, settings.p2p_disable);
  }
  placement.one_process = ranks_of_process(sites, 0) == all_ranks(ranks);
  placement.one_context = ranks_of_context(sites, 0) == all_ranks(ranks);
  placement.system_scope = !placement.one_context || placement.in_host_memory || as_if_apart;
  placement.single_copy =
      ranks == 1 || (!placement.in_host_memory &&
                     ranks_where(sites, std::mem_fn(&Site::single_copy)) == all_ranks(ranks));
  placement.delegates = placement.gated && one_gpu && placement.single_copy;
  for (int rank = 0; rank < ranks; ++rank) {
    // A thread with several ranks could not vote for them all at once.
    placement.delegates &=
        ranks_of_process(sites, rank) == only(rank) && sites[rank].has_wide_waits;
  }
  if (placement.gated) {
    placement.medium = Medium::TimeSlicedGpu;
  } else if (placement.in_host_memory) {
    placement.medium = Medium::StagedGpus;
  } else {
    placement.medium = placement.system_scope ? Medium::PeerGpus : Medium::OneGpu;
  }

  const bool fills_gpu = one_gpu && !as_if_apart && !placement.in_host_memory;
  placement.channels = std::min(kMaxChannels, kMaxChannelPeers / ranks);
  for (const Site& site : sites) {
    placement.channels = std::min(
        placement.channels, channels_for(site, sites, fills_gpu, !placement.gated && ranks > 1));
  }
  return placement;
}

Placement relay_between_islands(Placement placement, std::span<const Site> island,
                                std::span<const Site> all, const Settings& settings) {
  placement.relayed_ranks = int(all.size());
  placement.gated = is_gated(all, settings);
  if (placement.gated) placement.medium = Medium::TimeSlicedGpu;
  placement.system_scope = true;
  placement.single_copy = placement.delegates = false;
  placement.direct_pairs.clear();
  placement.channels = kMaxRelayBlocks;
  for (const Site& site : island) {
    placement.channels = std::min(placement.channels, channels_for(site, all, false, true));
  }
  return placement;
}

bool outnumbers_queues(int ranks_in_context, int hardware_queues) noexcept {
  return ranks_in_context > 1 && 2 * ranks_in_context > hardware_queues;
}

Geometry lay_out_memory(int ranks, const Placement& placement) {
  if (placement.relayed_ranks > 0) return lay_out_relayed_memory(ranks, placement);
  constexpr size_t kMebibyte = size_t{1} << 20;
  constexpr size_t kCacheLine = 128;
  constexpr size_t kMostLinesPerSlot = 2048;
  const bool gated = placement.gated;
  const size_t pairs = size_t(placement.channels) * ranks;

  Geometry geometry{.ranks = ranks, .channels = placement.channels};
  // A time-sliced sender should get far ahead before it has to give up the GPU.
  geometry.pipe_depth = gated ? kMaxPipeDepth : 2;
  geometry.pipe_lanes = std::min(placement.channels, gated ? 32 : 128);

  size_t used = kLoansAt + pairs * sizeof(uint32_t);
  const auto take = [&](size_t bytes) {
    const size_t at = round_up(used, kCacheLine);
    used = at + bytes;
    return uint32_t(at);
  };
  geometry.queues_at = take(pairs * sizeof(Queue));
  geometry.pipes_at = take(size_t(ranks) * geometry.pipe_lanes * sizeof(Pipe));
  geometry.headers_at = take((gated ? size_t(kRoundRing) * ranks : 2 * pairs) * sizeof(Header));
  geometry.lines_at = take(0);
  geometry.mailbox_bytes = 2 * kMebibyte;
  if (!gated) {
    // Among few ranks, one-shot stays the faster way up to sizes that need more lines.
    const size_t room = (ranks == 1 ? 2 : ranks <= 4 ? 10 : 4) * kMebibyte - used;
    const size_t row_bytes = 2 * pairs * sizeof(Line);
    geometry.lines_per_slot = uint32_t(std::min(room / row_bytes / 8 * 8, kMostLinesPerSlot));
    geometry.mailbox_bytes =
        uint32_t(round_up(used + geometry.lines_per_slot * row_bytes, 2 * kMebibyte));
  }
  if (ranks == 1) return geometry;

  // With State and the mailbox, this comes to at most 38 MiB per rank, or 154 MiB when gated.
  const size_t for_collectives =
      gated ? 2 * kRoundBytes + kRoundRing * kSharedRoundSlotBytes : 12 * kMebibyte;
  const size_t for_flagged = gated ? 0 : 4 * kMebibyte;
  const size_t for_transfers = (gated ? 14 : 10) * kMebibyte;
  const auto slot_of = [](size_t bytes, size_t slots) {
    return uint32_t(bytes / slots / kCacheLine * kCacheLine);
  };
  geometry.slot_bytes = slot_of(for_collectives, pairs * kQueueDepth);
  geometry.flagged_at = uint32_t(for_collectives);
  geometry.flagged_bytes = uint32_t(for_flagged);
  geometry.flagged_slot_bytes = slot_of(for_flagged, pairs * kQueueDepth);
  geometry.pipe_slots_at = uint32_t(for_collectives + for_flagged);
  geometry.pipe_slot_bytes =
      slot_of(for_transfers, size_t(ranks - 1) * geometry.pipe_lanes * geometry.pipe_depth);
  geometry.staging_bytes = uint32_t(geometry.pipe_slots_at + for_transfers);
  return geometry;
}

}  // namespace tutti::cuda
