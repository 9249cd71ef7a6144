// Element types, operators and collectives. GPU code includes this file too.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti {

// The values are ncclDataType_t's.
enum class DataType : uint8_t {
  Int8,
  Uint8,
  Int32,
  Uint32,
  Int64,
  Uint64,
  Float16,
  Float32,
  Float64,
  Bfloat16,
  Float8e4m3,
  Float8e5m2,
};
inline constexpr int kDataTypeCount = 12;

// The first five values are ncclRedOp_t's. The bitwise operators take integers only.
enum class ReduceOp : uint8_t {
  Sum,
  Prod,
  Max,
  Min,
  Avg,
  PreMulSum,
  BitAnd,
  BitOr,
  BitXor,
  Maximum,  // These two are IEEE 754's, in which NaN wins. Only the CPU has them.
  Minimum,
};
inline constexpr int kReduceOpCount = 11;

enum class Collective : uint8_t {
  Broadcast,
  Reduce,
  AllGather,
  ReduceScatter,
  AllReduce,
  AlltoAll,
  Gather,
  Scatter,
  Barrier,
  Send,
  Recv,
};
// Those that move data among all ranks, and so have schedules.
inline constexpr int kScheduledCollectiveCount = 8;

constexpr size_t width_of(DataType type) noexcept {
  switch (type) {
    case DataType::Float16:
    case DataType::Bfloat16:
      return 2;
    case DataType::Int32:
    case DataType::Uint32:
    case DataType::Float32:
      return 4;
    case DataType::Int64:
    case DataType::Uint64:
    case DataType::Float64:
      return 8;
    default:
      return 1;
  }
}

constexpr bool is_float(DataType type) noexcept { return type >= DataType::Float16; }
constexpr bool is_bitwise(ReduceOp op) noexcept {
  return op >= ReduceOp::BitAnd && op <= ReduceOp::BitXor;
}
constexpr bool is_point_to_point(Collective kind) noexcept { return kind >= Collective::Send; }

// Every float type reads as NaN when its bytes all hold this value.
inline constexpr uint8_t kNanByte = 0xff;

constexpr size_t divide_up(size_t value, size_t divisor) noexcept {
  return (value + divisor - 1) / divisor;
}
constexpr size_t round_up(size_t value, size_t unit) noexcept {
  return divide_up(value, unit) * unit;
}

const char* name_of(DataType type) noexcept;
const char* name_of(ReduceOp op) noexcept;
const char* name_of(Collective kind) noexcept;

}  // namespace tutti
