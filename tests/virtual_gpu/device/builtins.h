// What nvcc declares by itself, for kernels that are compiled as host C++.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "virtual_gpu/device/hardware.h"

// So that tests often pass through the clearing of one-shot lines.
#define TUTTI_WIPE_PERIOD 512U

#define __CUDACC__ 1
#define __device__
#define __host__
#define __global__ __attribute__((visibility("default")))
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// module.cpp gives each block its own copy of the thread-local variables.
#define __shared__ thread_local
// compile-kernels rewrites __noinline__, __launch_bounds__, __grid_constant__ and extern
// __shared__.

#define threadIdx vgpu::thread_index()
#define blockIdx vgpu::block_index()
#define blockDim vgpu::block_size()
#define gridDim vgpu::grid_size()
#if TUTTI_FOR_AMD
using LaneMask = uint64_t;
#else
using LaneMask = unsigned;
#endif
inline constexpr int warpSize = 8 * sizeof(LaneMask);

// clang-format off
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) ulonglong2 { unsigned long long x, y; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline ulonglong2 make_ulonglong2(unsigned long long x, unsigned long long y) { return {x, y}; }

template <typename T> T __ldg(const T* place) { return vgpu::load(place, vgpu::Order::Weak); }
template <typename T> T __ldca(const T* place) { return __ldg(place); }
template <typename T> T __ldcg(const T* place) { return __ldg(place); }
template <typename T> T __ldcs(const T* place) { return __ldg(place); }
template <typename T> T __ldlu(const T* place) { return __ldg(place); }
template <typename T> void __stcg(T* place, std::type_identity_t<T> value) {
  vgpu::store(place, value, vgpu::Order::Weak);
}
template <typename T> void __stcs(T* place, std::type_identity_t<T> value) { __stcg(place, value); }
template <typename T> void __stwt(T* place, std::type_identity_t<T> value) { __stcg(place, value); }
// clang-format on

inline void __threadfence_block() { vgpu::fence(vgpu::Scope::Block); }
inline void __threadfence() { vgpu::fence(vgpu::Scope::Gpu); }
inline void __threadfence_system() { vgpu::fence(vgpu::Scope::System); }
inline void __nanosleep(unsigned) { vgpu::nap(); }
[[noreturn]] inline void __trap() { vgpu::trap(); }

// `result` is the new word, from the `old` one and the arguments `a` and `b`.
#define VGPU_ATOMIC_AT(scope, name, result)                                                    \
  template <typename T>                                                                        \
  T name(T* place, std::type_identity_t<T> first, std::type_identity_t<T> second = {}) {       \
    const vgpu::Change change = [](uint64_t word, uint64_t x, uint64_t y) {                    \
      [[maybe_unused]] const T old = vgpu::from_bits<T>(word), a = vgpu::from_bits<T>(x),      \
                               b = vgpu::from_bits<T>(y);                                      \
      return uint64_t(vgpu::to_bits(T(result)));                                               \
    };                                                                                         \
    return vgpu::from_bits<T>(vgpu::update_bits(place, sizeof(T), vgpu::Scope::scope, change,  \
                                                vgpu::to_bits(first), vgpu::to_bits(second))); \
  }
#define VGPU_ATOMIC(name, result) \
  VGPU_ATOMIC_AT(Gpu, name, result) VGPU_ATOMIC_AT(System, name##_system, result)
VGPU_ATOMIC(atomicAdd, old + a)
VGPU_ATOMIC(atomicSub, old - a)
VGPU_ATOMIC(atomicInc, old >= a ? 0 : old + 1)
VGPU_ATOMIC(atomicDec, old == 0 || old > a ? a : old - 1)
VGPU_ATOMIC(atomicExch, a)
VGPU_ATOMIC(atomicOr, old | a)
VGPU_ATOMIC(atomicAnd, (old & a))
VGPU_ATOMIC(atomicXor, old ^ a)
VGPU_ATOMIC(atomicMax, old > a ? old : a)
VGPU_ATOMIC(atomicMin, old < a ? old : a)
VGPU_ATOMIC(atomicCAS, old == a ? b : old)

inline void __syncthreads() { vgpu::meet_block(false); }
inline int __syncthreads_count(int vote) { return vgpu::meet_block(vote != 0).in_favour; }
inline int __syncthreads_or(int vote) { return int(__syncthreads_count(vote) != 0); }
inline int __syncthreads_and(int vote) { return int(__syncthreads_count(int(vote == 0)) == 0); }

inline LaneMask __ballot_sync(LaneMask mask, int vote) {
  return vgpu::meet_warp(mask, unsigned(vote), 0).ballot;
}
inline void __syncwarp(LaneMask mask = ~LaneMask{0}) { __ballot_sync(mask, 0); }
inline int __any_sync(LaneMask mask, int vote) { return int(__ballot_sync(mask, vote) != 0); }
inline int __all_sync(LaneMask mask, int vote) { return int(__ballot_sync(mask, !vote) == 0); }

template <typename T>
T __shfl_sync(LaneMask mask, T value, int source, int width = warpSize) {
  const unsigned lane = (vgpu::lane_index() & -width) | (source & (width - 1));
  return vgpu::from_bits<T>(vgpu::meet_warp(mask, vgpu::to_bits(value), lane).value);
}
template <typename T>
T __shfl_up_sync(LaneMask mask, T value, unsigned delta, int width = warpSize) {
  const unsigned own = vgpu::lane_index() % width;
  return __shfl_sync(mask, value, own >= delta ? own - delta : own, width);
}
template <typename T>
T __shfl_down_sync(LaneMask mask, T value, unsigned delta, int width = warpSize) {
  const unsigned own = vgpu::lane_index() % width;
  return __shfl_sync(mask, value, own + delta < unsigned(width) ? own + delta : own, width);
}
template <typename T>
T __shfl_xor_sync(LaneMask mask, T value, int flipped, int width = warpSize) {
  const unsigned own = vgpu::lane_index();
  return __shfl_sync(mask, value, (own ^ flipped) <= (own | (width - 1)) ? own ^ flipped : own);
}

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
inline int __clz(int bits) { return std::countl_zero(unsigned(bits)); }
inline int __clzll(long long bits) { return std::countl_zero(uint64_t(bits)); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << shift % 32 >> 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= ((uint64_t{high} << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  }
  return result;
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }

// clang-format off
template <typename A, typename B> constexpr auto min(A a, B b) { return b < a ? b : a; }
template <typename A, typename B> constexpr auto max(A a, B b) { return b > a ? b : a; }
// clang-format on
using std::isinf;
using std::isnan;

// These hide the C library's, which may return either zero and pass a signalling NaN on.
namespace tutti {
template <typename T>
T fmax(T a, T b) {
  return isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}
template <typename T>
T fmin(T a, T b) {
  return isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}
inline float fmaxf(float a, float b) { return fmax(a, b); }
inline float fminf(float a, float b) { return fmin(a, b); }
}  // namespace tutti
