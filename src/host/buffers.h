// A call's buffers, as bytes.
#pragma once

#include <cstring>

#include "base/call.h"
#include "schedule/pattern.h"

namespace tutti::host {

inline const std::byte* input_of(const Call& call, int segment = 0) noexcept {
  return static_cast<const std::byte*>(call.input) + size_t(segment) * call.segment_bytes();
}

inline std::byte* output_of(const Call& call, int segment = 0) noexcept {
  return static_cast<std::byte*>(call.output) + size_t(segment) * call.segment_bytes();
}

inline size_t input_bytes(const Call& call, int ranks) noexcept {
  return size_t(pattern_of(call.kind).input_segments(ranks)) * call.segment_bytes();
}

inline size_t output_bytes(const Call& call, int ranks) noexcept {
  return size_t(pattern_of(call.kind).output_segments(ranks)) * call.segment_bytes();
}

inline bool is_in_place(const Call& call, int ranks) noexcept {
  const auto input = reinterpret_cast<uintptr_t>(call.input);
  const auto output = reinterpret_cast<uintptr_t>(call.output);
  return input != 0 && output != 0 && input < output + output_bytes(call, ranks) &&
         output < input + input_bytes(call, ranks);
}

inline bool scales_input(const Call& call) noexcept {
  return call.op == ReduceOp::PreMulSum && pattern_of(call.kind).reduces;
}

inline uint64_t factor_of(const Call& call) noexcept {
  if (!call.scalar.by_address) return call.scalar.value;
  uint64_t factor = 0;
  std::memcpy(&factor, reinterpret_cast<const void*>(call.scalar.value), width_of(call.type));
  return factor;
}

// So that a program which ignores the error cannot take the output for a result.
inline void spoil_output(const Call& call, int ranks) noexcept {
  if (call.output != nullptr && is_float(call.type)) {
    std::memset(call.output, kNanByte, output_bytes(call, ranks));
  }
}

}  // namespace tutti::host
