#include "reduce/reducer.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace tutti::reduce {
namespace {

// The standard mode rounds to nearest, keeps subnormals and traps nothing.
#if defined(__x86_64__)
using FloatMode = unsigned;
constexpr FloatMode kStandardMode = 0x1f80;
FloatMode float_mode() noexcept { return _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK}; }
void set_float_mode(FloatMode mode) noexcept {
  _mm_setcsr(mode | (_mm_getcsr() & _MM_EXCEPT_MASK));
}
#elif defined(__aarch64__)
using FloatMode = uint64_t;
constexpr FloatMode kStandardMode = 0;
FloatMode float_mode() noexcept {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(FloatMode mode) noexcept { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
using FloatMode = int;
constexpr FloatMode kStandardMode = FE_TONEAREST;
FloatMode float_mode() noexcept { return std::fegetround(); }
void set_float_mode(FloatMode mode) noexcept { std::fesetround(mode); }
#endif

void run_in_standard_mode(Loop loop, const Job& job) noexcept {
  const FloatMode callers = float_mode();
  if (callers == kStandardMode) return loop(job);
  set_float_mode(kStandardMode);
  loop(job);
  set_float_mode(callers);
}

CpuIsa best_isa([[maybe_unused]] CpuIsa limit) noexcept {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (limit <= CpuIsa::Avx512 && __builtin_cpu_supports("avx512f") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return CpuIsa::Avx512;
  }
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (limit <= CpuIsa::Avx2 && __builtin_cpu_supports("avx2") && (features & bit_F16C) != 0) {
    return CpuIsa::Avx2;
  }
#endif
  return CpuIsa::Portable;
}

Loop loop_on([[maybe_unused]] CpuIsa isa, DataType type, ReduceOp op) noexcept {
#if defined(__x86_64__)
  if (isa == CpuIsa::Avx512) return avx512_loop(type, op);
  if (isa == CpuIsa::Avx2) return avx2_loop(type, op);
#endif
  return portable_loop(type, op);
}

}  // namespace

Reducer::Reducer(CpuIsa limit) noexcept : isa_(best_isa(limit)) {
  for (size_t type = 0; type < kDataTypeCount; ++type) {
    for (size_t op = 0; op < kReduceOpCount; ++op) {
      loops_[type][op] = loop_on(isa_, DataType(type), ReduceOp(op));
    }
  }
}

void Reducer::combine(DataType type, ReduceOp op, const Job& job) const noexcept {
  if (job.source_count > 1) return run_in_standard_mode(loop_for(type, op), job);
  if (job.target_count > 1) return loop_for(DataType::Uint8, ReduceOp::BitOr)(job);
  copy(job.sources[0], job.targets[0], job.bytes, job.bypass_cache);
}

void Reducer::scale(DataType type, uint64_t factor, const std::byte* source, std::byte* target,
                    size_t bytes) const noexcept {
  // A product with a block of repeated factors needs no loops of its own.
  for (size_t bits = 8 * width_of(type); bits < 64; bits *= 2) {
    factor = (factor & ((uint64_t{1} << bits) - 1)) | factor << bits;
  }
  alignas(64) std::array<uint64_t, 512> factors;
  std::fill_n(factors.begin(), std::min(factors.size(), divide_up(bytes, sizeof factor)), factor);

  for (size_t at = 0; at < bytes; at += sizeof factors) {
    const std::array sources{source + at, reinterpret_cast<const std::byte*>(factors.data())};
    std::byte* const block = target + at;
    run_in_standard_mode(loop_for(type, ReduceOp::Prod),
                         {sources.data(), 2, &block, 1, std::min(sizeof factors, bytes - at)});
  }
}

void Reducer::copy(const std::byte* source, std::byte* target, size_t bytes,
                   bool bypass_cache) const noexcept {
  if (source == target || bytes == 0) return;
  if (bypass_cache) {
    loop_for(DataType::Uint8, ReduceOp::BitOr)({&source, 1, &target, 1, bytes, true});
  } else {
    std::memmove(target, source, bytes);
  }
}

void Reducer::relay(const Relay& job) const noexcept {
#if defined(__x86_64__)
  if (isa_ == CpuIsa::Avx512) return avx512_relay(job);
  if (isa_ == CpuIsa::Avx2) return avx2_relay(job);
#endif
  portable_relay(job);
}

}  // namespace tutti::reduce
