// As much of what nvcc declares by itself as the kernels use, in clang's terms for AMD GPUs. The
// build includes this first, so it needs no header or library of ROCm's.
#pragma once

#include <cstddef>
#include <cstdint>

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __launch_bounds__(threads, blocks) __attribute__((amdgpu_flat_work_group_size(1, threads)))

struct GridIndex {
  unsigned x, y;
};
#define threadIdx (GridIndex{__builtin_amdgcn_workitem_id_x(), 0})
#define blockIdx (GridIndex{__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y()})
#define blockDim (GridIndex{__builtin_amdgcn_workgroup_size_x(), 1})
#define gridDim \
  (GridIndex{__builtin_amdgcn_grid_size_x() / blockDim.x, __builtin_amdgcn_grid_size_y()})

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

// Clang would copy an argument whose address is taken, once for each thread.
#define TUTTI_IN_PLACE(argument) (*(decltype(&(argument)))__builtin_amdgcn_kernarg_segment_ptr())

// It also refuses the initializers that nvcc ignores.
#define TUTTI_SHARED(Type, name)                                   \
  alignas(Type) __shared__ std::byte name##_storage[sizeof(Type)]; \
  Type& name = *reinterpret_cast<Type*>(name##_storage)

// What another block has written is read only after an acquiring fence, which empties the caches.
// clang-format off
template <typename T> __device__ __forceinline__ T __ldcg(const T* place) { return *place; }
template <typename T> __device__ __forceinline__ void __stcg(T* place, T value) { *place = value; }

#define TUTTI_ATOMIC(name, builtin)                                           \
  template <typename T, typename Value>                                       \
  __device__ T name(T* place, Value value) {                                  \
    return builtin(place, T(value), __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); \
  }
TUTTI_ATOMIC(atomicAdd, __scoped_atomic_fetch_add)
TUTTI_ATOMIC(atomicOr, __scoped_atomic_fetch_or)
TUTTI_ATOMIC(atomicMin, __scoped_atomic_fetch_min)
TUTTI_ATOMIC(atomicExch, __scoped_atomic_exchange_n)
#undef TUTTI_ATOMIC
// clang-format on

__device__ inline unsigned atomicInc(unsigned* place, unsigned last) {
  return __builtin_amdgcn_atomic_inc32(place, last, __ATOMIC_RELAXED, "agent");
}

// A wavefront's lanes run in step, so this only keeps the compiler from moving accesses.
__device__ __forceinline__ void __syncwarp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

__device__ __forceinline__ uint64_t __ballot_sync(uint64_t /*lanes*/, int vote) {
  return __builtin_amdgcn_ballot_w64(vote != 0);
}

__device__ __forceinline__ unsigned __shfl_sync(uint64_t /*lanes*/, unsigned value, int lane) {
  return unsigned(__builtin_amdgcn_ds_bpermute(4 * lane, int(value)));
}

__device__ __forceinline__ uint64_t __shfl_sync(uint64_t lanes, uint64_t value, int lane) {
  return __shfl_sync(lanes, unsigned(value), lane) |
         uint64_t{__shfl_sync(lanes, unsigned(value >> 32), lane)} << 32;
}

// One thread's fence after a barrier must cover the whole block's stores, and it waits only for
// those of its own wavefront. So each wavefront waits for its own here.
__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_waitcnt(0);
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The barrier instruction takes no vote.
__device__ __forceinline__ int __syncthreads_or(int vote) {
  constexpr unsigned kLanes = 64;
  __shared__ bool votes_of_warps[1024 / kLanes];
  const bool in_warp = __builtin_amdgcn_ballot_w64(vote != 0) != 0;
  const unsigned lane = threadIdx.x % kLanes;
  if (lane == 0) votes_of_warps[threadIdx.x / kLanes] = in_warp;
  __syncthreads();
  const bool in_block =
      __builtin_amdgcn_ballot_w64(lane * kLanes < blockDim.x && votes_of_warps[lane]) != 0;
  __syncthreads();  // All have read the votes before the next ones are cast.
  return int(in_block);
}

__device__ __forceinline__ int __syncthreads_and(int vote) {
  return int(__syncthreads_or(int(vote == 0)) == 0);
}

__device__ inline uint64_t read_clock_nanoseconds() {
#ifdef __gfx90a__
  constexpr uint64_t kNanosecondsPerTick = 40;
#else
  constexpr uint64_t kNanosecondsPerTick = 10;
#endif
  return __builtin_amdgcn_s_memrealtime() * kNanosecondsPerTick;
}

__device__ inline void __nanosleep(unsigned duration) {
  const uint64_t end = read_clock_nanoseconds() + duration;
  while (read_clock_nanoseconds() < end) __builtin_amdgcn_s_sleep(2);
}

[[noreturn]] __device__ inline void __trap() { __builtin_trap(); }

// clang-format off
__device__ inline int __clz(int bits) { return __builtin_clzg(unsigned(bits), 32); }
__device__ inline int __ffs(int bits) { return __builtin_ffs(bits); }
__device__ inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
__device__ inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __builtin_amdgcn_alignbit(high, low, shift);
}

__device__ inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
__device__ inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
__device__ inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
__device__ inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// In the kernels' namespace, where they hide the C library's.
namespace tutti::cuda {
template <typename T> __device__ T min(T a, T b) { return b < a ? b : a; }
template <typename T> __device__ T max(T a, T b) { return b > a ? b : a; }
template <typename T> __device__ bool isnan(T value) { return __builtin_isnan(value); }
// A number beats any NaN, and -0 is below +0.
template <typename T> __device__ T fmin(T a, T b) { return __builtin_elementwise_minimumnum(a, b); }
template <typename T> __device__ T fmax(T a, T b) { return __builtin_elementwise_maximumnum(a, b); }
__device__ inline float fminf(float a, float b) { return fmin(a, b); }
__device__ inline float fabsf(float value) { return __builtin_fabsf(value); }
__device__ __forceinline__ void memcpy(void* to, const void* from, size_t bytes) {
  __builtin_memcpy(to, from, bytes);
}
}  // namespace tutti::cuda
// clang-format on
