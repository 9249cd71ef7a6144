// What a virtual GPU does for the thread of a kernel that it is running. builtins.h and the twins
// of the product's two headers with PTX are written in these terms.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace vgpu {

// compile-kernels defines one of these beside each kernel, as NAME_traits.
struct KernelTraits {
  size_t argument_bytes = 0;
  int most_threads = 1024;  // This and the next are its __launch_bounds__.
  int blocks_per_multiprocessor = 0;
};

struct Index {
  unsigned x, y, z;
};
[[gnu::const]] Index thread_index();
[[gnu::const]] Index block_index();
[[gnu::const]] Index block_size();
[[gnu::const]] Index grid_size();
[[gnu::const]] unsigned lane_index();

// A weak store may stay unseen until a fence or the kernel's end. A relaxed one arrives by itself,
// in any order. Virtual GPUs never reorder loads, so only the model checker tells an acquiring load
// from a relaxed one, and a full fence from another.
enum class Order { Weak, Relaxed, AcquireInGpu, Acquire };
enum class Scope { Warp, Block, Gpu, System };

using Bits = __uint128_t;
Bits load_bits(const void* place, size_t bytes, Order order);
void store_bits(void* place, Bits value, size_t bytes, Order order);
void fence(Scope scope, bool is_full = false);
// For a lane that takes no part in its warp's relaxed load or store of 16 bytes. It stays in step.
void pass_load();
void pass_store();

// Replaces a word by change(word, a, b) in one step, and returns the old word.
using Change = uint64_t (*)(uint64_t word, uint64_t a, uint64_t b);
uint64_t update_bits(void* place, size_t bytes, Scope scope, Change change, uint64_t a, uint64_t b);

// PTX's barrier number `barrier`, for so many threads, or with 0 for all that have not ended.
struct Votes {
  int in_favour, cast;
};
Votes meet_block(bool vote, int barrier = 0, int threads = 0);

// Waits for the lanes in `mask`, each of which offers a value.
using Lanes = uint64_t;
struct Exchange {
  uint64_t value;  // That of lane `source`.
  Lanes ballot;    // The lanes whose value is not 0.
};
Exchange meet_warp(Lanes mask, uint64_t value, unsigned source);

void follow_previous_kernel();
void let_next_kernel_start();
uint64_t read_timer();  // In nanoseconds.
void nap();
[[noreturn]] void trap();

}  // namespace vgpu
#pragma GCC visibility pop

namespace vgpu {

template <typename T>
[[gnu::always_inline]] inline Bits to_bits(T value) {
  static_assert(sizeof(T) <= sizeof(Bits));
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <typename T>
[[gnu::always_inline]] inline T from_bits(Bits bits) {
  T value;
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
[[gnu::always_inline]] inline T load(const T* place, Order order) {
  return from_bits<T>(load_bits(place, sizeof(T), order));
}

template <typename T>
[[gnu::always_inline]] inline void store(T* place, T value, Order order) {
  store_bits(place, to_bits(value), sizeof(T), order);
}

}  // namespace vgpu
