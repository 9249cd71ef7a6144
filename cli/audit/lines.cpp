#include "audit/lines.h"

#include <algorithm>
#include <array>
#include <utility>

#include "audit/words.h"
#include "base/error.h"
#include "common/input_error.h"

namespace tutti::cli {
namespace {

constexpr size_t kLongestPiece = 64 << 10;

// Of the terminal sequence whose escape character came just before the text.
size_t sequence_length(std::string_view text) {
  if (text.starts_with(']')) {  // A window title, up to a bell or another escape.
    return std::min(text.find_first_of("\a\x1b"), text.size());
  }
  const bool is_control = text.starts_with('[');
  size_t length = is_control ? 1 : 0;
  while (length < text.size() && text[length] >= ' ' && text[length] < (is_control ? '@' : '0')) {
    ++length;
  }
  return std::min(length + 1, text.size());
}

std::string without_sequences(std::string_view text) {
  std::string plain;
  for (size_t at = 0; (at = text.find('\x1b')) != std::string_view::npos;) {
    plain += text.substr(0, at);
    text.remove_prefix(at + 1);
    text.remove_prefix(sequence_length(text));
  }
  return plain += text;
}

// Of a leading "[3]", as from MPICH, or "[1,0]<stdout>:", as from Open MPI. 0 if there is none.
size_t tag_length(std::string_view text) {
  const size_t close = text.substr(0, 128).find_first_of("[]", 1);
  if (close == std::string_view::npos || text[close] != ']') return 0;
  const std::string_view rest = text.substr(close + 1);
  constexpr std::string_view kOut = "<stdout>:", kErr = "<stderr>:";
  if (rest.starts_with(kOut) || rest.starts_with(kErr)) return close + 1 + kOut.size();
  const std::string_view inside = text.substr(1, close - 1);
  const bool is_in_json = rest.empty() || rest[0] == ',' || rest[0] == '}' || rest[0] == ']';
  return !inside.empty() && !is_in_json && std::all_of(inside.begin(), inside.end(), is_digit)
             ? close + 1
             : 0;
}

// mpirun --timestamp-output puts "Tue Jan 11 06:39:41 2022" before each tag, even inside a row.
void drop_trailing_date(std::string& clean) {
  constexpr size_t kLength = 24;
  if (clean.size() < kLength) return;
  const std::string_view date = std::string_view(clean).substr(clean.size() - kLength);
  if (is_letter(date[0]) && date[3] == ' ' && date[13] == ':' && date[16] == ':') {
    clean.resize(clean.size() - kLength);
  }
}

struct Respelling {
  std::string_view from, to;
};

constexpr std::array<Respelling, 15> kRespellings{{
    {kReplacementCharacter, " "},
    {"\ufeff", ""},
    {"\u200b", ""},
    {"\u00a0", " "},
    {"\u2007", " "},
    {"\u2009", " "},
    {"\u202f", " "},
    {"\u3000", " "},
    {"\u2212", "-"},
    {"\u2013", "-"},
    {"\u2502", "|"},
    {"\u2026", "..."},
    {"\u00b5", "u"},
    {"\u03bc", "u"},
    {"&nbsp;", " "},
}};

// Handles what starts the text, and returns how many bytes that was.
size_t scrub_special(std::string_view text, std::string& clean) {
  if (text.starts_with("^[[")) return 2 + sequence_length(text.substr(2));
  if (const size_t length = text[0] == '[' ? tag_length(text) : 0) {
    drop_trailing_date(clean);
    clean += ' ';
    return length;
  }
  for (const auto& [from, to] : kRespellings) {
    if (!text.starts_with(from)) continue;
    clean += to;
    return from.size();
  }
  if (static_cast<unsigned char>(text[0]) >= ' ' || text[0] == '\t') clean += text[0];
  return 1;
}

void refuse_if_compressed(std::string_view start) {
  for (const char* magic : {"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ", "BZh9", "PK\x03\x04"}) {
    if (start.starts_with(magic)) refuse("it is compressed; unpack it into `tutti audit -`");
  }
}

}  // namespace

void LineSplitter::feed(std::string_view bytes) {
  if (std::exchange(at_start_, false)) refuse_if_compressed(bytes);
  decode(bytes, false);
}

void LineSplitter::finish() {
  decode("", true);
  deliver(true);
}

void LineSplitter::decode(std::string_view bytes, bool is_last) {
  std::string text;
  try {
    text = decoder_.decode(bytes, is_last);
  } catch (const Error& error) {
    refuse("it {}", error.what());
  }
  split(text);
}

void LineSplitter::split(std::string_view text) {
  for (const char c : text) {
    if (c == '\0') continue;
    if (c != '\n' && c != '\r') {
      line_ += c;
      if (line_.size() == kLongestPiece) deliver(false);
    } else if (!after_return_) {
      deliver(true);
    }
    after_return_ = c == '\r';
  }
}

void LineSplitter::deliver(bool is_whole) {
  receive_({line_, number_, is_whole});
  line_.clear();
  number_ += is_whole ? 1 : 0;
}

void scrub_line(std::string_view text, std::string& clean) {
  // First, since `grep --color` can colour a part of a tag.
  if (text.find('\x1b') != std::string_view::npos)
    return scrub_line(without_sequences(text), clean);
  clean.clear();
  const auto is_special = [](unsigned char c) {
    return c < ' ' || c > '~' || c == '[' || c == '^' || c == '&';
  };
  while (!text.empty()) {
    const auto plain = size_t(std::find_if(text.begin(), text.end(), is_special) - text.begin());
    clean += text.substr(0, plain);
    text.remove_prefix(plain);
    if (!text.empty()) text.remove_prefix(scrub_special(text, clean));
  }
}

}  // namespace tutti::cli
