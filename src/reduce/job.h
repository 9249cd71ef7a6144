// What a vector loop is asked to do. The files built for one instruction set include this, so it
// holds no function that the linker could share between them.
#pragma once

#include "base/types.h"

namespace tutti::reduce {

// Combines the sources in order and writes the result to every target. Buffers need no alignment.
// A target may be the same as a source, but may not overlap one otherwise.
struct Job {
  const std::byte* const* sources;
  size_t source_count;
  std::byte* const* targets;
  size_t target_count;
  size_t bytes;
  bool bypass_cache = false;  // For the first target, which will not be read again soon.
  // Avg divides the sum by this before it is rounded. For integers it is a whole number.
  float divisor = 1;
  const float* weights = nullptr;  // Avg of floats first multiplies each source by its weight.
};

// Copies a slot to the target, and the source to the slot. The slot overlaps neither.
struct Relay {
  std::byte* slot;
  std::byte* target;
  const std::byte* source;
  size_t bytes;
  bool bypass_cache = false;  // For the target.
};

using Loop = void (*)(const Job&) noexcept;

// Each *_loop gives null for a bitwise operator on floats.
Loop portable_loop(DataType type, ReduceOp op) noexcept;
void portable_relay(const Relay& job) noexcept;
#if defined(__x86_64__)
Loop avx2_loop(DataType type, ReduceOp op) noexcept;
Loop avx512_loop(DataType type, ReduceOp op) noexcept;
void avx2_relay(const Relay& job) noexcept;
void avx512_relay(const Relay& job) noexcept;
#endif

}  // namespace tutti::reduce
