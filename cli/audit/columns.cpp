#include "audit/columns.h"

#include <algorithm>
#include <cmath>

namespace tutti::cli {
namespace {

constexpr size_t kMostHeaderWords = 128;

std::optional<Column> column_named(std::string_view word) {
  if (is_one_of(word, {"size", "bytes", "nbytes", "msgsize"})) return Column::Size;
  if (is_one_of(word, {"count", "N"})) return Column::Count;
  if (is_one_of(word, {"type", "dtype", "datatype"})) return Column::Type;
  if (is_one_of(word, {"redop", "op"})) return Column::Operator;
  if (same_word(word, "root")) return Column::Root;
  if (is_one_of(word, {"time", "cputime", "latency"})) return Column::Time;
  if (is_one_of(word, {"algbw", "algobw", "alg", "algo", "algorithm"})) return Column::Algbw;
  if (is_one_of(word, {"busbw", "bus"})) return Column::Busbw;
  if (is_one_of(word, {"bw", "bandwidth", "throughput"})) return Column::Unlabelled;
  if (is_one_of(word, {"wrong", "nwrong", "errors"})) return Column::Wrong;
  if (is_one_of(word, {"error", "res"})) return Column::Error;
  return std::nullopt;
}

bool is_filler(std::string_view word) {
  return is_one_of(word, {"out", "of", "in", "place", "oop", "ip", "elements", "avg"});
}

bool is_bandwidth(Column column) { return column >= Column::Algbw && column <= Column::Unlabelled; }

// "oop_time(us)" is three parts. A statistic of iterations, as "i_p99", stays one.
std::vector<Word> parts_of(Words words) {
  std::vector<Word> parts;
  for (Word word : words) {
    while (!word.text.empty()) {
      const size_t end =
          word.text.starts_with("i_") ? word.text.size() : word.text.find_first_of("()[]_-:");
      if (end > 0) parts.push_back({word.text.substr(0, end), word.cell});
      word.text.remove_prefix(end < word.text.size() ? end + 1 : word.text.size());
    }
  }
  return parts;
}

// Sorts the parts of a header, from the name of its size column on, into columns and units.
class HeaderReader {
 public:
  void add(const Word& part) {
    const Column last = all_.empty() ? Column::Other : all_.back();
    const bool starts_cell = part.cell != last_cell_;
    const bool continues_name = is_one_of(previous_, {"alg", "algo", "algorithm", "bus"});
    const bool follows_unit = rate_unit_of(previous_).has_value();
    previous_ = part.text;
    if (last == Column::Size && same_word(part.text, "bytes")) return;
    if (const auto column = column_named(part.text)) {
      if (*column != Column::Unlabelled || !continues_name) push(*column, part);
      columns_.is_cpu_time |= same_word(part.text, "cputime");
      if (same_word(part.text, "res")) columns_.time_unit = 1e3;  // The layout of 2017.
    } else if (columns_.adopt_unit(part.text)) {
      if (rate_unit_of(part.text) && (follows_unit || !is_bandwidth(last)))
        push(Column::Unlabelled, part);
      if (time_unit_of(part.text) && last < Column::Time) push(Column::Time, part);
    } else if (part.text.starts_with("i_")) {
      push(Column::Other, part);
    } else if (!is_filler(part.text)) {
      ++strangers_;
      if (starts_cell) push(Column::Other, part);
    }
  }

  std::optional<Columns> finish() {
    const auto first = std::find_if(all_.begin(), all_.end(), [](Column column) {
      return column >= Column::Time && column != Column::Other;
    });
    columns_.leading.assign(all_.begin(), first);
    columns_.measures.assign(first, all_.end());
    const bool has_bandwidth = std::any_of(first, all_.end(), is_bandwidth);
    const bool is_prose = strangers_ > (has_bandwidth ? all_.size() / 2 : 0);
    if (is_prose || !(has_bandwidth || columns_.has(Column::Time))) return std::nullopt;
    return columns_;
  }

 private:
  void push(Column column, const Word& part) {
    // In "| mean time |" the first word was no column of its own.
    if (part.cell == last_cell_ && all_.back() == Column::Other && column != Column::Other &&
        last_was_stranger_)
      all_.pop_back();
    all_.push_back(column);
    last_cell_ = part.cell;
    last_was_stranger_ = column == Column::Other && !part.text.starts_with("i_");
  }

  Columns columns_;
  std::vector<Column> all_;
  std::string_view previous_;
  int last_cell_ = -1;
  bool last_was_stranger_ = false;
  size_t strangers_ = 0;
};

bool names_size(const Word& word) {
  const std::string_view text = word.text;
  for (size_t at = 0; at + 4 <= text.size(); ++at) {
    if ((text[at] | ' ') == 's' && same_word(text.substr(at, 4), "size")) return true;
    if ((text[at] | ' ') == 'b' && same_word(text.substr(at, 5), "bytes")) return true;
  }
  return false;
}

void set_check(Timing& timing, Column column, const Number& number) {
  const double value = number.figure.value;
  // A count is printed with an exponent only from a million up.
  const bool is_error =
      column == Column::Error || value != std::floor(value) || (number.has_exponent && value < 1e6);
  timing.check = number.figure;
  timing.check_kind = number.is_missing ? CheckKind::Unchecked
                      : is_error        ? CheckKind::LargestError
                                        : CheckKind::WrongCount;
}

}  // namespace

bool Columns::has(Column column) const {
  const std::vector<Column>& among = column < Column::Time ? leading : measures;
  return std::find(among.begin(), among.end(), column) != among.end();
}

size_t Columns::half_length() const {
  const auto second = std::find(measures.begin() + 1, measures.end(), measures.front());
  return second == measures.end() ? whole_length() : size_t(second - measures.begin());
}

size_t Columns::whole_length() const {
  size_t length = measures.size();
  while (measures[length - 1] == Column::Other) --length;
  return length;
}

bool Columns::adopt_unit(std::string_view word) {
  if (word.starts_with('(') && word.ends_with(')')) word = word.substr(1, word.size() - 2);
  const auto size = size_unit_of(word);
  const auto time = time_unit_of(word), rate = rate_unit_of(word);
  size_unit = size.value_or(size_unit);
  time_unit = time.value_or(time_unit);
  rate_unit = rate.value_or(rate_unit);
  return size || time || rate;
}

std::optional<std::array<std::optional<Timing>, 2>> Columns::read_halves(
    std::span<const Number> numbers) const {
  std::array<Timing, 2> timings;
  std::array<size_t, size_t(Column::Other) + 1> seen{};
  for (size_t i = 0; i < std::min(numbers.size(), measures.size()); ++i) {
    const Column column = measures[i];
    const size_t half = seen[size_t(column)]++;
    if (column < Column::Time || column == Column::Other || half > kInPlace) continue;
    Timing& timing = timings[half];
    const Figure rate = numbers[i].figure.times(rate_unit);
    if (column >= Column::Wrong) {
      set_check(timing, column, numbers[i]);
    } else if (column == Column::Time) {
      timing.time_us = numbers[i].figure.times(time_unit);
      if (!std::isfinite(timing.time_us.value) || timing.time_us.value < 0) return std::nullopt;
    } else if (!numbers[i].is_missing) {
      (column == Column::Algbw   ? timing.algbw
       : column == Column::Busbw ? timing.busbw
                                 : timing.unlabelled) = rate;
    }
  }
  const size_t times = seen[size_t(Column::Time)];
  if (times == 0) return std::nullopt;
  return {{timings[0], times > 1 ? std::optional(timings[1]) : std::nullopt}};
}

Words from_size_column(Words words) {
  words =
      words.subspan(size_t(std::find_if(words.begin(), words.end(), names_size) - words.begin()));
  const bool has_numbers =
      std::any_of(words.begin(), words.end(), [](auto& word) { return is_digit(word.text[0]); });
  return words.size() > kMostHeaderWords || has_numbers ? Words() : words;
}

ColumnName read_column_name(Words words) {
  ColumnName name;
  for (const Word& part : parts_of(words)) {
    if (const auto column = column_named(part.text)) {
      if (name.column) continue;
      name.column = column;
      name.keyword = part.text;
    } else if (part.text.starts_with("i_")) {
      name.column = Column::Other;
    } else if (Columns().adopt_unit(part.text)) {
      if (time_unit_of(part.text)) name.column_of_unit = Column::Time;
      if (rate_unit_of(part.text)) name.column_of_unit = Column::Unlabelled;
    } else if (!is_filler(part.text)) {
      name.has_other_words = true;
    }
  }
  return name;
}

std::optional<Columns> read_column_header(Words words) {
  words = from_size_column(words);
  if (words.size() < 2) return std::nullopt;
  HeaderReader reader;
  bool started = false;
  for (const Word& part : parts_of(words)) {
    started = started || column_named(part.text) == Column::Size;
    if (started) reader.add(part);
  }
  return reader.finish();
}

std::optional<Columns> guess_columns(std::span<const Number> numbers) {
  using enum Column;
  const size_t count = numbers.size();
  std::vector<Column> half{Time, Algbw, Busbw, Wrong};
  if (count >= 16) {
    half.insert(half.end(), 4, Other);
  } else if (count == 2) {
    half = {Time, Unlabelled};
  } else if (count == 3 || count == 6) {
    const bool is_check = numbers[2].is_whole || numbers[2].is_missing || numbers[2].has_exponent;
    half = is_check ? std::vector{Time, Unlabelled, Wrong} : std::vector{Time, Algbw, Busbw};
  } else if (count != 4 && count < 8) {
    return std::nullopt;
  }
  Columns columns;
  columns.measures = half;
  if (count > half.size())
    columns.measures.insert(columns.measures.end(), half.begin(), half.end());
  // Only the layout of 2017, in milliseconds, has three decimals beside an error column.
  if (count >= 4 && numbers[3].has_exponent && numbers[0].figure.quantum < 1e-3)
    columns.time_unit = 1e3;
  return columns;
}

std::optional<Figure> size_unit_of(std::string_view word) {
  if (word == "B") return Figure{1, 0};
  const size_t prefix =
      word.empty() ? word.npos : std::string_view("kmgt").find(char(word[0] | ' '));
  if (prefix == word.npos || !is_one_of(word.substr(1), {"", "B", "i", "iB"})) return std::nullopt;
  const double binary = std::pow(1024, prefix + 1), decimal = std::pow(1000, prefix + 1);
  return Figure{binary, same_word(word.substr(1), "B") ? binary - decimal : 0};
}

std::optional<double> time_unit_of(std::string_view word) {
  if (is_one_of(word, {"ns", "nsec"})) return 1e-3;
  if (is_one_of(word, {"us", "usec"})) return 1;
  if (is_one_of(word, {"ms", "msec"})) return 1e3;
  if (is_one_of(word, {"s", "sec", "seconds"})) return 1e6;
  return std::nullopt;
}

std::optional<double> rate_unit_of(std::string_view word) {
  if (word == "Gb/s" || word == "Gbps" || same_word(word, "Gbit/s")) return 0.125;
  if (is_one_of(word, {"GB/s", "GBps", "GBs"})) return 1;
  if (is_one_of(word, {"MB/s", "MBps"})) return 1e-3;
  if (same_word(word, "GiB/s")) return 0x1p30 / 1e9;
  if (same_word(word, "MiB/s")) return 0x1p20 / 1e9;
  return std::nullopt;
}

}  // namespace tutti::cli
