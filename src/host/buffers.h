// A call's buffers, as bytes.
#pragma once

#include <cstring>

#include "schedule/footprint.h"

namespace tutti::host {

inline const std::byte* input_of(const Call& call, int segment = 0) noexcept {
  return static_cast<const std::byte*>(call.input) + size_t(segment) * call.segment_bytes();
}

inline std::byte* output_of(const Call& call, int segment = 0) noexcept {
  return static_cast<std::byte*>(call.output) + size_t(segment) * call.segment_bytes();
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
