// The virtual GPUs' body of src/cuda/device/memory_order.cuh, in the terms of device/hardware.h.
#pragma once

#include "protocol/gpu_memory.h"

namespace tutti::cuda {

template <typename T>
T load_relaxed(const T& place) {
  return vgpu::load(&place, vgpu::Order::Relaxed);
}

template <typename T, typename Value>
void store_relaxed(T& place, Value value) {
  vgpu::store(&place, T(value), vgpu::Order::Relaxed);
}

inline uint32_t load_acquire(const uint32_t& place, bool system_scope = true) {
  return vgpu::load(&place, system_scope ? vgpu::Order::Acquire : vgpu::Order::AcquireInGpu);
}

inline Line load_line(const Line* place) { return load_relaxed(*place); }
inline void store_line(Line* place, Line line) { store_relaxed(*place, line); }

inline void load_word_if(bool wanted, const std::byte* place, uint32_t& word) {
  if (wanted) word = __ldcg(reinterpret_cast<const uint32_t*>(place));
}

inline void load_line_if(bool wanted, const Line* place, Line& line) {
  if (wanted) line = load_line(place);
}

inline void store_line_if(bool wanted, Line* place, Line line) {
  if (wanted) store_line(place, line);
}

inline void add_if(bool wanted, unsigned long long& counter, uint64_t amount) {
  if (wanted) atomicAdd(&counter, amount);
}

inline uint64_t load_acquire(const uint64_t& place) {
  return vgpu::load(&place, vgpu::Order::Acquire);
}

inline constexpr uint4 kAnyVector{0xdeadbeef, 0xdeadbeef, 0xdeadbeef, 0xdeadbeef};

template <bool kIsSlot>
uint4 load_vector_if(bool wanted, const std::byte* place, uint4 vector = kAnyVector) {
  if (!wanted && kIsSlot) vgpu::pass_load();
  if (!wanted) return vector;
  return vgpu::load(reinterpret_cast<const uint4*>(place),
                    kIsSlot ? vgpu::Order::Relaxed : vgpu::Order::Weak);
}

template <bool kIsSlot>
void store_vector_if(bool wanted, std::byte* place, uint4 vector) {
  if (!wanted && kIsSlot) vgpu::pass_store();
  if (!wanted) return;
  vgpu::store(reinterpret_cast<uint4*>(place), vector,
              kIsSlot ? vgpu::Order::Relaxed : vgpu::Order::Weak);
}

inline void assume_shared(const void*) {}

inline bool any_in_warp(bool condition) { return __any_sync(~LaneMask{0}, int(condition)) != 0; }

inline void fence(bool system_scope) {
  vgpu::fence(system_scope ? vgpu::Scope::System : vgpu::Scope::Gpu);
}
inline void full_fence(bool system_scope) {
  vgpu::fence(system_scope ? vgpu::Scope::System : vgpu::Scope::Gpu, true);
}

inline void follow_previous_kernel() { vgpu::follow_previous_kernel(); }
inline void let_next_kernel_start() { vgpu::let_next_kernel_start(); }
inline uint64_t nanoseconds() { return vgpu::read_timer(); }

inline bool has_reached(uint32_t count, uint32_t goal) { return int32_t(count - goal) >= 0; }

}  // namespace tutti::cuda
