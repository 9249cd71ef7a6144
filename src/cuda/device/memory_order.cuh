// Loads, stores and fences for memory that other GPUs and the CPU use at the same time. Each vendor
// has its own bodies, and NVIDIA's say what they promise.
#pragma once

#if TUTTI_FOR_AMD
#include "cuda/device/amd/memory_order.cuh"
#else
#include "cuda/device/nvidia/memory_order.cuh"
#endif

namespace tutti::cuda {

// For counters that wrap.
__device__ inline bool has_reached(uint32_t count, uint32_t goal) {
  return int32_t(count - goal) >= 0;
}

}  // namespace tutti::cuda
