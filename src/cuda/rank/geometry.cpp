#include "cuda/rank/geometry.h"

#include <algorithm>
#include <bit>

#include "protocol/gpu_network.h"

namespace tutti::cuda {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;
constexpr size_t kGpuPageBytes = 2 * kMebibyte;
// Ranks that share a GPU share its cache. An H100 is fastest with this much in their slots.
constexpr size_t kCachedBytes = 16 * kMebibyte;

// Hands out offsets, each on a cache line.
class Allotter {
 public:
  explicit Allotter(size_t start) : used_(start) {}
  uint32_t take(size_t bytes) {
    const size_t at = round_up(used_, 128);
    used_ = at + bytes;
    return uint32_t(at);
  }

 private:
  size_t used_;
};

int transfer_warps(const Placement& placement) {
  return transfer_blocks(placement) * placement.threads / kWarpThreads;
}

int count_pipe_lanes(const Placement& placement, int depth) {
  constexpr size_t kBytesForPipes = 16 * kMebibyte;
  const int ranks = placement.ranks();
  const int warps = transfer_warps(placement);
  const auto affordable =
      int(kBytesForPipes / kMostPieceBytes / size_t(std::max(ranks - 1, 1) * depth));
  // A thread tends one flow. Half of them are kept for the network, and a rank has two routes a
  // peer.
  return std::max(
      std::min({affordable, warps, kMaxPipes / ranks, warps * kWarpThreads / 4 / ranks}), 1);
}

// Half a ring holds the largest one-shot. Among few ranks, that stays the faster way up to larger
// sizes.
uint32_t count_ring_lines(const Placement& placement) {
  constexpr size_t kMostLinesPerBlock = 4096;
  constexpr size_t kLeastLines = kCallRing * 128 / sizeof(Line);
  const auto ranks = size_t(placement.ranks());
  const size_t for_all = ranks == 1 ? kMebibyte : (ranks <= 4 ? 8 : 3) * kMebibyte;
  const size_t bytes = std::min(for_all, kCachedBytes / size_t(placement.most_in_context)) / ranks;
  return uint32_t(std::bit_floor(
      std::clamp(bytes / sizeof(Line), kLeastLines, kMostLinesPerBlock * placement.blocks)));
}

void lay_out_mailbox(Geometry& geometry, const Placement& placement) {
  const auto ranks = size_t(geometry.ranks);
  Allotter mailbox(kLoansAt +
                   std::max(geometry.blocks, geometry.pipe_lanes) * ranks * sizeof(uint32_t));
  geometry.finished_at = mailbox.take(geometry.blocks * ranks * sizeof(uint64_t));
  geometry.queues_at = mailbox.take(geometry.warps() * ranks * sizeof(Queue));
  geometry.pipes_at = mailbox.take(geometry.pipe_lanes * ranks * sizeof(Pipe));
  geometry.headers_at = mailbox.take(kCallRing * ranks * sizeof(Header));
  geometry.stamps_at = mailbox.take(kCallRing * ranks * sizeof(Line));
  geometry.lines_at = mailbox.take(0);
  if (!placement.gated && !placement.spans_hosts()) {
    geometry.ring_lines = count_ring_lines(placement);
    mailbox.take(ranks * geometry.ring_lines * sizeof(Line));
  }
  geometry.mailbox_bytes = uint32_t(round_up(mailbox.take(0), kGpuPageBytes));
}

// A warp's slots for one phase hold what it has in flight. More would gain nothing, and would not
// stay in the L2 cache.
void lay_out_staging(Geometry& geometry, const Placement& placement) {
  const auto others = size_t(geometry.ranks - 1);
  const auto tiles = kTilesInFlight / uint32_t(std::max(placement.largest_island - 1, 1));
  geometry.slot_bytes = std::max(tiles, 1U) * kTileBytes;
  const size_t tiles_per_slice = 2 * size_t(std::max(placement.largest_island - 1, 1));
  geometry.cached_tiles = uint32_t(std::max<size_t>(
      kCachedBytes / kTileBytes / tiles_per_slice / size_t(placement.most_in_context), 1));
  geometry.rotating_warps =
      std::bit_floor(std::min(geometry.cached_tiles, uint32_t(geometry.warps())));
  if (others == 0) return;
  Allotter staging(0);
  if (placement.walks_plans()) {
    staging.take(geometry.warps() * others * 2 * geometry.slot_bytes);
    geometry.low_slots_at =
        staging.take(geometry.warps_for(Protocol::LL) * others * 2 * kTileBytes);
  } else {
    staging.take(2 * kRoundBytes + kCallRing * kSharedRoundSlotBytes);
  }
  const size_t per_lane = others * geometry.pipe_depth;
  geometry.pipe_slots_at = staging.take(geometry.pipe_lanes * per_lane * kMostPieceBytes);
  if (!placement.gated) {
    geometry.low_pipe_slots_at = staging.take(geometry.low_pipe_lanes() * per_lane * kTileBytes);
  }
  geometry.staging_bytes = uint32_t(round_up(staging.take(0), kGpuPageBytes));
}

}  // namespace

Geometry lay_out_memory(const Placement& placement) {
  Geometry geometry{
      .ranks = placement.ranks(), .blocks = placement.blocks, .threads = placement.threads};
  // A time-sliced sender should get far ahead before it has to give up the GPU.
  geometry.pipe_depth = placement.gated ? kMaxPipeDepth : 2;
  geometry.pipe_lanes = count_pipe_lanes(placement, geometry.pipe_depth);
  geometry.warp_shared_bytes =
      uint32_t(round_up(kWarpHeadBytes + most_operands(placement) * kOperandEntryBytes +
                            geometry.ranks * kQueueEntryBytes,
                        16));
  lay_out_mailbox(geometry, placement);
  lay_out_staging(geometry, placement);
  Allotter state(sizeof(State) + size_t(transfer_warps(placement)) * kMostPieceBytes);
  geometry.mirrors_at = state.take(NetworkArea(placement).slots * sizeof(SlotMirror));
  geometry.plans_at = state.take(0);
  return geometry;
}

int most_sources(const Placement& placement) noexcept {
  constexpr int kMostRemoteSources = 32;
  return std::max(placement.largest_host, placement.spans_hosts() ? kMostRemoteSources : 1);
}

// A step's targets are at most the other ranks of the host, the output and the network.
int most_operands(const Placement& placement) noexcept {
  if (!placement.walks_plans()) return 2;
  return std::max<int>(most_sources(placement) + placement.ranks() + 1, 3 * kTilesInFlight);
}

// Each warp needs scratch memory, which it has anyway where it walks plans.
int transfer_blocks(const Placement& placement) noexcept {
  constexpr int kMostWithoutPlans = 64;
  return placement.walks_plans() ? placement.blocks : std::min(placement.blocks, kMostWithoutPlans);
}

// On a time-sliced GPU, every turn should find a lot to do.
NetworkArea::NetworkArea(const Placement& placement) noexcept
    : slots(placement.spans_hosts() ? std::max(4096, 2 * most_links(placement.whole_ranks)) : 0),
      bytes(round_up(std::max((placement.gated ? 64 : 32) * kMebibyte, slots * kTileBytes),
                     kGpuPageBytes)) {}

}  // namespace tutti::cuda
