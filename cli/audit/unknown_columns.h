// Takes the columns that the audit does not know out of a table's header and rows, so that what is
// left reads like any other table. A table with cells may have its columns in any order.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "audit/columns.h"

namespace tutti::cli {

class UnknownColumns {
 public:
  struct Value {
    std::string_view name, text;
  };

  // Empty if the line is no header, or if blanks part its columns and all of them are known.
  static std::optional<UnknownColumns> find(Words header);

  const Columns& known_columns() const { return known_columns_; }

  // Sorts a row's words into the three. False if they do not line up with the header.
  bool split(Words row, std::vector<Word>& known, std::vector<Value>& unknown,
             std::vector<Word>& unnamed) const;
  // For words that do not line up: whether most of their cells are still those of a row. A row
  // with a type is left to its own reader, which can mend it.
  bool is_damaged_row(Words words) const;
  // Empty if there is none.
  std::string_view column_that_may_count_errors() const;

 private:
  struct Field {
    std::string name;
    int position;  // In cells, or else in words, from the size. It is negative before that.
    std::optional<Column> column;  // Empty if unknown.
  };

  Words words_at(Words row, int position) const;
  bool lines_up(Words row, int size_position, bool needs_checks) const;
  std::optional<int> find_size_position(Words row) const;

  std::vector<Field> fields_;
  Columns known_columns_;
  std::optional<int> size_cell_;  // Empty where only blanks part the columns.
};

}  // namespace tutti::cli
