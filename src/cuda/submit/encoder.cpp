#include "cuda/submit/encoder.h"

#include <algorithm>

#include "control/setup/survey.h"

namespace tutti::cuda {
namespace {

// One access per thread: the fewest serial steps, while there are blocks to spare.
constexpr size_t kBytesPerBlock = kBlockThreads * size_t{16};
constexpr size_t kLinesPerBlock = 256;
constexpr size_t kBytesPerLane = size_t{16} << 10;

uint16_t blocks_for(size_t work, size_t per_block, int most) noexcept {
  return uint16_t(std::clamp<size_t>(divide_up(work, per_block), 1, most));
}

// Enabling peer access maps cudaMalloc's memory on the other GPUs, but not that of pools.
bool is_from_cuda_malloc(const void* buffer) noexcept {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
  unsigned capable = 0;
  void* answer = &capable;
  driver::api().cuPointerGetAttributes(1, &attribute, &answer, driver::to_device(buffer));
  return capable != 0;
}

const Fabric& complete(Fabric& fabric, const View& view) {
  const Geometry& geometry = view.geometry;
  const size_t in_lines = size_t{geometry.lines_per_slot} * geometry.channels * sizeof(uint64_t);
  fabric.one_shot_capacity = view.gated ? kMaxSegmentBytes : in_lines;
  return fabric;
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
  work.is_float = is_float(call.type);
  return work;
}

bool needs_staging(const Call& call) noexcept {
  return call.op == ReduceOp::PreMulSum ||
         (call.kind == Collective::AlltoAll && call.input == call.output);
}

uint16_t blocks_in_place(const Call& call, int ranks, int most) noexcept {
  const Pattern pattern = pattern_of(call.kind);
  const size_t bytes = call.segment_bytes();
  return blocks_for(pattern.scatters || pattern.gathers ? bytes : bytes / ranks, kBytesPerBlock,
                    most);
}

int lanes_for(size_t bytes, const Geometry& geometry) noexcept {
  return blocks_for(bytes, kBytesPerLane, geometry.pipe_lanes);
}

size_t pieces_for(size_t bytes, const Geometry& geometry) noexcept {
  if (bytes == 0 || geometry.ranks == 1) return 1;
  return divide_up(part_of(bytes, lanes_for(bytes, geometry), 0).bytes, geometry.pipe_slot_bytes);
}

// A larger Send lends its buffer where it can, which saves a copy but makes it wait for the Recv.
bool is_buffered(size_t bytes, const Geometry& geometry) noexcept {
  return bytes <= kLargestBufferedSend && pieces_for(bytes, geometry) == 1;
}

Encoder::Encoder(Session& session, const View& view, const Placement& placement, Fabric fabric,
                 PlainBuffers plain_buffers, const OwnRegions& regions, const Settings& settings)
    : view_(view),
      rank_(session.rank()),
      single_copy_(placement.single_copy),
      keeps_lines_whole_(fabric.keeps_lines_whole),
      plain_buffers_(plain_buffers),
      regions_(regions),
      tuner_(agree_on_tuner(session, complete(fabric, view), settings)) {
  if (view.geometry.ranks > 1 && !view.gated) programs_ = Programs(tuner_, fabric.layout, rank_);
}

Shape Encoder::encode(const Call& call, Work& work) const noexcept {
  work = work_of(call, rank_);
  if (view_.gated) return encode_rounds(call, work);

  const Choice& choice = tuner_.plan(call);
  const Algorithm algorithm = choice.algorithm;
  if (algorithm == Algorithm::OneShot) return encode_one_shot(call, work);

  const int ranks = view_.geometry.ranks;
  work.blocks = blocks_in_place(call, ranks, view_.geometry.channels);
  if (ranks > 1) work.program_at = programs_.offset_of(call.kind, algorithm, call.root);
  work.programs = uint8_t(programs_.count_for(choice));
  // Even where it is asked for, LL128 would give wrong sums if a line could arrive in pieces.
  const bool is_safe = choice.protocol != Protocol::LL128 || keeps_lines_whole_;
  work.protocol = is_safe ? choice.protocol : Protocol::LL;
  if (ranks == 1 || algorithm == Algorithm::Direct) offer_buffers(call, work);
  return {Shape::Path::Large, false, kBlockThreads};
}

Shape Encoder::encode_one_shot(const Call& call, Work& work) const noexcept {
  const Geometry& geometry = view_.geometry;
  const size_t lines = divide_up(call.segment_bytes(), sizeof(uint64_t));
  work.blocks = blocks_for(lines, std::min<size_t>(kLinesPerBlock, geometry.lines_per_slot),
                           geometry.channels);
  work.lines_per_block = uint32_t(round_up(divide_up(lines, work.blocks), 8));
  const size_t threads = round_up(geometry.ranks, 32) + round_up(work.lines_per_block, 32);
  return {Shape::Path::OneShot, true, uint32_t(std::min<size_t>(threads, kOneShotThreads))};
}

Shape Encoder::encode_rounds(const Call& call, Work& work) const noexcept {
  const size_t segments = pattern_of(call.kind).input_segments(view_.geometry.ranks);
  const size_t bytes = call.segment_bytes();
  const size_t slice = std::min(round_up(bytes, 16), kRoundBytes / segments / 128 * 128);
  const size_t rounds = bytes == 0 ? 1 : divide_up(bytes, slice);
  work.slice_bytes = uint32_t(slice);
  work.blocks = blocks_for(slice, kBytesPerBlock, view_.geometry.channels);
  // Working in place takes two rounds, and a round's context switches cost more than its copy.
  if (rounds > 1) offer_buffers(call, work);
  return {Shape::Path::Rounds, slice * segments <= kSharedRoundSlotBytes, kBlockThreads,
          uint32_t(rounds)};
}

void Encoder::offer_buffers(const Call& call, Work& work) const noexcept {
  const int ranks = view_.geometry.ranks;
  if (!single_copy_ || (needs_staging(call) && ranks > 1)) return;
  work.input_region = region_of(call.input, input_bytes(call, ranks));
  work.output_region = region_of(call.output, output_bytes(call, ranks));
}

int16_t Encoder::region_of(const void* buffer, size_t bytes) const noexcept {
  if (buffer == nullptr || plain_buffers_ == PlainBuffers::Reachable) return kSameAddress;
  if (plain_buffers_ == PlainBuffers::ReachableIfFromCudaMalloc && is_from_cuda_malloc(buffer)) {
    return kSameAddress;
  }
  return regions_.find(buffer, bytes);
}

Transfer Encoder::encode_transfer(const Call& call) const noexcept {
  const bool sends = call.kind == Collective::Send;
  const size_t bytes = call.segment_bytes();
  void* buffer = sends ? const_cast<void*>(call.input) : call.output;
  int16_t region = kUnreachable;
  if (call.root == rank_) {
    region = kSameAddress;
  } else if (sends && single_copy_ && !is_buffered(bytes, view_.geometry)) {
    region = region_of(buffer, bytes);
  }
  return {.buffer = static_cast<std::byte*>(buffer),
          .bytes = bytes,
          .next = Transfer::kNone,
          .region = region,
          .peer = uint8_t(call.root),
          .lanes = uint8_t(lanes_for(bytes, view_.geometry)),
          .sends = sends,
          .is_float = is_float(call.type)};
}

}  // namespace tutti::cuda
