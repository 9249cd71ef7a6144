#include "audit/unknown_columns.h"

#include <algorithm>

#include "audit/unknown_fields.h"

namespace tutti::cli {
namespace {

struct Heading {
  Words words;
  ColumnName name;
  int position;
};

bool is_check(std::optional<Column> column) {
  return column == Column::Wrong || column == Column::Error;
}

// Where only blanks part the columns, "bus bw (GB/s)" is still one heading.
bool continues_heading(const Word& word, const Word& before) {
  const ColumnName name = read_column_name({&word, 1});
  if (name.column == Column::Unlabelled && !name.has_other_words) {
    return is_one_of(before.text, {"alg", "algo", "algorithm", "bus"});
  }
  return word.text.starts_with('(') || (!name.column && !name.has_other_words);
}

// Alone, as in rccl-tests, "algo" heads the name of an algorithm and no bandwidth.
bool names_an_algorithm(Words heading) {
  return is_one_of(text_of(heading), {"algo", "algorithm"});
}

std::vector<Heading> headings_of(Words words, bool has_cells) {
  std::vector<Heading> headings;
  for (size_t start = 0, end = 1; start < words.size(); start = end++) {
    while (end < words.size() && (has_cells ? words[end].cell == words[start].cell
                                            : continues_heading(words[end], words[end - 1]))) {
      ++end;
    }
    const Words heading = words.subspan(start, end - start);
    ColumnName name = read_column_name(heading);
    if (!name.column) name.column = name.column_of_unit;
    if (names_an_algorithm(heading)) name.column.reset();
    headings.push_back(
        {heading, name, has_cells ? heading[0].cell - words[0].cell : int(headings.size())});
  }
  return headings;
}

// What stands before the size may be a launcher's prefix, so only a telling name counts there.
void add_headings_before(Words before, std::optional<int> size_cell,
                         std::vector<Heading>& headings) {
  std::vector<Heading> added;
  for (size_t at = 0; at < before.size(); ++at) {
    const Words word = before.subspan(at, 1);
    const int position = size_cell ? word[0].cell - *size_cell : int(at) - int(before.size());
    if (position == 0) break;
    const bool starts_cell = size_cell && (at == 0 || before[at - 1].cell != word[0].cell);
    size_t end = at + 1;
    while (starts_cell && end < before.size() && before[end].cell == word[0].cell) ++end;
    const Words cell = before.subspan(at, end - at);
    const ColumnName name = read_column_name(cell);
    if (starts_cell && name.column && !name.has_other_words && !names_an_algorithm(cell)) {
      added.push_back({cell, name, position});
      at = end - 1;
    } else if (may_count_errors(word[0].text)) {
      added.push_back({word, {}, position});
    }
  }
  headings.insert(headings.begin(), added.begin(), added.end());
}

// Beside "time" and "#wrong", the headings "min_time" and "errors" name something else.
bool is_outranked(const Heading& heading, const std::vector<Heading>& all, bool has_cells) {
  const ColumnName& name = heading.name;
  return std::any_of(all.begin(), all.end(), [&](const Heading& each) {
    const ColumnName& other = each.name;
    if (&each == &heading || other.has_other_words || !other.column) return false;
    if (name.column < Column::Time && each.position < heading.position &&
        (other.column == name.column || (other.column == Column::Time && !has_cells))) {
      return true;
    }
    if (is_check(name.column) && other.keyword.ends_with("wrong")) {
      return name.has_other_words || !name.keyword.ends_with("wrong");
    }
    const bool is_other_rate = name.column == Column::Unlabelled && other.column == Column::Busbw;
    return name.has_other_words && (other.column == name.column || is_other_rate);
  });
}

bool starts_with_number(const Word& word) {
  std::string_view text = word.text;
  return take_number(text).has_value();
}

bool could_be_value_of(Column column, Words words) {
  if (words.empty()) return false;
  if (column == Column::Size)
    return is_digit(words.back().text.back()) ||
           std::any_of(words.begin(), words.end(), starts_with_number);
  if (column == Column::Type || column == Column::Operator) return is_letter(words[0].text[0]);
  return starts_with_number(words[0]);
}

}  // namespace

std::optional<UnknownColumns> UnknownColumns::find(Words header) {
  const Words words = from_size_column(header);
  if (words.empty()) return std::nullopt;
  UnknownColumns found;
  const bool has_cells = words.back().cell >= words[0].cell + 2 ||
                         (words.size() <= 3 && header.back().cell >= header[0].cell + 2);
  if (has_cells) found.size_cell_ = words[0].cell;
  std::vector<Heading> headings = headings_of(words, has_cells);
  add_headings_before(header.first(header.size() - words.size()), found.size_cell_, headings);
  std::vector<std::pair<const Heading*, bool>> sorted;
  for (const Heading& heading : headings) {
    sorted.emplace_back(&heading,
                        heading.name.column && !is_outranked(heading, headings, has_cells));
  }
  // The readers of rows expect the size first, and the measures last.
  const auto place_of = [](const auto& entry) {
    return std::min(entry.first->name.column.value_or(Column::Time), Column::Time);
  };
  if (has_cells) {
    std::stable_sort(sorted.begin(), sorted.end(),
                     [&](auto& a, auto& b) { return place_of(a) < place_of(b); });
  }
  std::vector<Word> known;
  for (const auto& [heading, is_known] : sorted) {
    if (is_known) known.insert(known.end(), heading->words.begin(), heading->words.end());
    found.fields_.push_back({std::string(text_of(heading->words)), heading->position,
                             is_known ? heading->name.column : std::nullopt});
  }
  if (!has_cells && known.size() == words.size() && headings[0].position == 0) return std::nullopt;
  const auto columns = read_column_header(known);
  if (!columns || !columns->has(Column::Time)) return std::nullopt;
  // Without its other words, a sentence about sizes and times would pass for a header.
  const bool is_surely_a_header =
      columns->has(Column::Busbw) &&
      (has_cells || columns->has(Column::Type) || columns->has(Column::Algbw)) &&
      !text_of(words).ends_with('.');
  if (!is_surely_a_header && !read_column_header(header)) return std::nullopt;
  found.known_columns_ = *columns;
  return found;
}

Words UnknownColumns::words_at(Words row, int position) const {
  if (!size_cell_) {
    return position >= 0 && size_t(position) < row.size() ? row.subspan(size_t(position), 1)
                                                          : Words();
  }
  const auto [first, last] =
      std::equal_range(row.begin(), row.end(), Word{{}, position},
                       [](const Word& a, const Word& b) { return a.cell < b.cell; });
  return {first, last};
}

bool UnknownColumns::lines_up(Words row, int size_position, bool needs_checks) const {
  return std::all_of(fields_.begin(), fields_.end(), [&](const Field& field) {
    const Words words = words_at(row, size_position + field.position);
    if (!needs_checks && is_check(field.column)) return words.size() <= 1;
    if (field.column) return could_be_value_of(*field.column, words);
    return size_cell_ || field.position < 0 || !words.empty();  // Only a cell can be empty.
  });
}

std::optional<int> UnknownColumns::find_size_position(Words row) const {
  if (size_cell_) {
    // A header's leading '#' may have got a cell of its own.
    for (const int shift : {0, -1, 1}) {
      if (lines_up(row, *size_cell_ + shift, true)) return *size_cell_ + shift;
    }
    return lines_up(row, *size_cell_, false) ? size_cell_ : std::nullopt;
  }
  // From the right, since a prefix may hold numbers too. A last unknown value, such as a date and
  // time, may take several words.
  const int last = int(row.size()) - 1 - fields_.back().position;
  for (int position = last; position >= (fields_.back().column ? std::max(last, 0) : 0);
       --position) {
    if (lines_up(row, position, true)) return position;
  }
  return std::nullopt;
}

bool UnknownColumns::split(Words row, std::vector<Word>& known, std::vector<Value>& unknown,
                           std::vector<Word>& unnamed) const {
  known.clear();
  unknown.clear();
  unnamed.clear();
  const auto size_position = find_size_position(row);
  if (!size_position) return false;
  for (const Field& field : fields_) {
    const Words words = words_at(row, *size_position + field.position);
    if (is_check(field.column) && !could_be_value_of(*field.column, words)) {
      // Such as an empty cell, or "FAILED".
      known.push_back({"N/A", *size_position + field.position});
      if (!words.empty()) unknown.push_back({field.name, text_of(words)});
    } else if (field.column) {
      known.insert(known.end(), words.begin(), words.end());
    } else if (std::none_of(words.begin(), words.end(),
                            [&](auto& word) { return word.text == field.name; })) {
      unknown.push_back({field.name, text_of(words)});
    }
  }
  for (size_t at = 0; at < row.size(); ++at) {
    const int position = (size_cell_ ? row[at].cell : int(at)) - *size_position;
    const auto is_there = [&](const Field& field) { return field.position == position; };
    if (position > 0 && std::none_of(fields_.begin(), fields_.end(), is_there))
      unnamed.push_back(row[at]);
  }
  return true;
}

bool UnknownColumns::is_damaged_row(Words words) const {
  if (!size_cell_ || known_columns_.has(Column::Type)) return false;
  const auto is_known = [](const Field& field) { return field.column.has_value(); };
  const auto holds_value = [&](const Field& field) {
    return is_known(field) &&
           could_be_value_of(*field.column, words_at(words, *size_cell_ + field.position));
  };
  return 2 * std::count_if(fields_.begin(), fields_.end(), holds_value) >
         std::count_if(fields_.begin(), fields_.end(), is_known);
}

std::string_view UnknownColumns::column_that_may_count_errors() const {
  for (const Field& field : fields_) {
    if (!field.column && field.position > 0 && may_count_errors(field.name)) return field.name;
  }
  return {};
}

}  // namespace tutti::cli
