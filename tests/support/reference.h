// Tutti's arithmetic, written plainly and serially. It shares no code with the library.
#pragma once

#include <nccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::test {

// The two PreMulSums differ in where their scalar lives.
enum class Operator { Sum, Prod, Max, Min, Avg, PreMulHost, PreMulDevice, And, Or, Xor };

inline constexpr std::array kAllOperators{
    Operator::Sum,        Operator::Prod,         Operator::Max, Operator::Min, Operator::Avg,
    Operator::PreMulHost, Operator::PreMulDevice, Operator::And, Operator::Or,  Operator::Xor};
inline constexpr std::array kAllTypes{ncclInt8,    ncclUint8,    ncclInt32,      ncclUint32,
                                      ncclInt64,   ncclUint64,   ncclFloat16,    ncclFloat32,
                                      ncclFloat64, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2};

struct Format {
  const char* name;
  size_t width;
  bool is_signed;
  int exponent_bits;  // 0 for an integer.

  bool is_float() const { return exponent_bits != 0; }
  int mantissa_bits() const { return int(width) * 8 - 1 - exponent_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign_bit() const { return uint64_t{1} << (width * 8 - 1); }
};
const Format& format_of(ncclDataType_t type);
const char* name_of(Operator op);

inline bool is_scaled(Operator op) {
  return op == Operator::PreMulHost || op == Operator::PreMulDevice;
}
inline bool applies_to(Operator op, ncclDataType_t type) {
  return op < Operator::And || !format_of(type).is_float();
}

// An element travels as its bits, in the low bytes.
uint64_t load_element(ncclDataType_t type, const std::byte* elements, size_t index);
void store_element(ncclDataType_t type, std::byte* elements, size_t index, uint64_t bits);

// For the float types. Rounding is to nearest even; fp8 saturates; there is one NaN.
double value_of(ncclDataType_t type, uint64_t bits);
uint64_t round_to(ncclDataType_t type, double value);
uint64_t largest_finite(ncclDataType_t type);

struct Contribution {
  const std::byte* elements;
  uint64_t scalar = 0;  // For PreMulSum.
  int host = 0;
};

// Combines each host's elements in rank order and rounds. It then does the same with the hosts'
// results in groups of eight, with those groups' results, and so on. `output` may be one of the
// inputs.
void reduce_serially(ncclDataType_t type, Operator op, std::span<const Contribution> ranks,
                     size_t count, std::byte* output);

}  // namespace tutti::test
