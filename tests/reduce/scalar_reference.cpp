#include "reduce/scalar_reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace tutti::reduce::reference {
namespace {

// A float of 8 or 16 bits, as the sorted list of its magnitudes.
class SmallFloat {
 public:
  SmallFloat(int exponent_bits, int mantissa_bits)
      : sign_(uint64_t{1} << (exponent_bits + mantissa_bits)), has_infinity_(exponent_bits != 4) {
    const int steps = 1 << mantissa_bits;
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const int finite_codes = int(sign_) - (has_infinity_ ? steps : 1);
    for (int code = 0; code <= finite_codes; ++code) {  // The last is where infinity would be.
      const int exponent = code / steps;
      const int mantissa = code % steps + (exponent == 0 ? 0 : steps);
      magnitudes_.push_back(std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits));
    }
  }

  float decode(uint64_t bits) const {
    const size_t code = bits & (sign_ - 1);
    if (code > overflow() || (code == overflow() && !has_infinity_)) return NAN;
    const float magnitude = code == overflow() ? INFINITY : float(magnitudes_[code]);
    return (bits & sign_) != 0 ? -magnitude : magnitude;
  }

  uint64_t encode(float value) const {
    if (std::isnan(value)) return sign_ - 1;
    const double magnitude = std::min<double>(std::fabs(value), magnitudes_.back());
    const double* const first = magnitudes_.data();
    auto code = size_t(std::lower_bound(first, first + overflow(), magnitude) - first);
    if (code > 0) {
      const double midpoint = (first[code - 1] + first[code]) / 2;
      if (magnitude < midpoint || (magnitude == midpoint && code % 2 == 1)) --code;
    }
    const bool saturates = sign_ == 0x80;
    if (saturates && code == overflow()) --code;
    return code | (std::signbit(value) ? sign_ : 0);
  }

 private:
  size_t overflow() const { return magnitudes_.size() - 1; }

  uint64_t sign_;
  bool has_infinity_;
  std::vector<double> magnitudes_;
};

template <typename Real>
Real apply_to_reals(ReduceOp op, Real a, Real b) {
  if (op == ReduceOp::Prod) return a * b;
  if (op == ReduceOp::Minimum || op == ReduceOp::Maximum) {
    if (std::isnan(a) || std::isnan(b)) return a + b;
    op = op == ReduceOp::Minimum ? ReduceOp::Min : ReduceOp::Max;
  }
  if (op != ReduceOp::Min && op != ReduceOp::Max) return a + b;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  return a_is_lower == (op == ReduceOp::Min) ? a : b;
}

template <typename Decode>
auto fold_reals(ReduceOp op, std::span<const uint64_t> elements, int divisor, Decode decode) {
  using Real = decltype(decode(0));
  // Avg scales by the power of two that keeps the sum no larger than its largest term.
  const Real scale = op == ReduceOp::Avg ? 1 / Real(std::bit_ceil(unsigned(divisor))) : 1;
  Real total = decode(elements[0]) * scale;
  for (size_t i = 1; i < elements.size(); ++i) {
    total = apply_to_reals(op, total, decode(elements[i]) * scale);
  }
  return total / (Real(divisor) * scale);
}

template <typename Real, typename Bits>
uint64_t fold_native(ReduceOp op, std::span<const uint64_t> elements, int divisor) {
  const Real total = fold_reals(op, elements, divisor,
                                [](uint64_t bits) { return std::bit_cast<Real>(Bits(bits)); });
  return std::isnan(total) ? ~Bits{0} >> 1 : std::bit_cast<Bits>(total);
}

template <int kExponentBits, int kMantissaBits>
uint64_t fold_small(ReduceOp op, std::span<const uint64_t> elements, int divisor) {
  static const SmallFloat format(kExponentBits, kMantissaBits);
  return format.encode(
      fold_reals(op, elements, divisor, [](uint64_t bits) { return format.decode(bits); }));
}

template <typename Integer>
uint64_t fold_integers(ReduceOp op, std::span<const uint64_t> elements, int divisor) {
  uint64_t total = elements[0];
  for (const uint64_t next : elements.subspan(1)) {
    if (op == ReduceOp::Sum || op == ReduceOp::Avg || op == ReduceOp::PreMulSum) total += next;
    if (op == ReduceOp::Prod) total *= next;
    if ((op == ReduceOp::Max || op == ReduceOp::Maximum) && Integer(next) > Integer(total))
      total = next;
    if ((op == ReduceOp::Min || op == ReduceOp::Minimum) && Integer(next) < Integer(total))
      total = next;
    if (op == ReduceOp::BitAnd) total &= next;
    if (op == ReduceOp::BitOr) total |= next;
    if (op == ReduceOp::BitXor) total ^= next;
  }
  return std::make_unsigned_t<Integer>(__int128_t(Integer(total)) / divisor);
}

}  // namespace

uint64_t combine(DataType type, ReduceOp op, std::span<const uint64_t> elements, int divisor) {
  constexpr std::array kByType{
      fold_integers<int8_t>,
      fold_integers<uint8_t>,
      fold_integers<int32_t>,
      fold_integers<uint32_t>,
      fold_integers<int64_t>,
      fold_integers<uint64_t>,
      fold_small<5, 10>,
      fold_native<float, uint32_t>,
      fold_native<double, uint64_t>,
      fold_small<8, 7>,
      fold_small<4, 3>,
      fold_small<5, 2>,
  };
  return elements.size() == 1 ? elements[0] : kByType[size_t(type)](op, elements, divisor);
}

}  // namespace tutti::reduce::reference
