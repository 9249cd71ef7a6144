// The 64 bits that ranks compare to learn that they made the same call. A stamp is a packing, not
// a hash, so a mismatch can be explained from the two stamps alone, inside a graph replay too.
#pragma once

#include "base/call.h"
#include "schedule/pattern.h"

namespace tutti {

enum class Stamp : uint64_t {};

struct StampFields {
  Collective kind;  // Send stands for Recv too.
  DataType type;
  ReduceOp op;   // Sum for a copy.
  int root;      // Modulo 4096; 0 for Send and Recv.
  size_t count;  // Elements of a reduction, but bytes of a copy.
};

constexpr Stamp stamp_of(const Call& call) noexcept {
  const bool paired = is_point_to_point(call.kind);
  const bool reduces = pattern_of(call.kind).reduces;
  const uint64_t count = reduces ? call.count : call.segment_bytes();
  const auto kind = uint64_t(paired ? Collective::Send : call.kind);
  const auto op = uint64_t(reduces ? call.op : ReduceOp::Sum);
  const uint64_t root = paired ? 0 : uint64_t(call.root) & 0xfff;
  return Stamp{count | kind << 40 | uint64_t(call.type) << 44 | op << 48 | root << 52};
}

constexpr StampFields fields_of(Stamp stamp) noexcept {
  const auto bits = uint64_t(stamp);
  return {Collective(bits >> 40 & 0xf), DataType(bits >> 44 & 0xf), ReduceOp(bits >> 48 & 0xf),
          int(bits >> 52), bits & kMaxSegmentBytes};
}

constexpr size_t segment_bytes_of(Stamp stamp) noexcept {
  const StampFields fields = fields_of(stamp);
  return pattern_of(fields.kind).reduces ? fields.count * width_of(fields.type) : fields.count;
}

// The stamp that a copy of the same bytes as uint8 would have. A reduction's stays as it is.
constexpr Stamp as_plain_bytes(Stamp stamp) noexcept {
  if (pattern_of(fields_of(stamp).kind).reduces) return stamp;
  return Stamp{(uint64_t(stamp) & ~(uint64_t{0xf} << 44)) | uint64_t(DataType::Uint8) << 44};
}

// Frameworks copy any data as int8 or uint8, so in a copy those two match every type.
constexpr bool is_plain_bytes(DataType type) noexcept { return type <= DataType::Uint8; }

// Whether two ranks that made these calls may exchange data. Never compare stamps with ==.
constexpr bool stamps_agree(Stamp a, Stamp b) noexcept {
  if (a == b) return true;
  return as_plain_bytes(a) == as_plain_bytes(b) &&
         (is_plain_bytes(fields_of(a).type) || is_plain_bytes(fields_of(b).type));
}

}  // namespace tutti
