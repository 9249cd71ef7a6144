#include "audit/rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tutti::cli {
namespace {

constexpr size_t kMostRowNumbers = 64;
constexpr size_t kUsualRowNumbers = 8;

// A size or a count, which is exact unless it was written short.
std::optional<Figure> amount_of(const std::optional<Number>& number, Figure unit = {1, 0}) {
  if (!number) return std::nullopt;
  const Figure& figure = number->figure;
  const double value = figure.value * unit.value;
  if (!is_row_size(value)) return std::nullopt;
  const bool is_exact = !number->has_exponent && figure.value == std::floor(figure.value);
  if (!is_exact && !number->has_exponent && unit.value == 1) return std::nullopt;
  return Figure{std::round(value),
                (is_exact ? 0 : figure.quantum * unit.value) + figure.value * unit.quantum};
}

// In "node0:8" or "[rank0]8", a prefix touches the size.
std::string_view after_prefix(std::string_view word) {
  return word.substr(word.find_last_of(":>]") + 1);
}

// A log line starts "host:pid:tid" or "[date", and may touch the last word that a row printed.
std::optional<std::string_view> before_log(std::string_view word, const HostNames& hosts) {
  const size_t end = word.find_first_of(":[");
  if (end == std::string_view::npos) return std::nullopt;
  word = word.substr(0, end);
  for (size_t start = 0; start < std::min<size_t>(word.size(), 16); ++start) {
    if (hosts.contains(word.substr(start))) return word.substr(0, start);
  }
  return word;
}

// Returns the words after them, unless the last number touches what follows it.
Words take_numbers(Words words, const HostNames& hosts, std::vector<Number>& numbers) {
  for (; !words.empty() && numbers.size() < kMostRowNumbers; words = words.subspan(1)) {
    const Word& word = words[0];
    if (const auto number = read_number(word.text)) {
      numbers.push_back(*number);
      continue;
    }
    const auto before = before_log(word.text, hosts);
    std::string_view rest = before.value_or(word.text);
    const auto number = take_number(rest);
    // rccl-tests leaves no blank before an algorithm's name of eight letters or more.
    const bool touches_name = rest.size() >= 8 && rest[0] >= 'A' && rest[0] <= 'Z';
    if (!number || !(before || touches_name)) break;
    numbers.push_back(*number);
    return {};
  }
  return words;
}

std::optional<Redop> redop_starting(std::string_view word) {
  if (const auto redop = find_redop(word)) return redop;
  for (const size_t length : {3, 4, 6}) {
    if (const auto redop = find_redop(word.substr(0, length))) return redop;
  }
  return std::nullopt;
}

// A number, with a unit in the same word or in the next. Advances past both.
template <typename UnitOf, typename Unit>
std::optional<Number> take_with_unit(Words& words, UnitOf unit_of, Unit& unit) {
  std::string_view text = after_prefix(words[0].text);
  const auto number = take_number(text);
  words = words.subspan(1);
  if (!number) return std::nullopt;
  const bool is_apart = text.empty() && !words.empty();
  const auto named = unit_of(is_apart ? words[0].text : text);
  if (!named) return text.empty() ? number : std::nullopt;
  if (is_apart) words = words.subspan(1);
  unit = *named;
  return number;
}

bool take_leading(Words& words, Column column, Figure size_unit, Row& row) {
  if (column == Column::Size) {
    const auto number = take_with_unit(words, size_unit_of, size_unit);
    const auto bytes = amount_of(number, size_unit);
    row.bytes = bytes.value_or(Figure{});
    return bytes.has_value();
  }
  const std::string_view text = words[0].text;
  words = words.subspan(1);
  if (column == Column::Count) row.count = amount_of(read_number(text));
  if (column == Column::Type) row.type = find_element_type(text);
  if (column == Column::Operator) row.redop = find_redop(text).value_or(Redop::Absent);
  if (column == Column::Root) row.root = read_rank(text).value_or(-1);
  return true;
}

std::optional<Row> read_plain_row_from(Words words, const Columns& columns) {
  Row row;
  for (const Column column : columns.leading) {
    if (words.empty() || !take_leading(words, column, columns.size_unit, row)) return std::nullopt;
  }
  std::vector<Number> numbers;
  for (const Column column : std::span(columns.measures).first(columns.whole_length())) {
    if (words.empty()) return std::nullopt;
    const double usual = column == Column::Time ? columns.time_unit : columns.rate_unit;
    double unit = usual;
    const auto number =
        take_with_unit(words, column == Column::Time ? time_unit_of : rate_unit_of, unit);
    if (!number && column != Column::Other) return std::nullopt;
    numbers.push_back(number.value_or(Number{}));
    numbers.back().figure = numbers.back().figure.times(unit / usual);
  }
  const auto halves = columns.read_halves(numbers);
  const bool ends_line = words.empty() || columns.whole_length() < columns.measures.size();
  if (!halves || !ends_line) return std::nullopt;
  row.halves = *halves;
  return row;
}

}  // namespace

std::optional<TypedRow> TypedRow::find(Words words, const HostNames& hosts, const Columns* header) {
  for (size_t at = 1; at < words.size(); ++at) {
    if (!is_letter(words[at].text[0]) || !is_digit(words[at - 1].text[0])) continue;
    const auto before = before_log(words[at].text, hosts);
    TypedRow found;
    found.row_.type = find_element_type(before.value_or(words[at].text));
    // An operator after it shows that the word is a type, though a new one.
    const bool has_redop = at + 1 < words.size() && find_redop(words[at + 1].text);
    if (found.row_.type == nullptr && (header == nullptr || !has_redop)) continue;
    Words rest = words.subspan(before ? words.size() : at + 1);
    if (const auto redop = rest.empty() ? std::nullopt : redop_starting(rest[0].text)) {
      found.row_.redop = *redop;
      rest = rest.subspan(find_redop(rest[0].text) ? 1 : rest.size());
    }
    found.last_words_ = values_before_log(take_numbers(rest, hosts, found.numbers_));
    const auto bytes =
        at < 2 ? std::nullopt : amount_of(read_number(after_prefix(words[at - 2].text)));
    found.row_.count = amount_of(read_number(words[at - 1].text));
    found.row_.bytes = bytes.value_or(Figure{});
    found.has_size_ = bytes && found.row_.count;
    found.prefix_words_ = at - std::min<size_t>(at, 2);
    const bool starts_like_row =
        found.has_size_ && (found.row_.redop != Redop::Absent || header != nullptr);
    if (found.numbers_.size() < 4 && !starts_like_row) continue;
    found.take_root(header);
    return found;
  }
  return std::nullopt;
}

// Long times are whole numbers too, so the count of numbers tells a root from a time.
void TypedRow::take_root(const Columns* header) {
  if (numbers_.empty() || !numbers_[0].is_whole) return;
  const double value = numbers_[0].figure.value;
  const size_t count = numbers_.size();
  const bool is_root = header == nullptr
                           ? count % 4 == 1 || count == 7
                           : header->has(Column::Root) && count != header->half_length() &&
                                 count != header->measures.size();
  if (!(is_root || value == -1) || std::abs(value) >= kMostReportRanks) return;
  row_.root = int(value);
  numbers_.erase(numbers_.begin());
}

bool TypedRow::extend(Words words, const HostNames& hosts) {
  if (words.size() <= prefix_words_) return false;
  words = words.subspan(prefix_words_);
  if (!read_number(words[0].text)) return false;
  std::vector<Number> more;
  const Words rest = take_numbers(words, hosts, more);
  // Numbers that lead into a sentence are no part of a row.
  const bool leads_into_words = more.size() < words.size() && more.size() < 4;
  if (leads_into_words || numbers_.size() + more.size() > kMostRowNumbers) return false;
  numbers_.insert(numbers_.end(), more.begin(), more.end());
  last_words_ = values_before_log(rest);
  return true;
}

bool TypedRow::is_whole(const Columns* columns) const {
  return numbers_.size() >= std::max(kUsualRowNumbers, columns ? columns->whole_length() : 0);
}

bool TypedRow::fits(const Columns* columns) const {
  return columns != nullptr && columns->has(Column::Time) &&
         numbers_.size() <= columns->measures.size();
}

std::optional<Row> TypedRow::read(const Columns& columns) const {
  if (!has_size_ ||
      (numbers_.size() < columns.whole_length() && numbers_.size() != columns.half_length())) {
    return std::nullopt;
  }
  const auto halves = columns.read_halves(numbers_);
  if (!halves) return std::nullopt;
  Row row = row_;
  row.halves = *halves;
  return row;
}

std::vector<std::string> TypedRow::values_past(const Columns& columns) const {
  std::vector<std::string> values;
  for (size_t at = columns.measures.size(); at < numbers_.size(); ++at) {
    const Number& number = numbers_[at];
    values.push_back(number.is_missing ? "N/A" : fmt::format("{}", number.figure.value));
  }
  values.insert(values.end(), last_words_.begin(), last_words_.end());
  return values;
}

std::vector<std::string> values_before_log(Words words) {
  std::vector<std::string> values;
  for (const Word& word : words.first(std::min(words.size(), kMostRowNumbers))) {
    const std::string_view text = word.text;
    if (text.find(':') != text.npos && text.find_first_not_of("0123456789:.") == text.npos)
      continue;  // The second half of a date and time.
    if (text.find_first_of(":[") < text.size() - 1) break;
    values.emplace_back(text);
  }
  return values;
}

std::optional<Row> read_plain_row(Words words, const Columns& columns) {
  const size_t least = columns.leading.size() + columns.whole_length();
  // With a unit after each value, a row has twice as many words as columns.
  const size_t most = 2 * (columns.leading.size() + columns.measures.size());
  for (size_t length = std::min(words.size(), most); length >= least; --length) {
    if (const auto row = read_plain_row_from(words.last(length), columns)) return row;
  }
  return std::nullopt;
}

std::optional<Row> read_bare_row(Words words) {
  if (words.size() < 3 || words.size() > 5) return std::nullopt;
  std::vector<Number> numbers;
  take_numbers(words.subspan(1), {}, numbers);
  auto columns = numbers.size() + 1 == words.size() ? guess_columns(numbers) : std::nullopt;
  if (!columns) return std::nullopt;
  columns->leading = {Column::Size};
  return read_plain_row_from(words, *columns);
}

}  // namespace tutti::cli
