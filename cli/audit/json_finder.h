// Picks JSON objects out of lines that may hold anything else too.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "audit/lines.h"

namespace tutti::cli {

class JsonFinder {
 public:
  // An object is a report if it has a key of some report's.
  using Receiver = std::function<void(std::string_view object, uint64_t line, bool is_report)>;

  explicit JsonFinder(Receiver receive) : receive_(std::move(receive)) {}

  // False if the line is no JSON. Like finish, throws InputError for a report that breaks off.
  bool read(const Line& line);
  void finish();

 private:
  bool start(std::string_view& text, uint64_t line);
  // Returns false at a character that JSON cannot hold there.
  bool scan(std::string_view& text);
  bool is_report() const;

  Receiver receive_;
  std::string object_;
  uint64_t first_line_ = 0;
  size_t prefix_length_ = 0;
  int depth_ = 0;
  bool awaits_key_ = false, in_string_ = false, escaped_ = false, at_line_start_ = true;
};

}  // namespace tutti::cli
