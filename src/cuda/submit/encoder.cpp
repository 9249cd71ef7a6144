#include "cuda/submit/encoder.h"

#include <algorithm>
#include <bit>

#include "cuda/rank/geometry.h"
#include "protocol/gpu_network.h"

namespace tutti::cuda {
namespace {

// One access per thread: the fewest serial steps, while there are blocks to spare.
constexpr size_t kBytesPerBlock = kBlockThreads * size_t{16};
// Through host memory, more warps than fill the bus would only crowd it with their polls.
constexpr int kMostWarpsThroughHost = 128;

uint16_t blocks_for(size_t work, size_t per_block, int most) noexcept {
  return uint16_t(std::clamp<size_t>(divide_up(work, per_block), 1, most));
}

}  // namespace

Work work_of(const Call& call, int rank) noexcept {
  Work work{};
  work.input = static_cast<const std::byte*>(call.input);
  work.output = static_cast<std::byte*>(call.output);
  work.stamp = stamp_of(call);
  work.scalar = call.scalar.value;
  work.scalar_by_address = call.scalar.by_address;
  work.input_region = work.output_region = kUnreachable;
  work.rank = uint8_t(rank);
  return work;
}

bool needs_staging(const Call& call) noexcept {
  return call.op == ReduceOp::PreMulSum ||
         (call.kind == Collective::AlltoAll && call.input == call.output);
}

size_t bytes_in_place(const Call& call, int ranks) noexcept {
  const Pattern pattern = pattern_of(call.kind);
  return call.segment_bytes() / size_t(pattern.scatters || pattern.gathers ? 1 : ranks);
}

uint16_t blocks_in_place(const Call& call, int ranks, int most) noexcept {
  return blocks_for(bytes_in_place(call, ranks), kBytesPerBlock, most);
}

// A larger Send lends its buffer where it can, which saves a copy but makes it wait for the Recv.
bool is_buffered(size_t bytes, const Geometry& geometry) noexcept {
  return bytes <= std::min(kLargestBufferedSend, size_t(geometry.pipe_lanes) * kMostPieceBytes);
}

Encoder::Encoder(const Island& island, const View& view, const Placement& placement, Tuner tuner,
                 Plans plans, PlainBuffers plain_buffers, const OwnRegions& regions,
                 Headroom headroom)
    : island_(island),
      view_(view),
      placement_(placement),
      tuner_(std::move(tuner)),
      plans_(std::move(plans)),
      plain_buffers_(plain_buffers),
      regions_(regions),
      headroom_(headroom),
      // Half of all threads are kept for the flows of a launch's remote routes.
      remote_lanes_(int(std::bit_floor(unsigned(std::min(
          placement.blocks * placement.threads / 2 / (2 * kMostRemotePeers), kMostRemoteLanes))))),
      sends_whole_lines_(tuner_.rules()
                             .calls[{Collective::AllGather}]
                             .freedom.protocols[size_t(Protocol::LL128)]) {}

bool Encoder::is_brief(const Grid& grid, size_t bytes) const noexcept {
  constexpr size_t kMostBriefBytes = size_t{2} << 20;
  return grid.may_overlap && bytes <= kMostBriefBytes &&
         2 * int(grid.blocks * grid.threads) <= headroom_.threads();
}

// Its blocks take room in whole halves of a multiprocessor, and the next kernel may be the largest.
bool Encoder::is_brief_one_shot(const Grid& grid) const noexcept {
  const Geometry& geometry = view_.geometry;
  const auto room = int(round_up(grid.threads / kOneShotDensity, kBlockThreads));
  return int(grid.blocks) * room + geometry.blocks * geometry.threads <= headroom_.threads();
}

Shape Encoder::encode(const Call& call, Work& work) const {
  work = work_of(call, rank());
  if (view_.gated && !view_.spans_hosts) return encode_rounds(call, work);
  const Choice& choice = tuner_.plan(call);
  if (view_.spans_hosts) return encode_plan(call, choice, work);
  if (choice.algorithm == Algorithm::OneShot) return {Shape::Path::OneShot, true, 0};

  const int ranks = view_.geometry.ranks;
  work.blocks = blocks_in_place(call, ranks, view_.geometry.blocks);
  if (ranks == 1 || gains_in_place(call, choice)) offer_buffers(call, work);
  if (ranks == 1) return {Shape::Path::Large, true, uint32_t(view_.geometry.threads)};
  return encode_plan(call, choice, work);
}

bool Encoder::gains_in_place(const Call& call) const noexcept {
  return gains_in_place(call, tuner_.plan(call));
}

bool Encoder::gains_in_place(const Call& call, const Choice& choice) const noexcept {
  return !view_.spans_hosts && choice.algorithm == Algorithm::Direct &&
         !(view_.system_scope && is_too_short_to_borrow(pattern_of(call.kind), call.segment_bytes(),
                                                        view_.geometry.ranks));
}

// Within a host, more warps with less to do each end sooner. Across hosts, fewer warps have less to
// tell each other.
Shape Encoder::encode_plan(const Call& call, const Choice& choice, Work& work) const {
  const Geometry& geometry = view_.geometry;
  const EncodedPlan& plan = plans_.find(PlanKey::of(call.kind, choice.algorithm, call.root));
  const size_t bytes = call.segment_bytes();
  // An empty message has no room for flags.
  work.protocol = bytes == 0 ? Protocol::Simple : choice.protocol;
  work.plan_at = plan.at;
  work.plan_shift = plan.shift;
  // Direct's channels are all alike on one host, and only cut the data into more odd pieces.
  const bool is_unrolled = unrolls(choice.algorithm, work.protocol, placement_);
  const size_t channels = is_unrolled ? 1 : size_t(choice.channels);
  work.channels = uint8_t(channels);
  work.part_units = uint32_t(divide_up(bytes, kPartUnit * channels * plan.parts));
  const size_t part = std::max<size_t>(work.part_units * kPartUnit, 1);

  const size_t tile = tile_payload(work.protocol);
  size_t most_tiles = work.protocol == Protocol::LL ? 1 : geometry.slot_bytes / kTileBytes;
  auto most_warps = size_t(geometry.warps_for(work.protocol));
  if (placement_.medium == Medium::StagedGpus && !view_.spans_hosts) {
    most_warps = std::min<size_t>(most_warps, kMostWarpsThroughHost);
  }
  if (is_unrolled) {
    // Gather and Scatter use only the slots of the root's links, and a call of one slice uses each
    // slot only once.
    const bool is_star = call.kind == Collective::Gather || call.kind == Collective::Scatter;
    const size_t cached_tiles = size_t{geometry.cached_tiles} * (is_star ? geometry.ranks : 1);
    if (part > most_warps * tile) most_warps = std::min(most_warps, cached_tiles);
    most_tiles =
        std::clamp<size_t>(cached_tiles / most_warps, 1, most_unrolled_tiles(geometry.ranks));
  }
  most_warps = std::max<size_t>(most_warps / channels, 1);
  if (view_.spans_hosts) most_tiles = std::min(most_tiles, choice.chunk_bytes / tile);
  const size_t tiles = divide_up(part, tile * (view_.spans_hosts ? 1 : most_warps));
  const size_t piece = std::min(tiles, most_tiles) * tile;
  if (view_.spans_hosts) most_warps = std::min(most_warps, choice.chunk_bytes / piece);
  work.piece_bytes = uint16_t(piece);
  work.warps = uint16_t(std::min(divide_up(part, piece), most_warps));

  const size_t slices = divide_up(part, piece * work.warps);
  const size_t waits = view_.gated ? slices * channels * plan.waits + 2 : 0;
  const bool uploads = !plan.to_upload.empty();
  return {Shape::Path::Large,         !uploads,
          uint32_t(geometry.threads), uint32_t(std::min<size_t>(waits, UINT16_MAX)),
          uploads ? &plan : nullptr,  is_unrolled && plan.phases ? &*plan.phases : nullptr};
}

Shape Encoder::encode_rounds(const Call& call, Work& work) const noexcept {
  const size_t segments = pattern_of(call.kind).input_segments(view_.geometry.ranks);
  const size_t bytes = call.segment_bytes();
  const size_t slice = std::min(round_up(bytes, 16), kRoundBytes / segments / 128 * 128);
  const size_t rounds = bytes == 0 ? 1 : divide_up(bytes, slice);
  work.slice_bytes = uint32_t(slice);
  work.blocks = blocks_for(slice, kBytesPerBlock, view_.geometry.blocks);
  // Working in place takes two rounds, and a round's context switches cost more than its copy.
  if (rounds > 1) offer_buffers(call, work);
  return {Shape::Path::Rounds, slice * segments <= kSharedRoundSlotBytes, kBlockThreads,
          uint32_t(rounds)};
}

void Encoder::offer_buffers(const Call& call, Work& work) const noexcept {
  const int ranks = view_.geometry.ranks;
  if (!placement_.single_copy || (needs_staging(call) && ranks > 1)) return;
  work.input_region = region_of(call.input, input_bytes(call, ranks));
  work.output_region = region_of(call.output, output_bytes(call, ranks));
}

int16_t Encoder::region_of(const void* buffer, size_t bytes) const noexcept {
  if (buffer == nullptr || plain_buffers_ == PlainBuffers::Reachable) return kSameAddress;
  if (plain_buffers_ == PlainBuffers::ReachableIfFromCudaMalloc &&
      driver::is_from_plain_malloc(buffer)) {
    return kSameAddress;
  }
  return regions_.find(buffer, bytes);
}

// Flags in the data save a fence and a trip, which counts while a transfer fits into its slots.
void Encoder::cut_transfer(Transfer& transfer) const noexcept {
  constexpr size_t kMostLowLatencyBytes = size_t{16} << 10;
  // A small transfer is quickest in small pieces, but a group needs a warp for each of them.
  constexpr size_t kFewLanes = 16;
  constexpr size_t kFewTiles = 4;
  const Geometry& geometry = view_.geometry;
  const size_t bytes = transfer.bytes();
  auto lanes = size_t(geometry.pipe_lanes);
  if (placement_.medium == Medium::StagedGpus)
    lanes = std::min<size_t>(lanes, kMostWarpsThroughHost);
  const auto holds = [&](Protocol protocol, size_t tiles) {
    return !view_.gated && bytes > 0 && bytes <= tiles * tile_payload(protocol);
  };
  size_t tiles = kTilesInFlight;
  transfer.protocol = Protocol::Simple;
  if (sends_whole_lines_ && holds(Protocol::LL128, lanes * kTilesInFlight)) {
    transfer.protocol = Protocol::LL128;
    if (holds(Protocol::LL128, lanes / 2 * kFewTiles)) {
      tiles = std::min(divide_up(bytes, std::min(lanes, kFewLanes) * tile_payload(Protocol::LL128)),
                       kFewTiles);
    }
  } else if (bytes <= kMostLowLatencyBytes &&
             holds(Protocol::LL, size_t(geometry.low_pipe_lanes()))) {
    transfer.protocol = Protocol::LL;
    tiles = 1;
  }
  transfer.piece_bytes = uint16_t(tiles * tile_payload(transfer.protocol));
  transfer.lanes = blocks_for(bytes, transfer.piece_bytes, int(lanes));
}

Transfer Encoder::encode_transfer(const Call& call) const noexcept {
  const bool sends = call.kind == Collective::Send;
  const size_t bytes = call.segment_bytes();
  void* buffer = sends ? const_cast<void*>(call.input) : call.output;
  const int peer = island_.local(call.root);
  Transfer transfer{};
  transfer.buffer = static_cast<std::byte*>(buffer);
  transfer.stamp = stamp_of(call);
  transfer.next = Transfer::kNone;
  transfer.region = kUnreachable;
  transfer.peer = uint16_t(peer >= 0 ? peer : call.root);
  transfer.sends = sends;
  transfer.is_remote = peer < 0;
  if (transfer.is_remote) {
    transfer.lanes = uint16_t(lanes_of_remote_piece(bytes, uint32_t(remote_lanes_)));
    return transfer;
  }
  cut_transfer(transfer);
  if (peer == rank()) {
    transfer.region = kSameAddress;
  } else if (sends && placement_.single_copy && !is_buffered(bytes, view_.geometry)) {
    transfer.region = region_of(buffer, bytes);
  }
  return transfer;
}

}  // namespace tutti::cuda
