// The reference is checked against the formats' definitions and against sums done by hand.
#include "support/reference.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace tutti::test {
namespace {

uint64_t reduce_one(ncclDataType_t type, Operator op, const std::vector<uint64_t>& inputs,
                    uint64_t scalar = 0) {
  std::vector<Contribution> ranks;
  ranks.reserve(inputs.size());
  for (const uint64_t& bits : inputs) {
    ranks.push_back({reinterpret_cast<const std::byte*>(&bits), scalar});
  }
  uint64_t result = 0;
  reduce_serially(type, op, ranks, 1, reinterpret_cast<std::byte*>(&result));
  return result;
}

TEST(Reference, KnowsEachFormatsLandmarks) {
  EXPECT_EQ(value_of(ncclFloat16, largest_finite(ncclFloat16)), 65504);
  EXPECT_EQ(value_of(ncclFloat8e4m3, largest_finite(ncclFloat8e4m3)), 448);
  EXPECT_EQ(value_of(ncclFloat8e5m2, largest_finite(ncclFloat8e5m2)), 57344);
  EXPECT_EQ(value_of(ncclBfloat16, 0xbfc0), -1.5);
  EXPECT_EQ(value_of(ncclFloat16, 1), 0x1p-24);
  EXPECT_EQ(value_of(ncclBfloat16, 1), 0x1p-133);
  EXPECT_EQ(value_of(ncclFloat8e4m3, 1), 0x1p-9);
  EXPECT_EQ(value_of(ncclFloat8e5m2, 0x7c), INFINITY);
  EXPECT_TRUE(std::isnan(value_of(ncclFloat8e4m3, 0x7f)));
  EXPECT_EQ(round_to(ncclFloat16, 65520), 0x7c00);
  EXPECT_EQ(round_to(ncclFloat8e5m2, -INFINITY), 0xfb);
  EXPECT_EQ(round_to(ncclFloat8e4m3, 1e9), 0x7e);
}

TEST(Reference, RoundsEveryMidpointToEven) {
  for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2}) {
    for (uint64_t low = 0; low < largest_finite(type); ++low) {
      const auto middle = float((value_of(type, low) + value_of(type, low + 1)) / 2);
      ASSERT_EQ(round_to(type, value_of(type, low)), low);
      ASSERT_EQ(round_to(type, middle), low + low % 2);
      ASSERT_EQ(round_to(type, std::nextafter(middle, 0.0F)), low);
      ASSERT_EQ(round_to(type, std::nextafter(middle, INFINITY)), low + 1);
    }
  }
}

TEST(Reference, FollowsTheRulesOfEachOperator) {
  EXPECT_EQ(reduce_one(ncclInt8, Operator::Avg, {100, 100, 1}), uint8_t(-55 / 3));
  EXPECT_EQ(reduce_one(ncclUint8, Operator::Avg, {100, 100, 1}), 67);
  EXPECT_EQ(reduce_one(ncclInt32, Operator::Min, {1, 0xffffffff}), 0xffffffff);
  EXPECT_EQ(reduce_one(ncclUint32, Operator::Min, {1, 0xffffffff}), 1);
  EXPECT_EQ(reduce_one(ncclFloat16, Operator::Min, {0, 0x8000}), 0x8000);
  EXPECT_EQ(reduce_one(ncclFloat16, Operator::Max, {0x8000, 0}), 0);
  EXPECT_EQ(reduce_one(ncclFloat16, Operator::Max, {0x7c01, 0xbc00}), 0xbc00);
  EXPECT_EQ(reduce_one(ncclFloat32, Operator::Sum, {0x7f800000, 0xff800000}), 0x7fffffff);
  EXPECT_EQ(reduce_one(ncclFloat16, Operator::Avg, {0xfc01}), 0xfc01);
  // Half of the smallest denormal rounds to zero on each rank, before the sum.
  EXPECT_EQ(reduce_one(ncclFloat16, Operator::PreMulHost, {1, 1}, 0x3800), 0);
}

TEST(Reference, RoundsOncePerLevel) {
  const auto sum_on = [](const std::vector<int>& hosts) {
    const uint64_t large = round_to(ncclBfloat16, 256);
    const uint64_t one = round_to(ncclBfloat16, 1);
    std::vector<Contribution> ranks;
    for (const int host : hosts) {
      ranks.push_back({reinterpret_cast<const std::byte*>(ranks.empty() ? &large : &one), 0, host});
    }
    uint64_t sum = 0;
    reduce_serially(ncclBfloat16, Operator::Sum, ranks, 1, reinterpret_cast<std::byte*>(&sum));
    return value_of(ncclBfloat16, sum);
  };
  EXPECT_EQ(sum_on({0, 0, 0}), 258);
  EXPECT_EQ(sum_on({0, 1, 2}), 258);
  EXPECT_EQ(sum_on({0, 1, 1}), 258);
  EXPECT_EQ(sum_on({0, 1, 0}), 256);  // 257 rounds to 256, twice.
  // Eight hosts give 263, which rounds to 264. Adding 3 gives 267, which rounds to 268.
  EXPECT_EQ(sum_on({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}), 268);
}

TEST(Reference, AveragesTheLargestValuesWithoutOverflow) {
  for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64}) {
    const uint64_t largest = largest_finite(type);
    EXPECT_EQ(reduce_one(type, Operator::Avg, std::vector(4, largest)), largest);
    EXPECT_GE(reduce_one(type, Operator::Avg, std::vector(7, largest)), largest - 1);
    EXPECT_LE(reduce_one(type, Operator::Avg, std::vector(7, largest)), largest);
  }
}

}  // namespace
}  // namespace tutti::test
