// From the bytes of a report to lines of UTF-8, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "plugin/text_decoder.h"

namespace tutti::cli {

struct Line {
  std::string_view text;
  uint64_t number = 0;
  bool is_whole = true;  // A very long line comes in pieces, and only the last one ends it.
};

class LineSplitter {
 public:
  explicit LineSplitter(std::function<void(const Line&)> receive) : receive_(std::move(receive)) {}

  // Throws InputError for a compressed file, or one that is not text.
  void feed(std::string_view bytes);
  void finish();

 private:
  void decode(std::string_view bytes, bool is_last);
  void split(std::string_view text);
  void deliver(bool is_whole);

  std::function<void(const Line&)> receive_;
  TextDecoder decoder_{StrayBytes::Replace};
  std::string line_;
  uint64_t number_ = 1;
  bool at_start_ = true, after_return_ = false;
};

// Removes what terminals, launchers and editors add: colour codes, rank tags, unusual blanks.
void scrub_line(std::string_view text, std::string& clean);

}  // namespace tutti::cli
