// How each element type is widened for arithmetic and narrowed again. One vector of elements
// widens to kParts vectors of Lanes, in any order that narrow() undoes. Of all NaNs, narrow() takes
// only the one that with_one_nan() gives.
#pragma once

#include <type_traits>

#include "reduce/vector.h"

namespace tutti::reduce {
namespace {

template <typename Integer>
struct IntegerFormat {
  using Lanes = Vector<Integer>;
  using Wrapping = Vector<std::make_unsigned_t<Integer>>;
  static constexpr bool kIsFloat = false;
  static constexpr size_t kWidth = sizeof(Integer);
  static constexpr int kParts = 1;

  [[gnu::always_inline]] static void widen(Words raw, Lanes* wide) { *wide = as<Lanes>(raw); }
  [[gnu::always_inline]] static Words narrow(const Lanes* wide) { return as<Words>(*wide); }

  // Up to 32 bits, a double quotient truncates to the exact one, and is quicker to get.
  [[gnu::noinline]] static Lanes divide(Lanes sum, float divisor) {
    using Exact = std::conditional_t<kWidth == 8, Integer, double>;
    for (size_t i = 0; i < kVectorBytes / kWidth; ++i) {
      sum[i] = Integer(Exact(sum[i]) / Exact(divisor));
    }
    return sum;
  }
};

// The NaN has its lowest kClearBits clear, so that rounding leaves it alone.
template <typename Real, size_t kElementBytes, int kClearBits = 0>
struct FloatFormat {
  using Lanes = Vector<Real>;
  using Wrapping = Lanes;
  using Bit = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  using Bits = Vector<Bit>;
  static constexpr bool kIsFloat = true;
  static constexpr size_t kWidth = kElementBytes;
  static constexpr int kParts = sizeof(Real) / kElementBytes;

  [[gnu::always_inline]] static Lanes multiply(Lanes value, float by) { return value * Real(by); }
  [[gnu::always_inline]] static Lanes divide(Lanes sum, float by) { return sum / Real(by); }
  [[gnu::always_inline]] static auto is_nan(Lanes value) {
    return value != value;  // NOLINT(misc-redundant-expression)
  }
  [[gnu::always_inline]] static Lanes with_one_nan(Lanes value) {
    return is_nan(value) ? as<Lanes>(~Bits{} << (kClearBits + 1) >> 1) : value;
  }
};

template <typename Real>
struct NativeFloat : FloatFormat<Real, sizeof(Real)> {
  [[gnu::always_inline]] static void widen(Words raw, Vector<Real>* wide) {
    *wide = as<Vector<Real>>(raw);
  }
  [[gnu::always_inline]] static Words narrow(const Vector<Real>* wide) { return as<Words>(*wide); }
};

// Even and odd elements are widened apart, which needs no shuffle.
struct Bfloat16 : FloatFormat<float, 2, 16> {
  [[gnu::always_inline]] static void widen(Words raw, Floats* wide) {
    wide[0] = as<Floats>(raw << 16);
    wide[1] = as<Floats>(raw & 0xffff0000U);
  }

  [[gnu::always_inline]] static Words narrow(const Floats* wide) {
    const auto even = as<Words>(wide[0]);
    const auto odd = as<Words>(wide[1]);
    const auto kept = as<Shorts>(join_halves(even >> 16, odd));
    const auto dropped = as<Shorts>(join_halves(even, odd << 16));
    const auto rounds_up = as<SignedShorts>((dropped | (kept & 1)) ^ 0x8000) > 0;
    return as<Words>(kept - as<Shorts>(rounds_up));
  }
};

// Converting each half of a vector straight from memory, as widen_at() does, saves a shuffle that
// would compete with the conversions for their unit.
struct Float16 : FloatFormat<float, 2> {
#if defined(__AVX512BW__)
  static constexpr __mmask16 kAll = 0xffff;  // GCC 12 warns falsely about the unmasked forms.

  [[gnu::always_inline]] static void widen(Words raw, Floats* wide) {
    const auto both = as<__m512i>(raw);
    wide[0] = _mm512_maskz_cvtph_ps(kAll, _mm512_maskz_extracti64x4_epi64(0xf, both, 0));
    wide[1] = _mm512_maskz_cvtph_ps(kAll, _mm512_maskz_extracti64x4_epi64(0xf, both, 1));
  }
  [[gnu::always_inline]] static void widen_at(const std::byte* from, Floats* wide) {
    const auto* const halves = reinterpret_cast<const __m256i_u*>(from);
    wide[0] = _mm512_maskz_cvtph_ps(kAll, _mm256_loadu_si256(halves));
    wide[1] = _mm512_maskz_cvtph_ps(kAll, _mm256_loadu_si256(halves + 1));
  }
  [[gnu::always_inline]] static __m256i to_halves(Floats value) {
    return _mm512_maskz_cvtps_ph(kAll, as<__m512>(value), _MM_FROUND_TO_NEAREST_INT);
  }
  [[gnu::always_inline]] static Words narrow(const Floats* wide) {
    const __m512i low = _mm512_castsi256_si512(to_halves(wide[0]));
    return as<Words>(_mm512_maskz_inserti64x4(0xff, low, to_halves(wide[1]), 1));
  }
#elif defined(__AVX2__)
  [[gnu::always_inline]] static void widen(Words raw, Floats* wide) {
    wide[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(as<__m256i>(raw)));
    wide[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(as<__m256i>(raw), 1));
  }
  [[gnu::always_inline]] static void widen_at(const std::byte* from, Floats* wide) {
    wide[0] = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from)));
    wide[1] = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from) + 1));
  }
  [[gnu::always_inline]] static Words narrow(const Floats* wide) {
    return as<Words>(_mm256_set_m128i(_mm256_cvtps_ph(wide[1], _MM_FROUND_TO_NEAREST_INT),
                                      _mm256_cvtps_ph(wide[0], _MM_FROUND_TO_NEAREST_INT)));
  }
#else
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static Floats from_half(Words half) {
    const auto magnitude = as<SignedWords>(half & 0x7fffU);
    const Words normal = (as<Words>(magnitude) << 13) + kRebias;
    const auto subnormal = as<Words>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
    const Words finite = magnitude < 0x400 ? subnormal : normal;
    return as<Floats>((magnitude >= 0x7c00 ? normal + kRebias : finite) | (half & 0x8000U) << 16);
  }
  static Words to_half(Floats value) {
    const Words bits = as<Words>(value) & 0x7fffffffU;
    const auto magnitude = as<Floats>(bits);
    const Words normal = (bits - kRebias + 0xfffU + (bits >> 13 & 1U)) >> 13;
    // The last place of 0.5 is a subnormal half's, so this addition does the rounding.
    const Words subnormal = as<Words>(magnitude + 0.5F) - as<uint32_t>(0.5F);
    const Words finite = magnitude < 0x1p-14F ? subnormal : normal;
    const Words half = magnitude >= 0x1p16F ? Words{} + 0x7c00U : finite;
    return is_nan(value) ? Words{} + 0x7fffU : half | (as<Words>(value) >> 16 & 0x8000U);
  }
  [[gnu::always_inline]] static void widen(Words raw, Floats* wide) {
    wide[0] = from_half(raw);
    wide[1] = from_half(raw >> 16);
  }
  [[gnu::always_inline]] static Words narrow(const Floats* wide) {
    return to_half(wide[0]) | to_half(wide[1]) << 16;
  }
#endif
};

// Both 8-bit formats go through float16, which holds them exactly: e5m2 is its high byte, and e4m3
// is that shifted by a bit and scaled by 256.
template <int kMantissaBits>
struct Float8 : FloatFormat<float, 1> {
  static constexpr bool kE4m3 = kMantissaBits == 3;
  static constexpr float kLargest = kE4m3 ? 448.0F : 57344.0F;
  static constexpr float kSmallestNormal = kE4m3 ? 0x1p-6F : 0x1p-14F;
  static constexpr float kScale = kE4m3 ? 256.0F : 1.0F;

  [[gnu::always_inline]] static void widen_high_bytes(Shorts high, Floats* wide) {
    if constexpr (kE4m3) {
      const auto nan = as<Shorts>((high & 0x7f00) == 0x7f00);
      high = (as<Shorts>(as<SignedShorts>(high) >> 1) & 0xbfff) | nan;
    }
    Float16::widen(as<Words>(high), wide);
    wide[0] *= kScale;
    wide[1] *= kScale;
  }

  // Adding a power of two whose last place is the format's rounds once, to nearest even.
  [[gnu::always_inline]] static Floats round(Floats value) {
    const Words sign = as<Words>(value) & 0x80000000U;
    auto magnitude = as<Floats>(as<Words>(value) ^ sign);
    magnitude = magnitude > kLargest ? Floats{} + kLargest : magnitude;
    auto power = as<Floats>(as<Words>(magnitude) & 0x7f800000U);
    power = power < kSmallestNormal ? Floats{} + kSmallestNormal : power;
    power *= float(1 << (23 - kMantissaBits));
    return as<Floats>(as<Words>((magnitude + power - power) / kScale) | sign);
  }

  [[gnu::always_inline]] static Shorts narrow_to_high_bytes(const Floats* wide) {
    const Floats rounded[2] = {round(wide[0]), round(wide[1])};
    const auto half = as<Shorts>(Float16::narrow(rounded));
    return kE4m3 ? (half & 0x8000) | (half << 1 & 0x7f00) : half & 0xff00;
  }

  [[gnu::always_inline]] static void widen(Words raw, Floats* wide) {
    widen_high_bytes(as<Shorts>(raw) << 8, wide);
    widen_high_bytes(as<Shorts>(raw) & 0xff00, wide + 2);
  }
  [[gnu::always_inline]] static Words narrow(const Floats* wide) {
    return as<Words>(narrow_to_high_bytes(wide) >> 8 | narrow_to_high_bytes(wide + 2));
  }
};

}  // namespace
}  // namespace tutti::reduce
