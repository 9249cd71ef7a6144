// cuda/device/conversions.cuh for AMD.
#pragma once

#include <cstdint>

namespace tutti::cuda {

__device__ inline float float_from_half(uint16_t bits) {
  return float(__builtin_bit_cast(_Float16, bits));
}

// The instruction would keep a NaN's sign and payload.
__device__ inline uint16_t half_from_float(float value) {
  return isnan(value) ? 0x7fff : __builtin_bit_cast(uint16_t, _Float16(value));
}

}  // namespace tutti::cuda
