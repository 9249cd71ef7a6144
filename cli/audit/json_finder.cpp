#include "audit/json_finder.h"

#include <algorithm>
#include <utility>

#include "audit/words.h"
#include "common/input_error.h"

namespace tutti::cli {
namespace {

constexpr size_t kLargestJsonMib = 32;
constexpr int kDeepestJson = 64;

}  // namespace

bool JsonFinder::read(const Line& line) {
  std::string_view text = line.text;
  const bool continues = depth_ > 0;
  if (std::exchange(at_line_start_, line.is_whole) && continues) {
    text.remove_prefix(std::min(prefix_length_, text.size()));
  }
  bool found_report = false;
  while (depth_ > 0 || start(text, line.number)) {
    if (!scan(text) || (in_string_ && line.is_whole)) {
      if (is_report())
        refuse("line {}: the JSON is malformed or cut off; give the file as the test wrote it",
               line.number);
      depth_ = 0;
      return found_report;
    }
    // Until its first key, an object could be any brace that ends a line.
    if (depth_ > 0) return !awaits_key_;
    const bool ends_report = is_report();
    found_report |= ends_report;
    receive_(object_, first_line_, ends_report);
  }
  return found_report || continues;
}

void JsonFinder::finish() {
  if (depth_ > 0 && is_report())
    refuse(
        "the JSON that starts on line {} is cut off; audit the text that the run printed instead",
        first_line_);
}

bool JsonFinder::start(std::string_view& text, uint64_t line) {
  const size_t brace = text.find('{');
  if (brace == std::string_view::npos) return false;
  // A timestamp or a pod's name before the first line stands before the others too.
  const std::string_view prefix = text.substr(0, brace);
  const bool is_label =
      std::any_of(prefix.begin(), prefix.end(), [](char c) { return is_digit(c) || is_letter(c); });
  if (line != first_line_) prefix_length_ = is_label ? prefix.find_last_not_of(" [") + 1 : 0;
  text.remove_prefix(brace + 1);
  object_ = "{";
  first_line_ = line;
  depth_ = 1;
  awaits_key_ = true;
  in_string_ = escaped_ = false;
  return true;
}

bool JsonFinder::scan(std::string_view& text) {
  size_t length = 0;
  for (; length < text.size() && depth_ > 0; ++length) {
    const char c = text[length];
    if (in_string_) {
      in_string_ = escaped_ || c != '"';
      escaped_ = !escaped_ && c == '\\';
    } else if (awaits_key_ && c != ' ' && c != '\t' && c != '"') {
      return false;
    } else if (c == '{' || c == '[') {
      if (++depth_ > kDeepestJson) return false;
    } else if (c == '}' || c == ']') {
      --depth_;
    } else if (c == '"') {
      in_string_ = true;
      awaits_key_ = false;
    } else if (c != ' ' && !is_digit(c) &&
               std::string_view(",:.-+\tEtruefalsni").find(c) == text.npos) {
      object_ += text.substr(0, length);
      return false;
    }
  }
  object_ += text.substr(0, length);
  text.remove_prefix(length);
  if (object_.size() <= kLargestJsonMib << 20) return true;
  if (is_report())
    refuse("the JSON on line {} is above the limit of {} MiB", first_line_, kLargestJsonMib);
  return false;
}

bool JsonFinder::is_report() const {
  constexpr std::array kKeys{"\"bus_bw\"", "\"busBw\"", "\"nccl_version\"", "\"plateau_busbw\""};
  return std::any_of(kKeys.begin(), kKeys.end(),
                     [&](auto key) { return object_.find(key) != object_.npos; });
}

}  // namespace tutti::cli
