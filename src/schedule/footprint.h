// The bytes that a call reads and writes.
#pragma once

#include "base/call.h"
#include "schedule/pattern.h"

namespace tutti {

inline size_t input_bytes(const Call& call, int ranks) noexcept {
  return size_t(pattern_of(call.kind).input_segments(ranks)) * call.segment_bytes();
}

inline size_t output_bytes(const Call& call, int ranks) noexcept {
  return size_t(pattern_of(call.kind).output_segments(ranks)) * call.segment_bytes();
}

// A buffer that the rank does not use is null, and overlaps nothing.
inline bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) noexcept {
  return a != nullptr && b != nullptr && uintptr_t(a) < uintptr_t(b) + b_bytes &&
         uintptr_t(b) < uintptr_t(a) + a_bytes;
}

inline bool is_in_place(const Call& call, int ranks) noexcept {
  return overlap(call.input, input_bytes(call, ranks), call.output, output_bytes(call, ranks));
}

}  // namespace tutti
