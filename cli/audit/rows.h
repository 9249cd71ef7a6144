// Finding a row among the words of a line.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "audit/columns.h"

namespace tutti::cli {

using HostNames = std::set<std::string, std::less<>>;

// A row that starts "size count type". Log text can break it off, and its numbers then follow on
// later lines.
class TypedRow {
 public:
  // Words before the size are taken for a prefix, such as a timestamp.
  static std::optional<TypedRow> find(Words words, const HostNames& hosts, const Columns* header);

  // False if the line does not continue this row.
  bool extend(Words words, const HostNames& hosts);
  bool is_whole(const Columns* columns) const;
  // Whether the header, if any, can describe this row at all.
  bool fits(const Columns* columns) const;
  // Empty if the row is damaged or cut off.
  std::optional<Row> read(const Columns& columns) const;
  // What the row holds after the last of the columns.
  std::vector<std::string> values_past(const Columns& columns) const;

  std::span<const Number> numbers() const { return numbers_; }

 private:
  void take_root(const Columns* header);

  Row row_;
  std::vector<Number> numbers_;
  std::vector<std::string> last_words_;  // After the numbers.
  size_t prefix_words_ = 0;
  bool has_size_ = false;
};

// The words that end a row, up to a log message that shares its line.
std::vector<std::string> values_before_log(Words words);

// A row of any other table, which ends its line and has a value under each column of its header.
std::optional<Row> read_plain_row(Words words, const Columns& columns);

// A line of nothing but a size, a time and bandwidths.
std::optional<Row> read_bare_row(Words words);

}  // namespace tutti::cli
