#include "reduce/reducer.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <cstring>
#include <random>
#include <vector>

#include "reduce/scalar_reference.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tutti::reduce {
namespace {

using Elements = std::vector<uint64_t>;
using Bytes = std::vector<std::byte>;

constexpr std::byte kGuard{0xa5};
constexpr size_t kGuardBytes = 64;
constexpr std::array kArithmetic{ReduceOp::Sum, ReduceOp::Prod,    ReduceOp::Max,    ReduceOp::Min,
                                 ReduceOp::Avg, ReduceOp::Maximum, ReduceOp::Minimum};

// The elements, after `offset` guard bytes and before some more.
Bytes packed(DataType type, const Elements& elements, size_t offset) {
  const size_t width = width_of(type);
  Bytes bytes(offset + elements.size() * width + kGuardBytes, kGuard);
  for (size_t i = 0; i < elements.size(); ++i) {
    std::memcpy(&bytes[offset + i * width], &elements[i], width);
  }
  return bytes;
}

// Half are random bits. The others are zeros, subnormals, infinities, NaNs and values near one.
Elements random_elements(DataType type, size_t count, std::mt19937_64& random) {
  constexpr std::array<uint64_t, 8> kLeadingBits{0x0000, 0x0001, 0x7f80, 0x7ff0,
                                                 0x7c00, 0x7fff, 0x3f80, 0x3c00};
  Elements elements(count);
  for (uint64_t& element : elements) {
    const uint64_t choice = random();
    element = random();
    if (choice % 2 == 0) {
      const uint64_t rest = (choice & 2) != 0 ? element >> 13 : 0;
      element = (choice & 4) << 61 | kLeadingBits[choice >> 3 & 7] << 48 | rest;
    }
    element >>= 64 - 8 * width_of(type);
  }
  return elements;
}

Elements expected_of(DataType type, ReduceOp op, const std::vector<Elements>& inputs, int divisor) {
  Elements expected(inputs[0].size());
  Elements column(inputs.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    for (size_t source = 0; source < inputs.size(); ++source) column[source] = inputs[source][i];
    expected[i] = reference::combine(type, op, column, divisor);
  }
  return expected;
}

testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected) {
  if (std::memcmp(actual.data(), expected.data(), expected.size()) == 0) {
    return testing::AssertionSuccess();
  }
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return testing::AssertionFailure() << "byte " << got - actual.begin() << " is " << int(*got)
                                     << " and should be " << int(*wanted);
}

struct Placement {
  size_t offset = 0;
  bool bypass_cache = false;
};

class OnIsa : public testing::TestWithParam<CpuIsa> {
 protected:
  void SetUp() override {
    if (reducer_.isa() != GetParam()) GTEST_SKIP() << "this CPU lacks the instruction set";
  }

  // Writes to a buffer of its own, and then to that and over the last source.
  void check(DataType type, ReduceOp op, const std::vector<Elements>& inputs, int divisor,
             const Elements& expected, Placement placement = {}) const {
    std::vector<Bytes> buffers;
    std::vector<const std::byte*> sources;
    size_t offset = 0;
    for (const Elements& input : inputs) {
      offset = placement.offset * (buffers.size() + 2);
      sources.push_back(buffers.emplace_back(packed(type, input, offset)).data() + offset);
    }
    Bytes output = packed(type, Elements(expected.size()), placement.offset);
    const std::array targets{output.data() + placement.offset, buffers.back().data() + offset};
    SCOPED_TRACE(testing::Message() << name_of(type) << " " << name_of(op) << ", " << inputs.size()
                                    << " sources of " << expected.size());
    const size_t bytes = expected.size() * width_of(type);
    const float scale = is_float(type) ? 1 / float(std::bit_ceil(unsigned(divisor))) : 1;
    const std::vector<float> weights(inputs.size(), scale);
    for (const size_t target_count : {1, 2}) {
      std::fill_n(targets[0], bytes, kGuard);
      reducer_.combine(type, op,
                       {sources.data(), sources.size(), targets.data(), target_count, bytes,
                        placement.bypass_cache, float(divisor) * scale, weights.data()});
      EXPECT_TRUE(same_bytes(output, packed(type, expected, placement.offset)));
    }
    EXPECT_TRUE(same_bytes(buffers.back(), packed(type, expected, offset)));
  }

  void check(DataType type, ReduceOp op, const std::vector<Elements>& inputs,
             Placement placement = {}) const {
    const int divisor = op == ReduceOp::Avg ? int(inputs.size()) : 1;
    check(type, op, inputs, divisor, expected_of(type, op, inputs, divisor), placement);
  }

  Reducer reducer_{GetParam()};
  std::mt19937_64 random_{7};
};

TEST_P(OnIsa, EveryTypeAndOperatorMatchesAtAnySizeAndAlignment) {
  for (int t = 0; t < kDataTypeCount; ++t) {
    for (int o = 0; o < kReduceOpCount; ++o) {
      const auto type = DataType(t);
      if (is_float(type) && is_bitwise(ReduceOp(o))) continue;
      for (const size_t bytes : {0, 8, 40, 72, 136, 520, 2200}) {
        const size_t count = bytes / width_of(type) + random_() % 3;
        std::vector<Elements> inputs(bytes == 520 ? 1 : 2 + random_() % 6);
        for (Elements& input : inputs) input = random_elements(type, count, random_);
        check(type, ReduceOp(o), inputs, {random_() % 16 * width_of(type), random_() % 2 == 0});
      }
      check(type, ReduceOp(o),
            {random_elements(type, 600, random_), random_elements(type, 600, random_)}, {1, true});
    }
  }
}

TEST_P(OnIsa, EveryPairOfEightBitFloatsMatches) {
  std::vector<Elements> pairs(2);
  for (uint64_t both = 0; both < 0x10000; ++both) {
    pairs[0].push_back(both >> 8);
    pairs[1].push_back(both & 0xff);
  }
  for (const DataType type : {DataType::Float8e4m3, DataType::Float8e5m2}) {
    for (const ReduceOp op : kArithmetic) check(type, op, pairs);
  }
}

TEST_P(OnIsa, EverySixteenBitFloatWidensAndRounds) {
  for (const auto& [type, mantissa_bits] :
       {std::pair{DataType::Float16, 10}, {DataType::Bfloat16, 7}}) {
    Elements all;
    Elements next;  // Its sum with `all` is a tie, or overflows.
    Elements nudge;
    for (uint64_t bits = 0; bits < 0x10000; ++bits) {
      all.push_back(bits);
      next.push_back((bits + 1) & 0xffff);
      nudge.push_back(((bits - (uint64_t(mantissa_bits + 3) << mantissa_bits)) & 0x7fff) |
                      (random_() & 0x8000));
    }
    check(type, ReduceOp::Sum, {all, Elements(all.size(), 0x8000)});
    check(type, ReduceOp::Sum, {all, next});
    check(type, ReduceOp::Sum, {all, next, nudge});
    check(type, ReduceOp::Avg, {all, next});
    check(type, ReduceOp::Prod, {all, random_elements(type, all.size(), random_)});
  }
}

// The loops look for NaNs in a block at a time.
TEST_P(OnIsa, ALoneNanIsFoundInEveryPlaceOfABlock) {
  constexpr size_t kBlockBytes = 256;
  for (int t = int(DataType::Float16); t < kDataTypeCount; ++t) {
    const auto type = DataType(t);
    const size_t places = kBlockBytes / width_of(type);
    Elements input(places * places);
    for (size_t place = 0; place < places; ++place) input[place * places + place] = ~uint64_t{0};
    for (const size_t sources : {2, 3}) {
      std::vector<Elements> inputs(sources, Elements(input.size()));
      inputs.back() = input;
      check(type, ReduceOp::Sum, inputs);
    }
  }
}

TEST_P(OnIsa, KnownAnswers) {
  using enum DataType;
  check(Bfloat16, ReduceOp::Sum, {{0x4380}, {0x3f80}, {0x3f80}}, 1, {0x4381});  // 256 + 1 + 1
  check(Float16, ReduceOp::Avg, {{0x7b53}, {0x7b53}}, 2, {0x7b53});             // 60000
  check(Float16, ReduceOp::Sum, {{0x7b53}, {0x7b53}}, 1, {0x7c00});
  check(Float8e5m2, ReduceOp::Sum, {{0xfc}, {0x00}}, 1, {0xfb});
  check(Float8e4m3, ReduceOp::Sum, {{0x7e, 0xff}, {0x7e, 0x00}}, 1, {0x7e, 0x7f});
  check(Float32, ReduceOp::Min, {{0, 0xffc00000}, {0x80000000, 5}}, 1, {0x80000000, 5});
  check(Int8, ReduceOp::Avg, {{100, 0xf9}, {100, 0}}, 2, {0xe4, 0xfd});  // -56 / 2 and -7 / 2
  check(Uint8, ReduceOp::Avg, {{255}, {0}}, 256, {0});
}

TEST_P(OnIsa, ScalingRoundsToTheElementType) {
  for (int t = 0; t < kDataTypeCount; ++t) {
    const auto type = DataType(t);
    for (const size_t count : {1, 5000}) {
      const Elements input = random_elements(type, count, random_);
      const uint64_t factor = random_();  // Only its low bytes count.
      Bytes buffer = packed(type, input, 0);
      reducer_.scale(type, factor, buffer.data(), buffer.data(), count * width_of(type));
      const auto expected = expected_of(type, ReduceOp::Prod, {input, Elements(count, factor)}, 1);
      EXPECT_TRUE(same_bytes(buffer, packed(type, expected, 0))) << name_of(type);
    }
  }
}

TEST_P(OnIsa, ARelayEmptiesAndRefillsItsSlot) {
  constexpr DataType kType = DataType::Uint8;
  for (const size_t bytes : {0, 1, 63, 64, 200, 5001}) {
    for (const size_t offset : {0, 3, 48}) {
      const Elements arrived = random_elements(kType, bytes, random_);
      const Elements next = random_elements(kType, bytes, random_);
      Bytes slot = packed(kType, arrived, 1);
      Bytes target = packed(kType, Elements(bytes), offset);
      const Bytes source = packed(kType, next, 5);
      reducer_.relay({&slot[1], &target[offset], &source[5], bytes, offset != 0});
      EXPECT_TRUE(same_bytes(target, packed(kType, arrived, offset))) << bytes;
      EXPECT_TRUE(same_bytes(slot, packed(kType, next, 1))) << bytes;
    }
  }
}

TEST_P(OnIsa, TheCallersFloatModeIsIgnoredAndKept) {
  for (int t = int(DataType::Float16); t < kDataTypeCount; ++t) {
    const auto type = DataType(t);
    std::vector<Elements> inputs(3);
    for (Elements& input : inputs) input = random_elements(type, 4000, random_);
    const Elements expected = expected_of(type, ReduceOp::Avg, inputs, 3);

    std::fenv_t standard;
    std::fegetenv(&standard);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    constexpr unsigned kFlushSubnormals = 0x8040;
    _mm_setcsr(_mm_getcsr() | kFlushSubnormals);
    const unsigned mode = _mm_getcsr() | _MM_EXCEPT_MASK;
#endif
    check(type, ReduceOp::Avg, inputs, 3, expected);
#if defined(__x86_64__)
    EXPECT_EQ(_mm_getcsr() | _MM_EXCEPT_MASK, mode);
#endif
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetenv(&standard);
  }
}

std::string isa_name(const testing::TestParamInfo<CpuIsa>& isa) {
  return std::array{"Auto", "Avx512", "Avx2", "Portable"}[size_t(isa.param)];
}

INSTANTIATE_TEST_SUITE_P(Reducer, OnIsa,
                         testing::Values(CpuIsa::Avx512, CpuIsa::Avx2, CpuIsa::Portable), isa_name);

}  // namespace
}  // namespace tutti::reduce
