// A Work, unpacked.
#pragma once

#include "cuda/device/accumulator.cuh"
#include "cuda/device/waiting.cuh"

namespace tutti::cuda {

// The base-2 logarithm of each type's width, in two bits per type.
constexpr uint32_t width_shifts() {
  uint32_t shifts = 0;
  for (int type = 0; type < kDataTypeCount; ++type) {
    const size_t width = width_of(DataType(type));
    shifts |= uint32_t(width == 8 ? 3 : width / 2) << 2 * type;
  }
  return shifts;
}

__device__ inline uint64_t read_element(uint64_t address, DataType type) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(address);
  uint64_t bits = 0;
#pragma unroll 1
  for (size_t i = 0; i < width_of(type); ++i) bits |= uint64_t{bytes[i]} << 8 * i;
  return bits;
}

struct Collection {
  const Work& work;
  StampFields call;
  Pattern pattern;
  size_t segment_bytes;

  __device__ explicit Collection(const Work& of)
      : work(of), call(fields_of(of.stamp)), pattern(pattern_of(call.kind)) {
    constexpr uint32_t kShifts = width_shifts();
    segment_bytes = call.count << (pattern.reduces ? kShifts >> 2 * int(call.type) & 3 : 0);
  }

  __device__ Occasion occasion(int calls_back = 0) const {
    return {work.stamp, call.kind, calls_back};
  }
  __device__ bool gives() const { return pattern.gives(work.rank, call.root); }
  __device__ bool gets() const { return pattern.gets(work.rank, call.root); }
  __device__ int first_giver() const { return pattern.root_gives ? call.root : 0; }
  __device__ int givers(int ranks) const { return pattern.root_gives ? 1 : ranks; }
  __device__ int first_getter() const { return pattern.root_gets ? call.root : 0; }
  __device__ int getters(int ranks) const { return pattern.root_gets ? 1 : ranks; }
  __device__ bool scales() const { return call.op == ReduceOp::PreMulSum; }

  // For taking this rank's input, and for combining the last contributions.
  __device__ Finish taking() const { return scales() ? Finish::Scale : Finish::Keep; }
  __device__ Finish completing() const {
    return call.op == ReduceOp::Avg ? Finish::Divide : Finish::Keep;
  }

  __device__ Arithmetic arithmetic(int ranks) const {
    uint64_t factor = work.scalar;
    if (scales() && work.scalar_by_address) factor = read_element(factor, call.type);
    return {call.type, call.op, ranks, factor};
  }
};

}  // namespace tutti::cuda
