#include "host/one_shot.h"

#include "host/buffers.h"

namespace tutti::host {

// What only a rank itself needs stays in its input, unless it has to be scaled.
size_t OneShot::payload_bytes(const Call& call) const noexcept {
  const bool leaves_own_out = pattern_of(call.kind).scatters && !scales_input(call);
  return input_bytes(call, context_.ranks) - (leaves_own_out ? call.segment_bytes() : 0);
}

const std::byte* OneShot::segment_from(int giver, const Call& call) const noexcept {
  int segment = pattern_of(call.kind).input_segment_for(context_.rank);
  if (segment > giver && !scales_input(call)) --segment;
  return board_.payload(giver, payload_bytes(call)) + size_t(segment) * call.segment_bytes();
}

void OneShot::write_payload(const Call& call, const Pattern& pattern, size_t bytes) const noexcept {
  std::byte* const payload = board_.next_payload(bytes);
  if (scales_input(call)) {
    return context_.reducer.scale(call.type, factor_of(call), input_of(call), payload, bytes);
  }
  if (pattern.scatters) {
    const size_t own = size_t(context_.rank) * call.segment_bytes();
    std::memcpy(payload, input_of(call), own);
    std::memcpy(payload + own, input_of(call, context_.rank + 1), bytes - own);
  } else if (!pattern.root_gets || context_.rank != call.root) {
    std::memcpy(payload, input_of(call), bytes);
  }
}

bool OneShot::give(const Call& call) noexcept {
  const Pattern pattern = pattern_of(call.kind);
  const int rank = context_.rank;
  const size_t bytes = pattern.gives(rank, call.root) ? payload_bytes(call) : 0;
  if (!pattern.root_gives && !pattern.root_gets && !scales_input(call)) board_.expect_exchange();
  if (bytes != 0) write_payload(call, pattern, bytes);
  board_.post(stamp_of(call), bytes);
  if (pattern.root_gives && rank == call.root) context_.bells.owe_everyone();

  if (!pattern.gets(rank, call.root)) return true;
  if (bytes != 0 && !pattern.reduces) {
    context_.reducer.copy(input_of(call, pattern.input_segment_for(rank)),
                          output_of(call, pattern.output_segment_from(rank)), call.segment_bytes(),
                          false);
  }
  return pattern.root_gives && rank == call.root;
}

bool OneShot::get(const Call& call) noexcept {
  const size_t bytes = call.segment_bytes();
  const Pattern pattern = pattern_of(call.kind);
  const int rank = context_.rank;
  if (pattern.root_gives) {
    if (!board_.agreed_shortly_with(call.root)) return false;
    std::memcpy(output_of(call), segment_from(call.root, call), bytes);
    return true;
  }
  if (!board_.agreed_shortly()) return false;
  if (bytes == 0) return true;

  for (int giver = 0; giver < context_.ranks; ++giver) {
    if (giver == rank && !scales_input(call)) {
      sources_[size_t(giver)] = input_of(call, pattern.input_segment_for(rank));
    } else if (pattern.reduces) {
      sources_[size_t(giver)] = segment_from(giver, call);
    } else {
      std::memcpy(output_of(call, giver), segment_from(giver, call), bytes);
    }
  }
  if (!pattern.reduces) return true;
  std::byte* const target = output_of(call);
  context_.reducer.combine(call.type, call.op,
                           {sources_.data(), sources_.size(), &target, 1, bytes,
                            call.op == ReduceOp::Avg ? context_.ranks : 1});
  return true;
}

}  // namespace tutti::host
