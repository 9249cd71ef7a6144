// The widest vector of the instruction set that the including file is built for.
//
// Everything here and in formats.h and loops.h has internal linkage and calls no library template.
// Otherwise the linker could hand an AVX-512 copy of a function to a caller without AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace tutti::reduce {
namespace {

#if defined(__AVX512BW__)
inline constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr size_t kVectorBytes = 32;
#else
inline constexpr size_t kVectorBytes = 16;
#endif

template <typename Element>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Element Type __attribute__((vector_size(kVectorBytes)));
};
template <typename Element>
using Vector = typename VectorOf<Element>::Type;

using Words = Vector<uint32_t>;
using SignedWords = Vector<int32_t>;
using Shorts = Vector<uint16_t>;
using SignedShorts = Vector<int16_t>;
using Floats = Vector<float>;

template <typename To, typename From>
[[gnu::always_inline]] inline To as(From from) {
  return __builtin_bit_cast(To, from);
}

[[gnu::always_inline]] inline Words load(const std::byte* from) {
  Words value;
  __builtin_memcpy(&value, from, kVectorBytes);
  return value;
}

[[gnu::always_inline]] inline void store(std::byte* to, Words value) {
  __builtin_memcpy(to, &value, kVectorBytes);
}

// `to` is aligned to a vector.
[[gnu::always_inline]] inline void store_past_cache(std::byte* to, Words value) {
#if defined(__AVX512BW__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), as<__m512i>(value));
#elif defined(__AVX2__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), as<__m256i>(value));
#elif defined(__SSE2__)
  _mm_stream_si128(reinterpret_cast<__m128i*>(to), as<__m128i>(value));
#else
  store(to, value);
#endif
}

// A release store does not order the stores that went past the cache.
inline void finish_stores_past_cache() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

// load_first and store_first take 1 to kVectorBytes bytes, and touch no others.
#if defined(__AVX512BW__)
inline __mmask64 first_bytes(size_t bytes) { return ~uint64_t{0} >> (kVectorBytes - bytes); }

inline Words load_first(const std::byte* from, size_t bytes) {
  return as<Words>(_mm512_maskz_loadu_epi8(first_bytes(bytes), from));
}

inline void store_first(std::byte* to, Words value, size_t bytes) {
  _mm512_mask_storeu_epi8(to, first_bytes(bytes), as<__m512i>(value));
}
#else
inline Words load_first(const std::byte* from, size_t bytes) {
  if (bytes == kVectorBytes) return load(from);
#if defined(__AVX2__)
  if (bytes % 4 == 0) {  // Spares a tiny call the stall of reloading what memcpy has just stored.
    const auto wanted = SignedWords{0, 4, 8, 12, 16, 20, 24, 28} < int32_t(bytes);
    return as<Words>(
        _mm256_maskload_epi32(reinterpret_cast<const int*>(from), as<__m256i>(wanted)));
  }
#endif
  Words value{};
  __builtin_memcpy(&value, from, bytes);
  return value;
}

inline void store_first(std::byte* to, Words value, size_t bytes) {
  if (bytes == kVectorBytes) return store(to, value);
  // One or two scalars are the commonest tiny call, and too short to be worth calling memcpy.
  const uint64_t first = as<Vector<uint64_t> >(value)[0];
  if (bytes == 4) {
    __builtin_memcpy(to, &first, 4);
  } else if (bytes == 8) {
    __builtin_memcpy(to, &first, 8);
  } else {
    __builtin_memcpy(to, &value, bytes);
  }
}
#endif

// Whether any lane of four vectors of floats or doubles is a NaN.
template <typename Lanes>
[[gnu::always_inline]] inline bool has_nan(const Lanes* four) {
#if defined(__AVX512BW__)
  const auto unordered = [](Lanes a, Lanes b) -> unsigned {
    if constexpr (sizeof a[0] == 4) return _mm512_cmpunord_ps_mask(as<__m512>(a), as<__m512>(b));
    return _mm512_cmpunord_pd_mask(as<__m512d>(a), as<__m512d>(b));
  };
  return (unordered(four[0], four[1]) | unordered(four[2], four[3])) != 0;
#elif defined(__AVX2__)
  const auto unordered = [](Lanes a, Lanes b) {
    if constexpr (sizeof a[0] == 4) {
      return _mm256_cmp_ps(as<__m256>(a), as<__m256>(b), _CMP_UNORD_Q);
    }
    return as<__m256>(_mm256_cmp_pd(as<__m256d>(a), as<__m256d>(b), _CMP_UNORD_Q));
  };
  return _mm256_movemask_ps(
             _mm256_or_ps(unordered(four[0], four[1]), unordered(four[2], four[3]))) != 0;
#else
  const auto nan = [](Lanes a) {
    return as<Vector<uint64_t> >(a != a);  // NOLINT(misc-redundant-expression)
  };
  const auto any = nan(four[0]) | nan(four[1]) | nan(four[2]) | nan(four[3]);
  return (any[0] | any[1]) != 0;
#endif
}

// Each word's low half from `low`, and its high half from `high`.
[[gnu::always_inline]] inline Words join_halves(Words low, Words high) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  return as<Words>(_mm256_blend_epi16(as<__m256i>(low), as<__m256i>(high), 0xaa));
#else
  return (low & 0xffffU) | (high & 0xffff0000U);
#endif
}

}  // namespace
}  // namespace tutti::reduce
