// The 64 bits that ranks compare to learn that they made the same call. A stamp is a packing, not
// a hash, so a mismatch can be explained from the two stamps alone, inside a graph replay too.
#pragma once

#include "base/call.h"
#include "schedule/pattern.h"

namespace tutti {

enum class Stamp : uint64_t {};

struct StampFields {
  Collective kind;  // Send stands for Recv too.
  DataType type;    // Uint8 for a pure copy, whose count is then in bytes.
  ReduceOp op;
  int root;  // Modulo 4096; 0 for Send and Recv.
  size_t count;
};

constexpr Stamp stamp_of(const Call& call) noexcept {
  const bool paired = is_point_to_point(call.kind);
  const bool reduces = pattern_of(call.kind).reduces;
  const uint64_t count = reduces ? call.count : call.segment_bytes();
  const auto kind = uint64_t(paired ? Collective::Send : call.kind);
  const auto type = uint64_t(reduces ? call.type : DataType::Uint8);
  const auto op = uint64_t(reduces ? call.op : ReduceOp::Sum);
  const uint64_t root = paired ? 0 : uint64_t(call.root) & 0xfff;
  return Stamp{count | kind << 40 | type << 44 | op << 48 | root << 52};
}

// Whether two ranks that made these calls may exchange data.
constexpr bool stamps_agree(Stamp a, Stamp b) noexcept { return a == b; }

constexpr StampFields fields_of(Stamp stamp) noexcept {
  const auto bits = uint64_t(stamp);
  return {Collective(bits >> 40 & 0xf), DataType(bits >> 44 & 0xf), ReduceOp(bits >> 48 & 0xf),
          int(bits >> 52), bits & kMaxSegmentBytes};
}

}  // namespace tutti
