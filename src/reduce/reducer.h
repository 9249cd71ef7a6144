// Reductions and copies on the CPU. The bits of a result are the same for every instruction set,
// size and alignment, and whatever rounding or flushing mode the calling thread has set.
//
// Floats of up to 32 bits accumulate in float32 and round once, to nearest even. The 8-bit floats
// saturate. Every NaN that comes out is positive with all other bits set. Integers wrap.
#pragma once

#include <array>

#include "base/settings.h"
#include "reduce/job.h"

namespace tutti::reduce {

class Reducer {
 public:
  // Uses the best instruction set that this CPU has, up to `limit`.
  explicit Reducer(CpuIsa limit = CpuIsa::Auto) noexcept;

  CpuIsa isa() const noexcept { return isa_; }

  // Avg needs the job's divisor and weights. PreMulSum is a sum here: see scale(). One source is
  // copied bit for bit. The bitwise operators take integers only.
  void combine(DataType type, ReduceOp op, const Job& job) const noexcept;

  // Multiplies by the element in the low bytes of `factor`, and rounds to the element type.
  void scale(DataType type, uint64_t factor, const std::byte* source, std::byte* target,
             size_t bytes) const noexcept;

  void copy(const std::byte* source, std::byte* target, size_t bytes,
            bool bypass_cache) const noexcept;
  // In one pass, so that each line of the slot is written while it is in the nearest cache.
  void relay(const Relay& job) const noexcept;

 private:
  Loop loop_for(DataType type, ReduceOp op) const noexcept {
    return loops_[size_t(type)][size_t(op)];
  }

  CpuIsa isa_;
  std::array<std::array<Loop, kReduceOpCount>, kDataTypeCount> loops_{};
};

}  // namespace tutti::reduce
