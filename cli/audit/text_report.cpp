#include "audit/text_report.h"

#include <algorithm>
#include <utility>

#include "audit/unknown_fields.h"

namespace tutti::cli {
namespace {

bool starts_with_words(Words words, std::initializer_list<std::string_view> starts) {
  return words.size() >= starts.size() &&
         std::equal(starts.begin(), starts.end(), words.begin(),
                    [](auto start, const Word& word) { return word.text.starts_with(start); });
}

std::string_view word_after(Words words, std::string_view key) {
  for (size_t at = 0; at + 1 < words.size(); ++at) {
    if (words[at].text == key) return words[at + 1].text;
  }
  return {};
}

bool has_word(Words words, std::string_view text) {
  return std::any_of(words.begin(), words.end(), [&](auto& word) { return word.text == text; });
}

bool is_failure_message(Words words) {
  if (starts_with_words(words, {"Segmentation", "fault"})) return true;
  return words[0].text == "Test" && words.size() > 2 &&
         (words[1].text == "failure" || words[1].text == "timeout" || words[2].text == "failure");
}

// How Open MPI, Slurm and MPICH say that a job was killed.
bool is_death_notice(Words words) {
  return starts_with_words(words, {"exited", "on", "signal"}) ||
         starts_with_words(words, {"CANCELLED", "AT"}) ||
         starts_with_words(words, {"BAD", "TERMINATION"});
}

// Healthy logs have such words too, so they count only in a run that never reaches its footer.
bool may_tell_of_a_death(Words words) {
  return is_one_of(words[0].text, {"signal", "killed", "aborted", "terminated", "dumped)",
                                   "non-zero", "(exitcode:"}) ||
         starts_with_words(words, {"srun", "error"}) ||
         starts_with_words(words, {"slurmstepd", "error"});
}

// Such a line holds nothing of a report after its "host:pid:tid", and a debug log is little else.
std::string_view before_log_message(std::string_view text) {
  for (size_t at = text.find("CCL "); at != text.npos; at = text.find("CCL ", at + 1)) {
    const std::string_view level = text.substr(at + 4, 4);
    if (at > 0 && (level == "INFO" || level == "WARN" || level == "TRAC"))
      return text.substr(0, at + 3);
  }
  return text;
}

}  // namespace

TextReportReader::TextReportReader(ReportSink& sink, RecordJoiner& records)
    : sink_(sink),
      table_({[this](const Row& row) { add_row(row); },
              [this](uint64_t line, std::string_view text) {
                enter(Part::Rows);
                run_.facts.unreadable_rows.add(line, text);
              },
              [this](uint64_t line, const UnknownColumns::Value& value) {
                add_unknown_field(run_.facts, line, value.name, value.text);
              }}),
      records_(records) {}

void TextReportReader::read(const Line& line) {
  line_ = line.number;
  split_words(before_log_message(line.text), words_);
  if (words_.empty()) return;
  if (const auto record = csv_header_ ? csv_header_->read_record(words_) : std::nullopt) {
    finish();
    return records_.add(*record, line_);
  }
  if (read_statement(words_) || table_.read(line, words_) || read_header(words_)) return;
  for (const Word& word : words_) note_hint(word.text);
}

void TextReportReader::finish() {
  table_.close();
  end_run();
}

// A part that comes out of order starts the next run.
void TextReportReader::enter(Part part) {
  if (part != Part::Rows && (run_.part >= Part::Rows || part == Part::Footer)) table_.close();
  if (part != Part::Rows) table_.flush();
  const bool repeats = part == run_.part && part <= Part::Parameters;
  const bool follows_failure = part <= Part::Parameters && run_.facts.failures.count > 0;
  if (part < run_.part || repeats || follows_failure) {
    if (part != Part::Rows) table_.close();
    end_run();
  }
  if (run_.part == Part::None) {
    records_.end_run();
    if (run_.facts.line == 0) run_.facts.line = line_;
  }
  if (run_.part < Part::Rows) {
    run_.facts.mentioned |= std::exchange(mentioned_, {});
    if (!library_.empty()) run_.facts.library = std::exchange(library_, {});
  }
  run_.part = part;
  run_.was_announced |= part <= Part::Parameters;
}

void TextReportReader::end_run() {
  RunFacts& facts = run_.facts;
  if (run_.rows > 0 || run_.was_announced || facts.checks_failed || facts.average_failed ||
      facts.failures.count + facts.unreadable_rows.count > 0) {
    if (run_.part != Part::Footer && facts.failures.count == 0) facts.failures = run_.deaths;
    records_.end_run();
    sink_.end_run(facts);
  }
  run_ = {};
}

void TextReportReader::add_row(const Row& row) {
  // Tables pasted one after another, with neither header nor footer, part where the sizes restart.
  const Row& first = run_.first_row;
  const bool restarts = run_.rows > 1 && row.bytes.value <= first.bytes.value &&
                        first.bytes.value < run_.last_bytes && row.same_sweep_as(first);
  if (restarts && !table_.has_header() && !run_.facts.ranks && !run_.was_announced) end_run();
  enter(Part::Rows);
  run_.facts.line = std::min(run_.facts.line, row.line);
  if (run_.rows++ == 0) run_.first_row = row;
  run_.last_bytes = row.bytes.value;
  sink_.add_row(run_.facts, row);
}

void TextReportReader::add_failure(Words words) {
  RunFacts& facts = run_.facts;
  if (facts.line == 0) facts.line = line_;
  if (run_.part == Part::None) facts.mentioned |= std::exchange(mentioned_, {});
  facts.failures.add(line_, text_of(words));
  // The trace passes through the collective's own source file.
  const std::string_view place = words.back().text;
  if (const auto benchmark = find_benchmark(place.substr(0, place.find(".cu")))) {
    facts.mentioned.set(size_t(*benchmark));
  }
}

bool TextReportReader::read_statement(Words words) {
  if (run_.part == Part::Footer && words[0].text == "error:" && words.size() > 1) {
    run_.facts.last_warning = excerpt_of(text_of(words.subspan(1)));
    return true;
  }
  for (const Words line = words; !words.empty(); words = words.subspan(1)) {
    if (run_.part != Part::None && may_tell_of_a_death(words))
      run_.deaths.add(line_, text_of(line));
    if (!is_letter(words[0].text[0])) continue;
    if (const bool is_death = is_death_notice(words); is_death || is_failure_message(words)) {
      add_failure(is_death ? line : words);
      return true;
    }
    if (read_name(words) || read_parameters(words) || read_rank_line(words) || read_footer(words)) {
      return true;
    }
  }
  return false;
}

bool TextReportReader::read_name(Words words) {
  if (words[0].text == "Library:" && words.size() > 1) {
    library_ = excerpt_of(text_of(words.subspan(1)));
    return true;
  }
  if (words.size() < 4 || !starts_with_words(words, {"Collective", "test"})) return false;
  enter(words[2].text.starts_with("starting") ? Part::Name : Part::Footer);
  if (run_.facts.name.empty()) run_.facts.name = excerpt_of(words[3].text);
  return true;
}

bool TextReportReader::read_parameters(Words words) {
  if (run_.facts.sizes && starts_with_words(words, {"Reducing", "maxBytes"})) {
    if (const auto most = read_number(word_after(words, "to")))
      run_.facts.sizes->most = most->figure.value;
    return true;
  }
  if (words.size() < 3 || words[0].text != "nThread" || words[2].text != "nGpus") return false;
  enter(Part::Parameters);
  std::string_view step_text = word_after(words, "step:");
  const auto step = take_number(step_text);
  const auto least = read_number(word_after(words, "minBytes"));
  const auto most = read_number(word_after(words, "maxBytes"));
  if (least && most && step) {
    run_.facts.sizes = {least->figure.value, most->figure.value, step->figure.value,
                        step_text == "(factor)"};
  }
  return true;
}

bool TextReportReader::read_rank_line(Words words) {
  if (words[0].text != "Rank" || words.size() < 4) return false;
  words = words.first(std::min<size_t>(words.size(), 10));
  const auto rank = read_rank(words[1].text);
  if (!rank || !(has_word(words, "Pid") || (words[2].text == "on" && has_word(words, "device"))))
    return false;
  enter(Part::Ranks);
  table_.add_host(word_after(words, "on"));
  run_.facts.add_host(word_after(words, "on"));
  // With NCCL_TESTS_SPLIT each group is a communicator of its own, and the first one is printed.
  const auto group = read_rank(word_after(words, "Group"));
  if (!run_.facts.ranks) run_.first_group = group;
  run_.has_groups |= group && run_.first_group && group != run_.first_group;
  if (group == run_.first_group && run_.ranks_in_first_group < kMostReportRanks)
    ++run_.ranks_in_first_group;
  run_.highest_rank = std::max(run_.highest_rank, *rank);
  run_.facts.ranks = run_.has_groups ? run_.ranks_in_first_group : run_.highest_rank + 1;
  run_.facts.rank_list_is_cut &= run_.has_groups;
  return true;
}

bool TextReportReader::read_footer(Words words) {
  const bool is_checks = starts_with_words(words, {"Out", "of", "bounds"});
  if (!is_checks && !starts_with_words(words, {"Avg", "bus", "bandwidth"})) return false;
  RunFacts& facts = run_.facts;
  // A second footer belongs to a run whose table was left out.
  if ((is_checks ? facts.checks_line : facts.average_line) != 0) finish();
  enter(Part::Footer);
  std::optional<Number> number;
  for (const Word& word : words.subspan(2)) {
    if (!number) number = read_number(word.text.substr(word.text.rfind(':') + 1));
  }
  const bool failed = has_word(words, "FAILED");
  if (is_checks) {
    facts.checks_line = line_;
    if (number) facts.failed_checks = number->figure.value;
    facts.checks_failed = failed || facts.failed_checks > 0;
  } else {
    facts.average_line = line_;
    if (number) facts.average_busbw = number->figure;
    facts.average_failed = failed;
  }
  return true;
}

bool TextReportReader::read_header(Words words) {
  if (auto csv_header = CsvHeader::read(words)) {
    csv_header_ = std::move(csv_header);
    return true;
  }
  auto unknown = UnknownColumns::find(words);
  auto header = unknown ? unknown->known_columns() : read_column_header(words);
  if (!header) return false;
  if (!header->has(Column::Time)) return saw_table_without_time_ = true;
  enter(Part::Columns);
  csv_header_.reset();
  run_.facts.is_cpu_time = header->is_cpu_time;
  const bool is_in_place_only = in_place_line_ + 1 == line_ && in_place_line_ != out_of_place_line_;
  table_.set_header(std::move(*header), std::move(unknown), is_in_place_only);
  return true;
}

void TextReportReader::note_hint(std::string_view word) {
  if (word == "out-of-place") out_of_place_line_ = line_;
  if (word == "in-place") in_place_line_ = line_;
  const bool marks_a_cut = word.find("...") != word.npos || word.find("snip") != word.npos;
  if (marks_a_cut && run_.part == Part::Ranks) run_.facts.rank_list_is_cut = true;
  if (word.find("_perf") == word.npos) return;
  if (const auto benchmark = find_benchmark(word)) mentioned_.set(size_t(*benchmark));
}

}  // namespace tutti::cli
