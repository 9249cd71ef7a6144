// Each element type's bits, the type in which it accumulates, and the conversions between them.
#pragma once

#include "base/types.h"
#include "cuda/device/conversions.cuh"

namespace tutti::cuda {

template <typename Element, typename Accumulator = Element>
struct IntegerFormat {
  using Bits = Element;
  using Wide = Accumulator;
  static constexpr bool kIsFloat = false;
  __device__ static Wide widen(Bits bits) { return bits; }
  __device__ static Bits narrow(Wide value) { return Bits(value); }
};

template <typename Element, typename Accumulator = float>
struct FloatFormat {
  using Bits = Element;
  using Wide = Accumulator;
  static constexpr bool kIsFloat = true;
  static constexpr Bits kNan = Bits(Bits(~Bits{0}) >> 1);
};

struct Float64Format : FloatFormat<uint64_t, double> {
  __device__ static double widen(Bits bits) { return __longlong_as_double(int64_t(bits)); }
  __device__ static Bits narrow(double value) {
    return isnan(value) ? kNan : Bits(__double_as_longlong(value));
  }
};

struct Float32Format : FloatFormat<uint32_t> {
  __device__ static float widen(Bits bits) { return __uint_as_float(bits); }
  __device__ static Bits narrow(float value) {
    return isnan(value) ? kNan : __float_as_uint(value);
  }
};

struct Float16Format : FloatFormat<uint16_t> {
  __device__ static float widen(Bits bits) { return float_from_half(bits); }
  __device__ static Bits narrow(float value) { return half_from_float(value); }
};

// Drops the low bits of a float's encoding, rounding to nearest even.
template <int kDropped>
__device__ uint32_t round_off(uint32_t bits) {
  return (bits + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
}

struct Bfloat16Format : FloatFormat<uint16_t> {
  __device__ static float widen(Bits bits) { return __uint_as_float(uint32_t{bits} << 16); }
  __device__ static Bits narrow(float value) {
#if __CUDA_ARCH__ >= 800
    return bfloat16_from_float(value);
#else
    return isnan(value) ? kNan : Bits(round_off<16>(__float_as_uint(value)));
#endif
  }
};

template <int kMantissaBits, int kBias, int kLargest>
struct Float8Format : FloatFormat<uint8_t> {
#if __CUDA_ARCH__ >= 890
  __device__ static void widen_pair(uint16_t pair, float* values) {
    const uint32_t halves = halves_from_float8s<kMantissaBits>(pair);
    values[0] = float_from_half(uint16_t(halves));
    values[1] = float_from_half(uint16_t(halves >> 16));
  }
  __device__ static uint16_t narrow_pair(const float* values) {
    return float8s_from_floats<kMantissaBits>(values[0], values[1]);
  }
#endif

  // In integer arithmetic, for GPUs without those instructions. The bits are the same.
  __device__ static Bits narrow(float value) {
    constexpr float kSmallestNormal = 1.0F / (1 << (kBias - 1));
    // Adding this leaves a subnormal's rounded mantissa in the low bits.
    constexpr float kAligner = kSmallestNormal * (1 << (23 - kMantissaBits));
    const float size = fminf(fabsf(value), float(kLargest));
    const uint32_t magnitude =
        size < kSmallestNormal
            ? __float_as_uint(size + kAligner) & 0xff
            : round_off<23 - kMantissaBits>(__float_as_uint(size) - ((127U - kBias) << 23));
    return isnan(value) ? kNan : Bits(magnitude | (__float_as_uint(value) >> 24 & 0x80));
  }
};

// gfx942 has the FNUZ variants. Their bias is larger by one, they have no infinity, and the pattern
// of -0 is their only NaN.
#ifdef __gfx942__
inline constexpr uint8_t kFloat8NanByte = 0x80;

template <int kMantissaBits, int kBias, int kLargest>
struct FnuzFormat : FloatFormat<uint8_t> {
  __device__ static float widen(Bits bits) {
    // As a float's low bits, the magnitude is too small by a fixed power of two, subnormals too.
    const float small =
        __uint_as_float((bits & 0x80U) << 24 | (bits & 0x7fU) << (23 - kMantissaBits));
    if (bits == kFloat8NanByte) return __uint_as_float(Float32Format::kNan);
    return small * __uint_as_float((2 * 127U - kBias) << 23);
  }
  __device__ static Bits narrow(float value) {
    const Bits bits = Float8Format<kMantissaBits, kBias, kLargest>::narrow(value);
    return isnan(value) ? kFloat8NanByte : bits == kFloat8NanByte ? 0 : bits;
  }
};

using Float8e4m3Format = FnuzFormat<3, 8, 240>;
using Float8e5m2Format = FnuzFormat<2, 16, 57344>;
#else
inline constexpr uint8_t kFloat8NanByte = kNanByte;

struct Float8e4m3Format : Float8Format<3, 7, 448> {
  __device__ static float widen(Bits bits) {
    const auto as_half = uint16_t((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    return Float16Format::widen((bits & 0x7f) == kNan ? Float16Format::kNan : as_half) * 256.0F;
  }
};

struct Float8e5m2Format : Float8Format<2, 15, 57344> {
  __device__ static float widen(Bits bits) { return Float16Format::widen(uint16_t(bits << 8)); }
};
#endif

// Calls `body` with a value of the type's format.
template <typename Body>
__device__ __forceinline__ auto with_format(DataType type, Body&& body) {
  if (type == DataType::Float32) return body(Float32Format{});
  switch (type) {
    case DataType::Int8:
      return body(IntegerFormat<int8_t, int32_t>{});
    case DataType::Uint8:
      return body(IntegerFormat<uint8_t, int32_t>{});
    case DataType::Int32:
      return body(IntegerFormat<int32_t>{});
    case DataType::Uint32:
      return body(IntegerFormat<uint32_t>{});
    case DataType::Int64:
      return body(IntegerFormat<int64_t>{});
    case DataType::Uint64:
      return body(IntegerFormat<uint64_t>{});
    case DataType::Float16:
      return body(Float16Format{});
    case DataType::Float64:
      return body(Float64Format{});
    case DataType::Float8e4m3:
      return body(Float8e4m3Format{});
    case DataType::Float8e5m2:
      return body(Float8e5m2Format{});
    default:
      return body(Bfloat16Format{});
  }
}

}  // namespace tutti::cuda
