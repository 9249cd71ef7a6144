// What nvcc declares by itself, so that clang-tidy can parse the kernels. Clang 14 cannot read the
// headers of recent CUDA toolkits.
#pragma once

#include <__clang_cuda_builtin_vars.h>

#include <cstddef>
#include <cstdlib>

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

// clang-format off
template <typename T> __device__ T __ldcg(const T*);
template <typename T> __device__ void __stcg(T*, T);
template <typename T, typename U> __device__ T atomicAdd(T*, U);
template <typename T, typename U> __device__ T atomicExch(T*, U);
template <typename T, typename U> __device__ T atomicInc(T*, U);
template <typename T, typename U> __device__ T atomicOr(T*, U);
template <typename T, typename U> __device__ T atomicMin(T*, U);
template <typename T, typename U> __device__ T atomicMax(T*, U);
template <typename T> __device__ T __shfl_sync(unsigned, T, int);
template <typename T> __device__ T min(T, T);
template <typename T> __device__ T max(T, T);
template <typename T> __device__ T fmin(T, T);
template <typename T> __device__ T fmax(T, T);
template <typename T> __device__ bool isnan(T);
// clang-format on
__device__ float fminf(float, float);
__device__ float fabsf(float);
__device__ void* malloc(std::size_t);
__device__ void free(void*);
__device__ void* memcpy(void*, const void*, std::size_t);
__device__ int __syncthreads_and(int);
__device__ void __syncwarp();
__device__ int __any_sync(unsigned, int);
__device__ unsigned __ballot_sync(unsigned, int);
__device__ int __clz(int);
__device__ int __ffs(int);
__device__ int __ffsll(long long);
__device__ unsigned __funnelshift_r(unsigned, unsigned, unsigned);
__device__ unsigned __isShared(const void*);
__device__ void __nanosleep(unsigned);
__device__ void __trap();
__device__ int __syncthreads_or(int);
__device__ unsigned __float_as_uint(float);
__device__ float __uint_as_float(unsigned);
__device__ long long __double_as_longlong(double);
__device__ double __longlong_as_double(long long);

// Dynamic shared memory, which would count as the host's since __shared__ means nothing here.
namespace tutti::cuda {
extern __device__ uint4 shared_memory_of_warps[];
}  // namespace tutti::cuda
