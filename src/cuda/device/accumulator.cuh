// The arithmetic of a reduction, on as many elements as one load brings.
#pragma once

#include <cstring>
#include <limits>
#include <type_traits>

#include "cuda/device/formats.cuh"

namespace tutti::cuda {

// What happens to a result before it is rounded.
enum class Finish : uint8_t { Keep, Divide, Scale };

struct Arithmetic {
  DataType type;
  ReduceOp op;
  int divisor;
  uint64_t factor;  // An element's bits.
};

template <typename Wide>
__device__ Wide wrapping_sum(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    return Wide(std::make_unsigned_t<Wide>(a) + std::make_unsigned_t<Wide>(b));
  } else {
    return a + b;
  }
}

template <typename Wide>
__device__ Wide wrapping_product(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    return Wide(std::make_unsigned_t<Wide>(a) * std::make_unsigned_t<Wide>(b));
  } else {
    return a * b;
  }
}

// What a float is multiplied by before it is added. See average_shift.
__device__ inline float weight_of(ReduceOp op, int halvings) {
  return __uint_as_float(uint32_t(127 - (op == ReduceOp::Avg ? halvings : 0)) << 23);
}

// For a step that takes every rank's input.
__device__ inline float weight_of_inputs(const Arithmetic& arithmetic) {
  return weight_of(arithmetic.op, 32 - __clz(arithmetic.divisor - 1));
}

// Calls `body` with the operator as a function, so that the choice is made outside its loops. The
// body may change `weight` between two sources.
template <typename Wide, typename Body>
__device__ __forceinline__ void with_operator(ReduceOp op, const float& weight, Body&& body) {
  if (op == ReduceOp::Sum || op == ReduceOp::Avg || op == ReduceOp::PreMulSum) {
    body([&](Wide a, Wide b) {
      return wrapping_sum(a, std::is_floating_point_v<Wide> ? b * Wide(weight) : b);
    });
  } else if (op == ReduceOp::Prod) {
    body([](Wide a, Wide b) { return wrapping_product(a, b); });
  } else if constexpr (std::is_floating_point_v<Wide>) {
    body([op](Wide a, Wide b) { return op == ReduceOp::Max ? fmax(a, b) : fmin(a, b); });
  } else if (!is_bitwise(op)) {
    body([op](Wide a, Wide b) { return (a > b) == (op == ReduceOp::Max) ? a : b; });
  } else {
    const Wide both = op == ReduceOp::BitXor ? 0 : ~Wide{0};
    const Wide either = op == ReduceOp::BitAnd ? 0 : ~Wide{0};
    body([=](Wide a, Wide b) { return Wide((a & b & both) | ((a ^ b) & either)); });
  }
}

// Combining this with any value gives exactly that value.
template <typename Wide>
__device__ Wide identity_of(ReduceOp op) {
  using Limits = std::numeric_limits<Wide>;
  if (op == ReduceOp::Prod) return 1;
  if constexpr (std::is_floating_point_v<Wide>) {
    return op == ReduceOp::Max || op == ReduceOp::Min ? Limits::quiet_NaN() : Wide(-0.0);
  } else {
    if (op == ReduceOp::Max) return Limits::min();
    if (op == ReduceOp::Min) return Limits::max();
    return op == ReduceOp::BitAnd ? ~Wide{0} : 0;
  }
}

// Out of line, as dividing integers or doubles takes many instructions.
template <typename Wide>
__device__ __noinline__ Wide quotient(Wide dividend, Wide divisor) {
  return dividend / divisor;
}

template <typename Format, typename Raw>
class Accumulator {
 public:
  using Bits = typename Format::Bits;
  using Wide = typename Format::Wide;

  __device__ void start(Wide identity) {
#pragma unroll
    for (Wide& value : values_) value = identity;
  }

  template <typename Operator>
  __device__ void add(Raw raw, Operator combine) {
    Unit units[kUnits];
    memcpy(units, &raw, sizeof raw);
    Wide terms[kCount];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if constexpr (kConvertsPairs) {
        Format::widen_pair(units[i], terms + 2 * i);
      } else {
        terms[i] = Format::widen(units[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values_[i] = combine(values_[i], terms[i]);
  }

  __device__ Raw finish(Finish how, const Arithmetic& arithmetic) {
    if (how == Finish::Divide) {
#pragma unroll
      for (Wide& value : values_) value = divide(value, arithmetic);
    } else if (how == Finish::Scale) {
      const Wide factor = Format::widen(Bits(arithmetic.factor));
#pragma unroll
      for (Wide& value : values_) value = wrapping_product(value, factor);
    }
    Unit units[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if constexpr (kConvertsPairs) {
        units[i] = Format::narrow_pair(values_ + 2 * i);
      } else {
        units[i] = Format::narrow(values_[i]);
      }
    }
    Raw raw;
    memcpy(&raw, units, sizeof raw);
    return raw;
  }

 private:
  static constexpr int kCount = sizeof(Raw) / sizeof(Bits);
  static constexpr bool kConvertsPairs = kCount > 1 && requires { &Format::narrow_pair; };
  using Unit = std::conditional_t<kConvertsPairs, uint16_t, Bits>;  // Of a conversion.
  static constexpr int kUnits = sizeof(Raw) / sizeof(Unit);

  __device__ static Wide divide(Wide sum, const Arithmetic& arithmetic) {
    const int ranks = arithmetic.divisor;
    if constexpr (std::is_same_v<Wide, float>) {
      return sum / (float(ranks) * weight_of_inputs(arithmetic));
    } else if constexpr (Format::kIsFloat) {
      return quotient(sum, Wide(ranks) * weight_of_inputs(arithmetic));
    } else {
      return quotient(Format::widen(Format::narrow(sum)), Wide(ranks));
    }
  }

  Wide values_[kCount];
};

// PreMulSum's product, rounded to the element type.
template <typename Raw>
__device__ __noinline__ Raw scaled(Raw raw, Arithmetic arithmetic) {
  return with_format(arithmetic.type, [&]<typename Format>(Format) {
    Accumulator<Format, Raw> product;
    product.start({});
    product.add(raw, [](auto, auto element) { return element; });
    return product.finish(Finish::Scale, arithmetic);
  });
}

}  // namespace tutti::cuda
