#include "audit/json_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "audit/unknown_fields.h"
#include "audit/words.h"

namespace tutti::cli {
namespace {

void screen_value(RunFacts& facts, uint64_t line, const std::string& name, const Json& value) {
  for (const auto& [key, member] : value.members())
    screen_value(facts, line, fmt::format("{}.{}", name, key), member);
  for (const Json& item : value.items()) screen_value(facts, line, name, item);
  if (!value.members().empty() || !value.items().empty()) return;
  screen_unknown_field(facts, line, name, value.text() ? *value.text() : value.dump());
}

}  // namespace

// Parsing loses trailing zeros, so a value counts as rounded to between two and six decimals.
std::optional<Figure> figure_in(const Json& json) {
  if (const auto text = json.text()) {
    const auto number = read_number(
        std::string_view(*text).substr(std::min(text->find_first_not_of(' '), text->size())));
    return number && !number->is_missing ? std::optional(number->figure) : std::nullopt;
  }
  const auto value = json.number();
  if (!value) return std::nullopt;
  double scale = 100;
  while (scale < 1e6 && std::round(*value * scale) / scale != *value) scale *= 10;
  return Figure{*value, 0.5 / scale};
}

std::optional<int> integer_within(const Json& json, int least) {
  const auto figure = figure_in(json);
  if (!figure || !(figure->value >= least && figure->value <= kMostReportRanks))
    return std::nullopt;
  return int(figure->value);
}

std::optional<size_t> JsonFields::find(std::initializer_list<std::string_view> names) const {
  for (size_t at = 0; at < members_.size(); ++at) {
    if (is_one_of(plain_name_of(members_[at].first), names)) return at;
  }
  return std::nullopt;
}

const Json& JsonFields::take(std::initializer_list<std::string_view> names) {
  static const Json absent;
  const auto at = find(names);
  if (!at) return absent;
  is_taken_[*at] = true;
  return members_[*at].second;
}

std::optional<Row> JsonFields::take_leading_columns(uint64_t line) {
  const auto bytes = figure_in(take({"size"}));
  if (!bytes || !is_row_size(bytes->value)) return std::nullopt;
  Row row;
  row.line = line;
  row.bytes = {bytes->value, 0};
  if (const auto count = figure_in(take({"count"}))) row.count = Figure{count->value, 0};
  row.type = find_element_type(take({"type"}).text().value_or(""));
  row.redop = find_redop(take({"redop"}).text().value_or("")).value_or(Redop::Absent);
  row.root = integer_within(take({"root"}), -1);
  return row;
}

std::optional<Timing> JsonFields::take_timing(const Json& time) {
  const auto time_us = figure_in(time);
  if (!time_us || !std::isfinite(time_us->value) || time_us->value < 0) return std::nullopt;
  Timing timing{*time_us,     figure_in(take({"algbw"})), figure_in(take({"busbw"})),
                std::nullopt, CheckKind::Unchecked,       {}};
  const auto check = find({"wrong", "nwrong", "numwrong", "wrongelts"});
  if (!check) return timing;
  const Json& wrong = members_[*check].second;
  const auto count = figure_in(wrong);
  // Any other value stays among the rest, where it is taken for a possible error.
  is_taken_[*check] = count || wrong.is_null() || wrong.text() == "N/A";
  if (count) {
    timing.check_kind = CheckKind::WrongCount;
    timing.check = *count;
  }
  return timing;
}

void JsonFields::screen_rest(RunFacts& facts, uint64_t line) const {
  for (size_t at = 0; at < members_.size(); ++at) {
    if (!is_taken_[at]) screen_value(facts, line, members_[at].first, members_[at].second);
  }
}

void JsonFields::report_rest(RunFacts& facts, uint64_t line) const {
  screen_rest(facts, line);
  for (size_t at = 0; at < members_.size(); ++at) {
    if (!is_taken_[at]) add_unknown_field(facts, line, members_[at].first, "");
  }
}

}  // namespace tutti::cli
