#include "support/values.h"

#include <algorithm>
#include <cstring>

#include "support/team.h"

namespace tutti::test {
namespace {

constexpr size_t kRepeatingCount = 1000;

// Random bits where `keep` has ones, and otherwise those of `set`; both are for one element.
void fill_masked(Random random, size_t width, uint64_t keep, uint64_t set, std::byte* elements,
                 size_t count) {
  for (size_t shift = width * 8; shift < 64; shift *= 2) {
    keep |= keep << shift;
    set |= set << shift;
  }
  const size_t bytes = count * width;
  size_t done = 0;
  for (; done + 8 <= bytes; done += 8) {
    const uint64_t word = (random.next() & keep) | set;
    std::memcpy(elements + done, &word, 8);
  }
  const uint64_t word = (random.next() & keep) | set;
  std::memcpy(elements + done, &word, bytes - done);
}

uint64_t all_bits(const Format& format) { return format.sign_bit() * 2 - 1; }

// Floats get one of the four exponents up to that of 1.
void fill_ordinary(const Format& format, Random random, std::byte* elements, size_t count) {
  uint64_t keep = all_bits(format);
  uint64_t set = 0;
  if (format.is_float()) {
    keep = format.sign_bit() | ((uint64_t{4} << format.mantissa_bits()) - 1);
    set = uint64_t(format.bias() - 3) << format.mantissa_bits();
  }
  fill_masked(random, format.width, keep, set, elements, count);
}

std::vector<uint64_t> special_bits(ncclDataType_t type) {
  const Format& format = format_of(type);
  const uint64_t sign = format.sign_bit();
  if (!format.is_float()) return {0, 1, 2, sign - 1, sign, sign + 1, all_bits(format)};
  const uint64_t smallest_normal = uint64_t{1} << format.mantissa_bits();
  const uint64_t largest = largest_finite(type);
  const uint64_t one = round_to(type, 1);
  // After the largest finite value come infinity and a signalling NaN.
  std::vector<uint64_t> bits{0,
                             1,
                             smallest_normal - 1,
                             smallest_normal,
                             one,
                             one + 1,
                             round_to(type, 0.5),
                             largest,
                             largest + 1,
                             std::min(largest + 2, sign - 1),
                             sign - 1};
  for (size_t i = bits.size(); i-- > 0;) bits.push_back(bits[i] | sign);
  return bits;
}

void fill_from(const std::vector<uint64_t>& choices, ncclDataType_t type, Random random,
               std::byte* elements, size_t count) {
  const auto fill_as = [&]<typename Bits>(Bits bits) {
    for (size_t i = 0; i < count; ++i) {
      bits = Bits(random.pick(choices));
      std::memcpy(elements + i * sizeof(bits), &bits, sizeof(bits));
    }
  };
  switch (format_of(type).width) {
    case 1:
      return fill_as(uint8_t{});
    case 2:
      return fill_as(uint16_t{});
    case 4:
      return fill_as(uint32_t{});
    default:
      return fill_as(uint64_t{});
  }
}

// Repeats the first `period` elements.
void tile(size_t width, size_t period, std::byte* elements, size_t count) {
  for (size_t done = period; done < count; done *= 2) {
    std::memcpy(elements + done * width, elements, std::min(done, count - done) * width);
  }
}

}  // namespace

void fill_input(const Operation& operation, int position, Random random, std::byte* elements,
                size_t count) {
  const ncclDataType_t type = operation.type;
  const Format& format = format_of(type);
  switch (traits_of(operation.verb).reduces ? operation.values : Values::AnyBits) {
    case Values::Ordinary:
      return fill_ordinary(format, random, elements, count);
    case Values::AnyBits:
      return fill_masked(random, format.width, all_bits(format), 0, elements, count);
    case Values::EveryByte:
      for (size_t i = 0; i < count * format.width; ++i)
        elements[i] = std::byte(i >> position % 2 * 8);
      return;
    case Values::Special:
      return fill_from(special_bits(type), type, random, elements, count);
    case Values::Exact:
      if (!format.is_float()) return fill_ordinary(format, random, elements, count);
      return fill_from({round_to(type, -1), 0, round_to(type, 1)}, type, random, elements, count);
    case Values::Repeating:
      fill_ordinary(format, Random(position), elements, std::min(count, kRepeatingCount));
      return tile(format.width, kRepeatingCount, elements, count);
    case Values::Constant:
    case Values::Spike: {
      const auto size = size_t(operation.comm->size());
      for (size_t i = 0; i < std::min(count, size); ++i) {
        const bool raised = operation.values == Values::Constant || i == size_t(position);
        store_element(type, elements, i, round_to(type, raised ? operation.level : 1));
      }
      return tile(format.width, size, elements, count);
    }
  }
}

uint64_t pick_scalar(const Operation& operation, Random random) {
  const Format& format = format_of(operation.type);
  if (format.is_float() && operation.values == Values::Exact) {
    return round_to(operation.type, random.one_in(2) ? -1 : 1);
  }
  uint64_t bits = 0;
  fill_ordinary(format, random, reinterpret_cast<std::byte*>(&bits), 1);
  return bits;
}

}  // namespace tutti::test
