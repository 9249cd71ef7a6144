// cuda/device/memory_order.cuh in PTX.
#pragma once

#include "protocol/gpu_memory.h"

namespace tutti::cuda {

// Volatile accesses are relaxed ones at system scope in PTX's memory model.
template <typename T>
__device__ T load_relaxed(const T& place) {
  return *const_cast<const volatile T*>(&place);
}

template <typename T, typename Value>
__device__ void store_relaxed(T& place, Value value) {
  *const_cast<volatile T*>(&place) = T(value);
}

__device__ inline uint32_t load_acquire(const uint32_t& place, bool system_scope = true) {
  uint32_t value = 0;
  if (system_scope) {
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(&place) : "memory");
  } else {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(&place) : "memory");
  }
  return value;
}

__device__ inline uint64_t load_acquire(const uint64_t& place) {
  uint64_t value = 0;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(&place) : "memory");
  return value;
}

__device__ inline Line load_line(const Line* place) {
  Line line;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(line.low), "=r"(line.low_flag), "=r"(line.high), "=r"(line.high_flag)
               : "l"(place)
               : "memory");
  return line;
}

__device__ inline void store_line(Line* place, Line line) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(place), "r"(line.low),
               "r"(line.low_flag), "r"(line.high), "r"(line.high_flag)
               : "memory");
}

// These take no branch, so several in a row are in flight together.
__device__ inline void load_word_if(bool wanted, const std::byte* place, uint32_t& word) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.cg.u32 %0, [%1]; }"
               : "+r"(word)
               : "l"(place), "r"(uint32_t(wanted))
               : "memory");
}

__device__ inline void load_line_if(bool wanted, const Line* place, Line& line) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(line.low), "+r"(line.low_flag), "+r"(line.high), "+r"(line.high_flag)
      : "l"(place), "r"(uint32_t(wanted))
      : "memory");
}

__device__ inline void store_line_if(bool wanted, Line* place, Line line) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4}; "
      "}" ::"l"(place),
      "r"(line.low), "r"(line.low_flag), "r"(line.high), "r"(line.high_flag), "r"(uint32_t(wanted))
      : "memory");
}

__device__ inline void add_if(bool wanted, unsigned long long& counter, uint64_t amount) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p red.global.add.u64 [%0], %2; }" ::"l"(&counter),
      "r"(uint32_t(wanted)), "l"(amount)
      : "memory");
}

// Sixteen bytes of a slot, or of a user's buffer, which is touched once and should not push the
// slots out of the cache. None takes a branch, and a load that is not wanted gives `vector`, or
// any value if that is left out. An unset one would count as in use from the kernel's start.
template <bool kIsSlot>
__device__ __forceinline__ uint4 load_vector_if(bool wanted, const std::byte* place,
                                                uint4 vector = {}) {
  if constexpr (kIsSlot) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0;"
        "  @p ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(vector.x), "+r"(vector.y), "+r"(vector.z), "+r"(vector.w)
        : "l"(place), "r"(uint32_t(wanted))
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(vector.x), "+r"(vector.y), "+r"(vector.z), "+r"(vector.w)
        : "l"(place), "r"(uint32_t(wanted))
        : "memory");
  }
  return vector;
}

template <bool kIsSlot>
__device__ __forceinline__ void store_vector_if(bool wanted, std::byte* place, uint4 vector) {
  if constexpr (kIsSlot) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0;"
        "  @p st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(place),
        "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w), "r"(uint32_t(wanted))
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.cs.v4.u32 [%0], {%1, %2, %3, %4}; }" ::
            "l"(place),
        "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w), "r"(uint32_t(wanted))
        : "memory");
  }
}

// Lets a function that is not inlined use the quicker instructions for shared memory.
__device__ __forceinline__ void assume_shared(const void* place) {
  __builtin_assume(__isShared(place) != 0);
}

__device__ inline bool any_in_warp(bool condition) { return __any_sync(~0U, int(condition)) != 0; }

// After a barrier, this orders the whole block's accesses, not only this thread's.
__device__ inline void fence(bool system_scope) {
  if (system_scope) {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
  } else {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
  }
}

// Also orders a store before a later load: of two ranks that each store, fence and load, at least
// one sees the other's store.
__device__ inline void full_fence(bool system_scope) {
  if (system_scope) {
    asm volatile("fence.sc.sys;" ::: "memory");
  } else {
    asm volatile("fence.sc.gpu;" ::: "memory");
  }
}

// From sm_90 on, a launch may overlap the end of the kernel before it in the stream. Nothing in
// memory may be touched before this returns.
__device__ inline void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Only once all peers' blocks run: the next kernel's blocks could otherwise crowd them out.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace tutti::cuda
