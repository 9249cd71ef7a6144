#include "host/ops/one_shot.h"

#include <algorithm>

#include "host/buffers.h"

namespace tutti::host {

// What only a rank itself needs stays in its input, unless it has to be scaled.
OneShot::Shape::Shape(const Call& call, Collective kind, int ranks) noexcept
    : pattern(pattern_of(kind)),
      scales(pattern.reduces && call.op == ReduceOp::PreMulSum),
      segment_bytes(call.segment_bytes()),
      input_bytes(size_t(pattern.input_segments(ranks)) * segment_bytes),
      payload_bytes(input_bytes - (pattern.scatters && !scales ? segment_bytes : 0)) {}

const std::byte* OneShot::segment_from(int giver, const Shape& shape) const noexcept {
  const int rank = context_.rank;
  const int segment =
      shape.pattern.input_segment_for(rank > giver && !shape.scales ? rank - 1 : rank);
  return board_.payload(giver, shape.payload_bytes) + size_t(segment) * shape.segment_bytes;
}

void OneShot::stage(const std::byte* source, std::byte* target, size_t bytes) noexcept {
  if (bytes >= kMinTimedBytes && !board_.next_is_on_trays()) {
    stager_.copy(source, target, bytes);
  } else if (bytes != 0) {
    std::memcpy(target, source, bytes);
  }
}

void OneShot::write_payload(const Call& call, const Shape& shape) noexcept {
  const size_t bytes = shape.payload_bytes;
  const std::byte* const input = input_of(call);
  std::byte* const payload = board_.next_payload(bytes);
  if (shape.scales)
    return context_.reducer.scale(call.type, factor_of(call), input, payload, bytes);
  const size_t before_own =
      shape.pattern.scatters ? size_t(context_.rank) * shape.segment_bytes : bytes;
  stage(input, payload, before_own);
  if (!shape.pattern.scatters) return;
  stage(input + before_own + shape.segment_bytes, payload + before_own, bytes - before_own);
}

bool OneShot::give(const Call& call, const Shape& shape, Stamp stamp) noexcept {
  const Pattern pattern = shape.pattern;
  const int rank = context_.rank;
  const bool is_root = rank == call.root;
  const bool gives = pattern.gives(rank, call.root);
  const bool posts_data = gives && (shape.scales || !pattern.root_gets || !is_root);
  const size_t bytes = posts_data ? shape.payload_bytes : 0;
  if (!pattern.root_gives && !pattern.root_gets && !shape.scales) board_.expect_exchange();
  if (bytes != 0) write_payload(call, shape);
  board_.post(stamp, bytes, bytes < kMinTimedBytes || !stager_.bypasses());
  if (pattern.root_gives && is_root) context_.bells.owe_everyone();

  if (!pattern.gets(rank, call.root)) return true;
  if (gives && !pattern.reduces) {
    const size_t own = shape.segment_bytes;
    context_.reducer.copy(input_of(call) + size_t(pattern.input_segment_for(rank)) * own,
                          output_of(call) + size_t(pattern.output_segment_from(rank)) * own, own,
                          false);
  }
  return pattern.root_gives && is_root;
}

bool OneShot::get(const Call& call, const Shape& shape) noexcept {
  const size_t bytes = shape.segment_bytes;
  const Pattern pattern = shape.pattern;
  std::byte* const output = output_of(call);
  if (pattern.root_gives) {
    if (!board_.agreed_shortly_with(call.root)) return false;
    std::memcpy(output, segment_from(call.root, shape), bytes);
    return true;
  }
  if (!board_.agreed_shortly()) return false;
  if (bytes == 0) return true;

  const int rank = context_.rank;
  const int ranks = context_.ranks;
  const std::byte** const sources = sources_.data();
  for (int giver = 0; giver < ranks; ++giver) {
    if (giver == rank && !shape.scales) {
      sources[giver] = input_of(call) + size_t(pattern.input_segment_for(rank)) * bytes;
    } else if (pattern.reduces) {
      sources[giver] = segment_from(giver, shape);
      if (bytes > kLineBytes) prefetch_to_read(sources[giver], std::min(bytes, kEarlyReadBytes));
    } else {
      std::memcpy(output + size_t(giver) * bytes, segment_from(giver, shape), bytes);
    }
  }
  if (!pattern.reduces) return true;
  reduce::Job job{sources, size_t(ranks), &output, 1, bytes};
  if (call.op == ReduceOp::Avg) averager_.prepare(job, call.type);
  context_.reducer.combine(call.type, call.op, job);
  return true;
}

}  // namespace tutti::host
