// cuda/device/conversions.cuh in PTX.
#pragma once

#include <cstdint>

namespace tutti::cuda {

__device__ inline float float_from_half(uint16_t bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline uint16_t half_from_float(float value) {
  uint16_t bits = 0;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#if __CUDA_ARCH__ >= 800
__device__ inline uint16_t bfloat16_from_float(float value) {
  uint16_t bits = 0;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

#if __CUDA_ARCH__ >= 890
// Each converts two values, of which the first is in the low bits.
template <int kMantissaBits>
__device__ uint32_t halves_from_float8s(uint16_t pair) {
  uint32_t halves = 0;
  if constexpr (kMantissaBits == 3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
  }
  return halves;
}

template <int kMantissaBits>
__device__ uint16_t float8s_from_floats(float first, float second) {
  uint16_t pair = 0;
  if constexpr (kMantissaBits == 3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  }
  return pair;
}
#endif

}  // namespace tutti::cuda
