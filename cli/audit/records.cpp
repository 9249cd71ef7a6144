#include "audit/records.h"

#include <algorithm>

#include "audit/json_values.h"
#include "audit/unknown_fields.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostCsvCells = 128;

// Of the first cell only the last word counts, since a launcher's prefix may share it.
std::vector<std::string> cells_of(Words words, int first_cell) {
  std::vector<std::string> cells;
  for (const Word& word : words) {
    const auto at = size_t(word.cell - first_cell);
    if (at >= kMostCsvCells) continue;
    cells.resize(at + 1);
    cells[at] = (at == 0 || cells[at].empty() ? "" : cells[at] + ' ') + std::string(word.text);
  }
  return cells;
}

std::optional<int> take_rank_count(JsonFields& fields) {
  const double processes = integer_within(fields.take({"ranks", "gpus"}), 1).value_or(0);
  return integer_within(processes * integer_within(fields.take({"gpusperrank"}), 1).value_or(1), 1);
}

bool is_true(const Json& json) {
  return integer_within(json, 0) == 1 || json.boolean() == true ||
         same_word(json.text().value_or(""), "true");
}

}  // namespace

std::optional<CsvHeader> CsvHeader::read(Words words) {
  const auto find = [&](std::initializer_list<std::string_view> names) {
    return std::find_if(words.begin(), words.end(),
                        [&](const Word& word) { return is_one_of(word.text, names); });
  };
  const auto in_place = find({"inplace"});
  if (in_place == words.end()) return std::nullopt;
  const auto first = find({"numCycle", "collective", "name"}), busbw = find({"busbw"});
  if (first == words.end() || busbw == words.end() || busbw->cell == in_place->cell)
    return std::nullopt;
  CsvHeader header;
  header.first_cell_ = words[0].cell;
  header.names_ = cells_of(words, header.first_cell_);
  header.may_omit_nodes_ = find({"nodes"}) == words.end() && find({"rankspernode"}) != words.end();
  return header;
}

std::optional<Json> CsvHeader::read_record(Words words) const {
  const std::vector<std::string> cells = cells_of(words, first_cell_);
  const auto numbers = std::count_if(cells.begin(), cells.end(),
                                     [](auto& cell) { return read_number(cell).has_value(); });
  if (numbers < 3) return std::nullopt;
  // Many versions write a column of nodes before that of ranks, and leave it out of the header.
  const bool has_nodes = may_omit_nodes_ && cells.size() == names_.size() + 1;
  Json record = Json::object();
  size_t cell = 0;
  for (const std::string& name : names_) {
    if (has_nodes && same_word(name, "ranks")) ++cell;
    if (cell >= cells.size() && may_count_errors(name)) return Json::object();
    if (cell < cells.size()) record.add(name, cells[cell++]);
  }
  return cell < cells.size() ? Json::object() : record;
}

void RecordJoiner::add(const Json& record, uint64_t line) {
  JsonFields fields(record);
  auto half = fields.take_leading_columns(line);
  const auto timing = fields.take_timing(fields.take({"time"}));
  if (!half || !timing || !timing->busbw) {
    if (facts_.line == 0) facts_.line = line;
    return facts_.unreadable_rows.add(line, "a record does not have the columns that it should");
  }
  const size_t placement = is_true(fields.take({"inplace"})) ? kInPlace : kOutOfPlace;
  const std::string name = excerpt_of(fields.take({"name", "collective"}).text().value_or(""));
  const std::optional<int> ranks = take_rank_count(fields);
  if (row_ && (name != facts_.name || ranks != facts_.ranks)) end_run();
  if (facts_.line == 0) facts_.line = line;
  facts_.name = name;
  facts_.ranks = ranks;
  fields.report_rest(facts_, line);

  const bool completes_row = row_ && placement == kInPlace && !row_->halves[kInPlace] &&
                             half->same_sweep_as(*row_) && half->bytes.value == row_->bytes.value;
  if (!completes_row) {
    if (row_) sink_.add_row(facts_, *row_);
    row_ = half;
  }
  row_->halves[placement] = timing;
}

void RecordJoiner::end_run() {
  if (facts_.line == 0) return;
  if (row_) sink_.add_row(facts_, *row_);
  sink_.end_run(facts_);
  row_.reset();
  facts_ = {};
}

}  // namespace tutti::cli
