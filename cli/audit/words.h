// From a line to words, and from a word to a number with its rounding.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "audit/report.h"

namespace tutti::cli {

struct Word {
  std::string_view text;
  int cell = 0;  // How many bars, tabs, commas and semicolons came before it.
};
using Words = std::span<const Word>;

// Splits at blanks and at the punctuation of Markdown and CSV, but not inside "1,024" or "5,63".
void split_words(std::string_view line, std::vector<Word>& words);

struct Number {
  Figure figure;
  bool is_whole = false;  // Written with digits alone.
  bool has_exponent = false;
  bool is_missing = false;  // "N/A"
};

// Reads the number that starts the text, and leaves the rest in it.
std::optional<Number> take_number(std::string_view& text);
std::optional<Number> read_number(std::string_view word);
std::optional<int> read_rank(std::string_view word);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }

// Whatever their case.
constexpr bool same_word(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && !(is_letter(a[i]) && (a[i] ^ b[i]) == ' ')) return false;
  }
  return true;
}

constexpr bool is_one_of(std::string_view word, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (same_word(word, name)) return true;
  }
  return false;
}

// The part of the line from the first word to the last.
inline std::string_view text_of(Words words) {
  if (words.empty()) return {};
  return {words.front().text.data(), words.back().text.data() + words.back().text.size()};
}

}  // namespace tutti::cli
