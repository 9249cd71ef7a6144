#include "protocol/stamp.h"

#include <gtest/gtest.h>

namespace tutti::stamp_test {
namespace {

Stamp stamp_for(Collective kind, DataType type, size_t bytes) {
  return stamp_of({.kind = kind, .type = type, .count = bytes / width_of(type), .scalar = {}});
}

TEST(Stamps, OfEqualBytesAgreeOnlyInOneTypeOrAsACopyOfPlainBytes) {
  using enum Collective;
  for (const Collective kind : {AllReduce, Reduce, ReduceScatter, AllGather, Scatter, Send}) {
    const bool is_copy = kind == AllGather || kind == Scatter || kind == Send;
    for (int pair = 0; pair < kDataTypeCount * kDataTypeCount; ++pair) {
      const auto a = DataType(pair / kDataTypeCount);
      const auto b = DataType(pair % kDataTypeCount);
      const bool has_bytes = a == DataType::Int8 || a == DataType::Uint8 || b == DataType::Int8 ||
                             b == DataType::Uint8;
      const Stamp stamp = stamp_for(kind, a, 64);
      EXPECT_EQ(stamps_agree(stamp, stamp_for(kind == Send ? Recv : kind, b, 64)),
                a == b || (is_copy && has_bytes));
      EXPECT_FALSE(stamps_agree(stamp, stamp_for(kind, b, 72)));
      EXPECT_FALSE(stamps_agree(stamp, stamp_for(Broadcast, b, 64)));
      EXPECT_EQ(segment_bytes_of(stamp), 64U);
    }
  }
}

}  // namespace
}  // namespace tutti::stamp_test
