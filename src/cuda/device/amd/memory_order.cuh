// cuda/device/memory_order.cuh for AMD. Clang picks each architecture's cache and scope bits, and
// tests/amd/test_code.py checks them.
#pragma once

#include "protocol/gpu_memory.h"

namespace tutti::cuda {

template <typename T>
__device__ T load_relaxed(const T& place) {
  T value;
  __scoped_atomic_load(&place, &value, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM);
  return value;
}

template <typename T, typename Value>
__device__ void store_relaxed(T& place, Value value) {
  auto converted = T(value);
  __scoped_atomic_store(&place, &converted, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM);
}

__device__ inline uint32_t load_acquire(const uint32_t& place, bool system_scope = true) {
  return system_scope ? __scoped_atomic_load_n(&place, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_SYSTEM)
                      : __scoped_atomic_load_n(&place, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE);
}

__device__ inline uint64_t load_acquire(const uint64_t& place) {
  return __scoped_atomic_load_n(&place, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_SYSTEM);
}

// No atomic has 16 bytes. A volatile access gets the same bits as a relaxed one at system scope,
// and stays one instruction.
using FourWords = uint32_t __attribute__((ext_vector_type(4)));
using GlobalWords = __attribute__((address_space(1))) FourWords;

template <typename T>
__device__ __forceinline__ T load_past_caches(const void* place) {
  const FourWords words = *reinterpret_cast<const volatile GlobalWords*>(uintptr_t(place));
  return __builtin_bit_cast(T, words);
}

template <typename T>
__device__ __forceinline__ void store_past_caches(void* place, T value) {
  *reinterpret_cast<volatile GlobalWords*>(uintptr_t(place)) = __builtin_bit_cast(FourWords, value);
}

__device__ inline Line load_line(const Line* place) { return load_past_caches<Line>(place); }
__device__ inline void store_line(Line* place, Line line) { store_past_caches(place, line); }

__device__ inline void load_word_if(bool wanted, const std::byte* place, uint32_t& word) {
  if (wanted) word = __ldcg(reinterpret_cast<const uint32_t*>(place));
}

__device__ inline void load_line_if(bool wanted, const Line* place, Line& line) {
  if (wanted) line = load_line(place);
}

__device__ inline void store_line_if(bool wanted, Line* place, Line line) {
  if (wanted) store_line(place, line);
}

__device__ inline void add_if(bool wanted, unsigned long long& counter, uint64_t amount) {
  if (wanted) atomicAdd(&counter, amount);
}

template <bool kIsSlot>
__device__ __forceinline__ uint4 load_vector_if(bool wanted, const std::byte* place,
                                                uint4 vector = {}) {
  if (!wanted) return vector;
  if constexpr (kIsSlot) return load_past_caches<uint4>(place);
  return __builtin_bit_cast(
      uint4, __builtin_nontemporal_load(reinterpret_cast<const GlobalWords*>(uintptr_t(place))));
}

template <bool kIsSlot>
__device__ __forceinline__ void store_vector_if(bool wanted, std::byte* place, uint4 vector) {
  if (!wanted) return;
  if constexpr (kIsSlot) return store_past_caches(place, vector);
  __builtin_nontemporal_store(__builtin_bit_cast(FourWords, vector),
                              reinterpret_cast<GlobalWords*>(uintptr_t(place)));
}

__device__ __forceinline__ void assume_shared(const void* place) {
  __builtin_assume(__builtin_amdgcn_is_shared(place));
}

__device__ inline bool any_in_warp(bool condition) {
  return __builtin_amdgcn_ballot_w64(condition) != 0;
}

__device__ inline void fence(bool system_scope) {
  if (system_scope) {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "");
  } else {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent");
  }
}

__device__ inline void full_fence(bool system_scope) {
  if (system_scope) {
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  } else {
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
  }
}

// A launch never overlaps the one before it.
__device__ inline void follow_previous_kernel() {}
__device__ inline void let_next_kernel_start() {}

__device__ inline uint64_t nanoseconds() { return read_clock_nanoseconds(); }

}  // namespace tutti::cuda
