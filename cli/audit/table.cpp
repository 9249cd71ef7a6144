#include "audit/table.h"

#include <algorithm>
#include <utility>

namespace tutti::cli {
namespace {

constexpr size_t kMostHosts = 4096, kLongestHostName = 255, kMostBareRows = 20'000;

// No factor is below 1/2 or above 2, so other numbers are not a size, a time and a bandwidth.
bool could_be_a_measurement(const Row& row) {
  const Timing& timing = *row.halves[kOutOfPlace];
  const Figure printed = timing.unlabelled.value_or(timing.algbw.value_or(Figure{-1, 0}));
  const double plain = row.bytes.value / timing.time_us.value / 1e3;
  return printed.quantum < 0.5 && printed.high() > 0.45 * plain && printed.low() < 2.1 * plain;
}

}  // namespace

void TableReader::add_host(std::string_view name) {
  if (hosts_.size() < kMostHosts && name.size() <= kLongestHostName) hosts_.emplace(name);
}

void TableReader::set_header(Columns header, std::optional<UnknownColumns> unknown,
                             bool is_in_place_only) {
  unknown_columns_ = std::move(unknown);
  header_ = std::move(header);
  is_in_place_only_ = is_in_place_only;
}

const Columns* TableReader::known_columns() const {
  return header_ ? &*header_ : guessed_ ? &*guessed_ : nullptr;
}

bool TableReader::read(const Line& line, Words words) {
  if (!unknown_columns_ ||
      !unknown_columns_->split(words, known_words_, unknown_values_, unnamed_words_)) {
    if (!unknown_columns_ || !unknown_columns_->is_damaged_row(words))
      return read_known_columns(line, words);
    return listener_.on_unreadable_row(line.number, line.text), true;
  }
  flush();
  lined_up_line_ = line.number;
  if (!read_known_columns(line, known_words_)) listener_.on_unreadable_row(line.number, line.text);
  for (const UnknownColumns::Value& value : unknown_values_)
    listener_.on_unknown_value(line.number, value);
  deliver_unnamed(values_before_log(unnamed_words_), line.number);
  return true;
}

bool TableReader::read_known_columns(const Line& line, Words words) {
  if (header_ && words.back().text.ends_with(')') && !has_rows_) {
    for (const Word& word : words) {
      if (word.text.starts_with('(')) header_->adopt_unit(word.text);
    }
  }
  const bool is_plain = header_ && !(header_->has(Column::Count) && header_->has(Column::Type));
  auto typed = TypedRow::find(words, hosts_, is_plain || !header_ ? nullptr : &*header_);
  if (is_plain && (!typed || header_->has(Column::Type))) {
    if (const auto row = read_plain_row(words, *header_)) return deliver(*row, line.number), true;
    const bool has_size = is_digit(words[0].text[0]) && read_number(words[0].text);
    if (!typed && has_rows_ && has_size && words.size() > 1 && is_digit(words[1].text[0])) {
      return listener_.on_unreadable_row(line.number, line.text), true;
    }
  }
  if (typed) {
    flush();
    waiting_ = std::move(typed);
    waiting_line_ = line.number;
    waiting_text_ = line.text;
  } else if (!waiting_ || !waiting_->extend(words, hosts_)) {
    auto bare =
        has_rows_ || bare_rows_.size() == kMostBareRows ? std::nullopt : read_bare_row(words);
    if (bare) bare_rows_.emplace_back(*bare).line = line.number;
    return false;
  }
  if (waiting_->is_whole(known_columns())) flush();
  return true;
}

void TableReader::flush() {
  if (!waiting_) return;
  const TypedRow typed = *std::exchange(waiting_, std::nullopt);
  const Columns* columns = known_columns();
  if (!typed.fits(columns)) {
    guessed_ = guess_columns(typed.numbers());
    columns = guessed_ ? &*guessed_ : nullptr;
  }
  const auto row = columns == nullptr ? std::nullopt : typed.read(*columns);
  // One half alone is a whole row only where no earlier row had two.
  const size_t halves = row && row->halves[kInPlace] ? 2 : 1;
  if (!row || halves < most_halves_)
    return listener_.on_unreadable_row(waiting_line_, waiting_text_);
  most_halves_ = halves;
  deliver(*row, waiting_line_);
  deliver_unnamed(typed.values_past(*columns), waiting_line_);
}

void TableReader::deliver_unnamed(const std::vector<std::string>& values, uint64_t line) const {
  for (size_t at = 0; at < values.size(); ++at)
    listener_.on_unknown_value(line, {"unnamed column " + std::to_string(at + 1), values[at]});
}

void TableReader::deliver(Row row, uint64_t line) {
  row.line = line;
  if (is_in_place_only_ && !row.halves[kInPlace]) std::swap(row.halves[0], row.halves[1]);
  has_rows_ = true;
  listener_.on_row(row);
  if (!unknown_columns_ || line == lined_up_line_) return;
  if (const auto name = unknown_columns_->column_that_may_count_errors(); !name.empty()) {
    listener_.on_unknown_value(line, {name, "not to be found in this row"});
  }
}

void TableReader::close() {
  flush();
  const auto likely = std::count_if(bare_rows_.begin(), bare_rows_.end(), could_be_a_measurement);
  if (!has_rows_ && size_t(likely) * 2 > bare_rows_.size()) {
    for (const Row& row : bare_rows_) listener_.on_row(row);
  }
  bare_rows_.clear();
  header_.reset();
  unknown_columns_.reset();
  guessed_.reset();
  is_in_place_only_ = has_rows_ = false;
  most_halves_ = 0;
}

}  // namespace tutti::cli
