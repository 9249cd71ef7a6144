#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "plugin/text_decoder.h"

namespace tutti::test {
namespace {

// The compiler encodes the literals, so it is the reference.
template <typename Unit>
std::string bytes_of_units(std::basic_string_view<Unit> units, bool big_endian) {
  std::string bytes;
  for (const Unit unit : units) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += char(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}

std::string decoded_in_pieces(std::string_view bytes, StrayBytes strays, unsigned seed) {
  std::mt19937 random(seed);
  TextDecoder decoder(strays);
  std::string text;
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, random() % 6);
    text += decoder.decode(piece, false);
    bytes.remove_prefix(piece.size());
  }
  return text + decoder.decode("", true);
}

TEST(TextDecoder, HonoursEachMarkWhereverThePiecesEnd) {
  const std::string plain = "size \u00b5s \u20ac \U0001f680\n";
  for (unsigned seed = 0; seed < 20; ++seed) {
    const bool big_endian = seed % 2 == 0;
    for (const std::string& bytes :
         {plain, "\ufeff" + plain,
          bytes_of_units<char16_t>(u"\ufeffsize \u00b5s \u20ac \U0001f680\n", big_endian),
          bytes_of_units<char32_t>(U"\ufeffsize \u00b5s \u20ac \U0001f680\n", big_endian)}) {
      EXPECT_EQ(decoded_in_pieces(bytes, StrayBytes::Replace, seed), plain);
      EXPECT_EQ(decoded_in_pieces(bytes, StrayBytes::Keep, seed), plain);
    }
  }
}

TEST(TextDecoder, StrayBytesCostOnlyThemselves) {
  EXPECT_EQ(decoded_in_pieces("caf\xe9 x\xc3", StrayBytes::Keep, 1), "caf\xe9 x\xc3");
  EXPECT_EQ(decoded_in_pieces("caf\xe9 x\xc3", StrayBytes::Replace, 1), "caf\ufffd x\ufffd");
  const std::string lone_surrogate("\xff\xfe\0\xd8x\0y", 7);
  EXPECT_EQ(decoded_in_pieces(lone_surrogate, StrayBytes::Keep, 1), "\ufffdx\ufffd");
}

TEST(TextDecoder, WideTextWithoutAMarkIsRefusedByName) {
  for (const bool big_endian : {false, true}) {
    for (const std::string& bytes : {bytes_of_units<char16_t>(u"size time", big_endian),
                                     bytes_of_units<char32_t>(U"size time", big_endian)}) {
      EXPECT_THAT([&] { decoded_in_pieces(bytes, StrayBytes::Keep, 2); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr("without a byte-order mark")));
    }
  }
}

}  // namespace
}  // namespace tutti::test
