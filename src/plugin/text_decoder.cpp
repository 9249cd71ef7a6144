#include "plugin/text_decoder.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace tutti {
namespace {

struct ByteOrderMark {
  std::string_view bytes;
  const char* encoding;
  size_t unit_bytes;
};

constexpr size_t kLongestMark = 4;
// The first that fits counts, and the last fits any file.
constexpr ByteOrderMark kByteOrderMarks[] = {
    {{"\xff\xfe\0\0", 4}, "UTF-32LE", 4}, {{"\0\0\xfe\xff", 4}, "UTF-32BE", 4},
    {"\xff\xfe", "UTF-16LE", 2},          {"\xfe\xff", "UTF-16BE", 2},
    {"\xef\xbb\xbf", "UTF-8", 1},         {"", "UTF-8", 1}};

}  // namespace

void TextDecoder::CloseConverter::operator()(void* converter) const noexcept {
  iconv_close(converter);
}

std::string TextDecoder::decode(std::string_view bytes, bool is_last) {
  pending_ += bytes;
  if (unit_bytes_ == 0) {
    if (pending_.size() < kLongestMark && !is_last) return "";
    open_converter();
  }
  std::string text = converter_ ? convert_pending(is_last) : std::exchange(pending_, {});
  refuse_unmarked_wide_text(text);
  return text;
}

void TextDecoder::open_converter() {
  const ByteOrderMark& mark =
      *std::find_if(std::begin(kByteOrderMarks), std::end(kByteOrderMarks),
                    [&](const ByteOrderMark& each) { return pending_.starts_with(each.bytes); });
  pending_.erase(0, mark.bytes.size());
  unit_bytes_ = mark.unit_bytes;
  if (unit_bytes_ == 1 && strays_ == StrayBytes::Keep) return;
  iconv_t converter = iconv_open("UTF-8", mark.encoding);
  if (intptr_t(converter) == -1) {
    fail(ncclInvalidArgument, "is in {}, which this system cannot convert; save it as UTF-8",
         mark.encoding);
  }
  converter_.reset(converter);
}

std::string TextDecoder::convert_pending(bool is_last) {
  std::string text(pending_.size() * kReplacementCharacter.size(), '\0');
  char *in = pending_.data(), *out = text.data();
  size_t in_left = pending_.size(), out_left = text.size();
  while (in_left > 0 && iconv(converter_.get(), &in, &in_left, &out, &out_left) == size_t(-1)) {
    if (errno == EINVAL && !is_last) break;  // The next piece has the rest of this character.
    const size_t skipped = std::min(unit_bytes_, in_left);
    in += skipped;
    in_left -= skipped;
    out += kReplacementCharacter.copy(out, out_left);
    out_left -= kReplacementCharacter.size();
  }
  pending_.erase(0, pending_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

// A lone zero byte is a stray one, and a row of them is a hole that a file server left. Zeros that
// alternate with other bytes are text that would otherwise be passed over unread.
void TextDecoder::refuse_unmarked_wide_text(std::string_view text) {
  constexpr int kFewestWideCharacters = 4;
  for (size_t at = text.find('\0'); at != text.npos; at = text.find('\0', at + 1)) {
    const uint64_t gap = offset_ + at - std::exchange(last_zero_, offset_ + at);
    if (gap != 1) alternating_zeros_ = gap == 2 ? alternating_zeros_ + 1 : 0;
    if (alternating_zeros_ < kFewestWideCharacters) continue;
    fail(ncclInvalidArgument,
         "has zero bytes between its characters, as UTF-16 without a byte-order mark does; save "
         "it as UTF-8");
  }
  offset_ += text.size();
}

}  // namespace tutti
