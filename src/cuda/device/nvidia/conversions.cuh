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

}  // namespace tutti::cuda
