// The columns of a table: from its header, or from the look of a row where there is none.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "audit/words.h"

namespace tutti::cli {

enum class Column : uint8_t {
  Size,
  Count,
  Type,
  Operator,
  Root,
  Time,
  Algbw,
  Busbw,
  Unlabelled,
  Wrong,
  Error,

  Other,
};

struct Columns {
  std::vector<Column> leading;   // From the size up to the first measure.
  std::vector<Column> measures;  // The second of a kind belongs to the in-place half.
  Figure size_unit{1, 0};
  double time_unit = 1, rate_unit = 1;  // In us and GB/s.
  bool is_cpu_time = false;

  bool has(Column column) const;
  // How many numbers make the first half of a row, and the whole of it.
  size_t half_length() const;
  size_t whole_length() const;

  // Takes up a word such as "(ms)". False if it is no unit.
  bool adopt_unit(std::string_view word);
  // Empty if a measure that a half needs is missing.
  std::optional<std::array<std::optional<Timing>, 2>> read_halves(
      std::span<const Number> numbers) const;
};

// What the heading of one column says.
struct ColumnName {
  std::optional<Column> column;
  std::string_view keyword;  // The word that names it.
  std::optional<Column> column_of_unit;
  bool has_other_words = false;  // As "min" in min_time.
};
ColumnName read_column_name(Words words);

// Empty if the line cannot be a header.
Words from_size_column(Words words);
std::optional<Columns> read_column_header(Words words);
std::optional<Columns> guess_columns(std::span<const Number> numbers);

// People write MB for 10^6 bytes and for 2^20, so its quantum covers both.
std::optional<Figure> size_unit_of(std::string_view word);
std::optional<double> time_unit_of(std::string_view word);
std::optional<double> rate_unit_of(std::string_view word);

}  // namespace tutti::cli
