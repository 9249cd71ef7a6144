#include "support/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "support/options.h"

namespace tutti::test {
namespace {

template <typename T>
T load_as(const std::byte* elements, size_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void store_as(std::byte* elements, size_t index, T value) {
  std::memcpy(elements + index * sizeof(T), &value, sizeof(T));
}

// AMD's gfx942 has other 8-bit floats: their bias is larger by one, none is infinite, and the sign
// alone is NaN.
bool is_fnuz(ncclDataType_t type) { return format_of(type).width == 1 && gpus_are_virtual_amd(); }

// A float type of 8 or 16 bits.
class SmallFloat {
 public:
  explicit SmallFloat(ncclDataType_t type)
      : format_(format_of(type)),
        is_fnuz_(is_fnuz(type)),
        bias_(format_.bias() + int(is_fnuz_)),
        largest_(largest_finite(type)),
        values_(format_.sign_bit() * 2) {
    const int mantissa_bits = format_.mantissa_bits();
    for (uint64_t bits = 0; bits < format_.sign_bit(); ++bits) {
      const int exponent = std::max(1, int(bits >> mantissa_bits));
      const uint64_t significand = bits - (uint64_t(exponent - 1) << mantissa_bits);
      const bool infinite = bits == largest_ + 1 && type != ncclFloat8e4m3;
      float value = std::ldexp(float(significand), exponent - bias_ - mantissa_bits);
      if (bits > largest_) value = infinite ? INFINITY : NAN;
      values_[bits] = value;
      values_[bits | format_.sign_bit()] = -value;
    }
    if (is_fnuz_) values_[format_.sign_bit()] = NAN;
  }

  float widen(uint64_t bits) const { return values_[bits]; }

  uint64_t narrow(float value) const {
    if (std::isnan(value)) return format_.sign_bit() - (is_fnuz_ ? 0 : 1);
    const auto magnitude = std::bit_cast<uint32_t>(std::abs(value));
    const int wide_exponent = std::max(1, int(magnitude >> 23));
    const uint64_t significand = magnitude - (uint32_t(wide_exponent - 1) << 23);
    const int exponent = wide_exponent - 127 + bias_;
    const int dropped = std::min(40, 23 - format_.mantissa_bits() + std::max(0, 1 - exponent));

    const uint64_t kept = significand >> dropped;
    const uint64_t rest = significand - (kept << dropped);
    const uint64_t half = uint64_t{1} << (dropped - 1);
    const bool round_up = rest + kept % 2 > half;
    const uint64_t bits =
        (uint64_t(std::max(1, exponent) - 1) << format_.mantissa_bits()) + kept + round_up;
    if (is_fnuz_ && bits == 0) return 0;
    const uint64_t ceiling = format_.width == 1 ? largest_ : largest_ + 1;
    return std::min(bits, ceiling) | (std::signbit(value) ? format_.sign_bit() : 0);
  }

 private:
  Format format_;
  bool is_fnuz_;
  int bias_;
  uint64_t largest_;
  std::vector<float> values_;
};

const SmallFloat& small_float(ncclDataType_t type) {
  static const std::array formats{SmallFloat(ncclFloat16), SmallFloat(ncclBfloat16),
                                  SmallFloat(ncclFloat8e4m3), SmallFloat(ncclFloat8e5m2)};
  return formats[type == ncclFloat16 ? 0 : type - ncclBfloat16 + 1];
}

template <typename Real, typename Bits>
struct WideFloat {
  Real widen(Bits bits) const { return std::bit_cast<Real>(bits); }
  Bits narrow(Real value) const {
    return std::isnan(value) ? ~Bits{0} >> 1 : std::bit_cast<Bits>(value);
  }
};

template <typename Real>
Real combine_floats(Operator op, Real a, Real b) {
  if (op == Operator::Prod) return a * b;
  if (op != Operator::Max && op != Operator::Min) return a + b;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == (op == Operator::Min) ? a : b;
}

// A rank, or the members that one level of the order combines.
struct Term {
  const Contribution* rank = nullptr;
  std::vector<Term> members = {};
  size_t ranks = 1;
};

Term term_of(std::span<const Term> members) {
  if (members.size() == 1) return members[0];
  Term term{nullptr, {members.begin(), members.end()}, 0};
  for (const Term& member : members) term.ranks += member.ranks;
  return term;
}

Term whole_sum(std::span<const Contribution> ranks) {
  std::map<int, std::vector<Term>> hosts;
  for (const Contribution& rank : ranks) hosts[rank.host].push_back({&rank});
  std::vector<Term> level;
  for (const auto& [number, members] : hosts) level.push_back(term_of(members));
  while (level.size() > 1) {
    std::vector<Term> above;
    for (size_t first = 0; first < level.size(); first += 8) {
      above.push_back(
          term_of(std::span(level).subspan(first, std::min<size_t>(8, level.size() - first))));
    }
    level = std::move(above);
  }
  return level[0];
}

// Element i of a term. For Avg it is divided by the least power of two that is at least the number
// of its ranks, and at the top by that number itself.
template <typename Bits, typename Codec>
Bits float_of(const Codec& codec, Operator op, const Term& term, size_t i, bool is_top) {
  if (term.rank != nullptr) {
    const auto bits = load_as<Bits>(term.rank->elements, i);
    if (!is_scaled(op)) return bits;
    return Bits(codec.narrow(codec.widen(bits) * codec.widen(Bits(term.rank->scalar))));
  }
  using Real = decltype(codec.widen(0));
  const auto room = Real(std::bit_ceil(term.ranks));
  Real total = 0;
  for (const Term& member : term.members) {
    Real value = codec.widen(float_of<Bits>(codec, op, member, i, false));
    if (op == Operator::Avg) value *= Real(std::bit_ceil(member.ranks)) / room;
    total = &member == term.members.data() ? value : combine_floats(op, total, value);
  }
  if (op == Operator::Avg && is_top) total /= Real(term.ranks) / room;
  return Bits(codec.narrow(total));
}

template <typename Bits>
void reduce_floats(const auto& codec, Operator op, std::span<const Contribution> ranks,
                   size_t count, std::byte* output) {
  const Term whole = whole_sum(ranks);
  for (size_t i = 0; i < count; ++i) store_as(output, i, float_of<Bits>(codec, op, whole, i, true));
}

template <typename T>
T combine_integers(Operator op, T a, T b) {
  switch (op) {
    case Operator::Prod:
      return T(uint64_t(a) * uint64_t(b));
    case Operator::Max:
      return std::max(a, b);
    case Operator::Min:
      return std::min(a, b);
    case Operator::And:
      return a & b;
    case Operator::Or:
      return a | b;
    case Operator::Xor:
      return a ^ b;
    default:
      return T(uint64_t(a) + uint64_t(b));
  }
}

template <typename T>
void reduce_integers(Operator op, std::span<const Contribution> ranks, size_t count,
                     std::byte* output) {
  for (size_t i = 0; i < count; ++i) {
    const auto term = [&](const Contribution& rank) {
      const T value = load_as<T>(rank.elements, i);
      return is_scaled(op) ? combine_integers(Operator::Prod, value, T(rank.scalar)) : value;
    };
    T total = term(ranks[0]);
    for (const Contribution& rank : ranks.subspan(1)) {
      total = combine_integers(op, total, term(rank));
    }
    store_as(output, i, op == Operator::Avg ? T(total / decltype(+total)(ranks.size())) : total);
  }
}

}  // namespace

const Format& format_of(ncclDataType_t type) {
  static constexpr std::array<Format, 12> kFormats{{
      {"int8", 1, true, 0},
      {"uint8", 1, false, 0},
      {"int32", 4, true, 0},
      {"uint32", 4, false, 0},
      {"int64", 8, true, 0},
      {"uint64", 8, false, 0},
      {"float16", 2, true, 5},
      {"float32", 4, true, 8},
      {"float64", 8, true, 11},
      {"bfloat16", 2, true, 8},
      {"e4m3", 1, true, 4},
      {"e5m2", 1, true, 5},
  }};
  return kFormats[type];
}

const char* name_of(Operator op) {
  constexpr std::array kNames{
      "sum", "prod", "max", "min", "avg", "premulsum(host scalar)", "premulsum(device scalar)",
      "and", "or",   "xor"};
  return kNames[size_t(op)];
}

uint64_t load_element(ncclDataType_t type, const std::byte* elements, size_t index) {
  const size_t width = format_of(type).width;
  uint64_t bits = 0;
  std::memcpy(&bits, elements + index * width, width);
  return bits;
}

void store_element(ncclDataType_t type, std::byte* elements, size_t index, uint64_t bits) {
  const size_t width = format_of(type).width;
  std::memcpy(elements + index * width, &bits, width);
}

double value_of(ncclDataType_t type, uint64_t bits) {
  if (type == ncclFloat64) return std::bit_cast<double>(bits);
  if (type == ncclFloat32) return std::bit_cast<float>(uint32_t(bits));
  return small_float(type).widen(bits);
}

uint64_t round_to(ncclDataType_t type, double value) {
  if (type == ncclFloat64) return WideFloat<double, uint64_t>().narrow(value);
  if (type == ncclFloat32) return WideFloat<float, uint32_t>().narrow(float(value));
  return small_float(type).narrow(float(value));
}

uint64_t largest_finite(ncclDataType_t type) {
  const Format& format = format_of(type);
  if (is_fnuz(type)) return format.sign_bit() - 1;
  // e4m3 has no infinity, and only its last pattern is NaN.
  const uint64_t others = type == ncclFloat8e4m3 ? 1 : uint64_t{1} << format.mantissa_bits();
  return format.sign_bit() - 1 - others;
}

void reduce_serially(ncclDataType_t type, Operator op, std::span<const Contribution> ranks,
                     size_t count, std::byte* output) {
  if (ranks.size() == 1 && !is_scaled(op)) {
    std::memmove(output, ranks[0].elements, count * format_of(type).width);
    return;
  }
  switch (type) {
    case ncclInt8:
      return reduce_integers<int8_t>(op, ranks, count, output);
    case ncclUint8:
      return reduce_integers<uint8_t>(op, ranks, count, output);
    case ncclInt32:
      return reduce_integers<int32_t>(op, ranks, count, output);
    case ncclUint32:
      return reduce_integers<uint32_t>(op, ranks, count, output);
    case ncclInt64:
      return reduce_integers<int64_t>(op, ranks, count, output);
    case ncclUint64:
      return reduce_integers<uint64_t>(op, ranks, count, output);
    case ncclFloat32:
      return reduce_floats<uint32_t>(WideFloat<float, uint32_t>(), op, ranks, count, output);
    case ncclFloat64:
      return reduce_floats<uint64_t>(WideFloat<double, uint64_t>(), op, ranks, count, output);
    case ncclFloat16:
    case ncclBfloat16:
      return reduce_floats<uint16_t>(small_float(type), op, ranks, count, output);
    default:
      return reduce_floats<uint8_t>(small_float(type), op, ranks, count, output);
  }
}

}  // namespace tutti::test
