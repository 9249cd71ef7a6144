// The table of one run: its column header and its rows.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "audit/lines.h"
#include "audit/rows.h"
#include "audit/unknown_columns.h"

namespace tutti::cli {

class TableReader {
 public:
  struct Listener {
    std::function<void(const Row&)> on_row;
    std::function<void(uint64_t line, std::string_view text)> on_unreadable_row;
    std::function<void(uint64_t line, const UnknownColumns::Value&)> on_unknown_value;
  };

  explicit TableReader(Listener listener) : listener_(std::move(listener)) {}

  void add_host(std::string_view name);
  void set_header(Columns header, std::optional<UnknownColumns> unknown, bool is_in_place_only);
  bool has_header() const { return header_.has_value(); }

  // False if the line is no part of the table.
  bool read(const Line& line, Words words);
  // Delivers a row that was waiting for more numbers.
  void flush();
  // Also forgets the header.
  void close();

 private:
  bool read_known_columns(const Line& line, Words words);
  const Columns* known_columns() const;
  void deliver(Row row, uint64_t line);
  void deliver_unnamed(const std::vector<std::string>& values, uint64_t line) const;

  Listener listener_;
  HostNames hosts_;
  std::optional<Columns> header_, guessed_;
  std::optional<UnknownColumns> unknown_columns_;
  std::vector<Word> known_words_, unnamed_words_;
  std::vector<UnknownColumns::Value> unknown_values_;
  uint64_t lined_up_line_ = 0;  // The latest whose unknown values were found.
  bool is_in_place_only_ = false;
  size_t most_halves_ = 0;
  bool has_rows_ = false;
  std::optional<TypedRow> waiting_;
  uint64_t waiting_line_ = 0;
  std::string waiting_text_;
  std::vector<Row> bare_rows_;  // Believed only where there is no other row.
};

}  // namespace tutti::cli
