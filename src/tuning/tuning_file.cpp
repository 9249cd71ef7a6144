#include "tuning/tuning_file.h"

#include <algorithm>
#include <charconv>
#include <climits>

#include "base/call.h"
#include "base/error.h"
#include "base/settings_forms.h"
#include "tuning/tabulate.h"

namespace tutti {
namespace {

constexpr std::string_view kTuningHeader = "tutti-tuning 1";
constexpr std::string_view kColumnNames =
    "# collective from to algorithm protocol medium ranks hosts hardware";
constexpr std::string_view kAnyProtocol = "auto";
constexpr std::array kMediumNames{"cpu", "one-gpu", "time-sliced-gpu", "peer-gpus", "staged-gpus"};

const char* name_of(Medium medium) { return kMediumNames[size_t(medium)]; }

// The words of a line, up to any comment.
class LineWords {
 public:
  explicit LineWords(std::string_view line) : rest_(line.substr(0, line.find('#'))) {
    skip_blanks();
  }

  bool is_over() const { return rest_.empty(); }

  std::string_view word(const char* what) {
    if (is_over()) fail(ncclInvalidArgument, "the {} is missing", what);
    const std::string_view found = rest_.substr(0, rest_.find_first_of(kBlanks));
    rest_.remove_prefix(found.size());
    skip_blanks();
    return found;
  }

  size_t number(const char* what, size_t most) {
    const std::string_view text = word(what);
    size_t value = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || stop != text.data() + text.size() || value > most) {
      fail(ncclInvalidArgument, "the {} \"{:.40}\" is no whole number up to {}", what, text, most);
    }
    return value;
  }

  template <typename Enum>
  static Enum named(std::string_view text, const char* what, int count) {
    for (int value = 0; value < count; ++value) {
      if (upper_case(text) == upper_case(name_of(Enum(value)))) return Enum(value);
    }
    fail(ncclInvalidArgument, "the {} \"{:.40}\" is unknown", what, text);
  }

  template <typename Enum>
  Enum choice(const char* what, int count) {
    return named<Enum>(word(what), what, count);
  }

  // With single spaces.
  std::string all(const char* what) {
    std::string text(word(what));
    while (!is_over()) text.append(" ").append(word(what));
    return text;
  }

  TuningKey key() {
    return {choice<Medium>("medium", kMediumNames.size()), int(number("rank count", INT_MAX)),
            int(number("host count", INT_MAX)), all("hardware")};
  }

 private:
  static constexpr std::string_view kBlanks = " \t";
  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanks), rest_.size()));
  }

  std::string_view rest_;
};

TuningRow parse_row(LineWords words) {
  TuningRow row;
  row.kind = words.choice<Collective>("collective", kScheduledCollectiveCount);
  row.from_bytes = words.number("first size", kMaxSegmentBytes);
  row.to_bytes = words.number("last size", kMaxSegmentBytes);
  row.algorithm = words.choice<Algorithm>("algorithm", kAlgorithmCount);
  if (const auto text = words.word("protocol"); upper_case(text) != upper_case(kAnyProtocol)) {
    row.protocol = LineWords::named<Protocol>(text, "protocol", kProtocolCount);
  }
  row.key = words.key();
  if (row.from_bytes > row.to_bytes) fail(ncclInvalidArgument, "the first size is above the last");
  if (!implements(row.algorithm, row.kind)) {
    fail(ncclInvalidArgument, "{} cannot run {}", name_of(row.algorithm), name_of(row.kind));
  }
  return row;
}

struct TuningLine {
  std::string_view text;
  std::optional<TuningRow> row;
  std::string problem;
};

// The header may come again, as where two files have been joined.
std::vector<TuningLine> tuning_lines_of(std::string_view text) {
  std::vector<TuningLine> lines;
  bool has_header = false;
  while (!text.empty()) {
    TuningLine& line = lines.emplace_back(TuningLine{text.substr(0, text.find('\n')), {}, {}});
    text.remove_prefix(std::min(line.text.size() + 1, text.size()));
    const LineWords words(line.text);
    if (words.is_over()) continue;
    const std::string plain = upper_case(LineWords(words).all(""));
    if (!has_header || plain.starts_with("TUTTI-TUNING")) {
      has_header = plain == upper_case(kTuningHeader);
      if (has_header) continue;
      fail(ncclInvalidArgument, "line {} should be \"{}\", so it is no table of this version",
           lines.size(), kTuningHeader);
    }
    try {
      line.row = parse_row(words);
    } catch (const Error& error) {
      line.problem = fmt::format("line {}: {}", lines.size(), error.what());
    }
  }
  return lines;
}

std::vector<TuningRow> outside_of(const TuningRow& row, std::span<const TuningRow> cuts) {
  std::vector<TuningRow> pieces{row};
  for (const TuningRow& cut : cuts) {
    if (cut.kind != row.kind || cut.key != row.key) continue;
    std::vector<TuningRow> left;
    for (const TuningRow& piece : pieces) {
      if (piece.from_bytes < cut.from_bytes) {
        left.emplace_back(piece).to_bytes = std::min(piece.to_bytes, cut.from_bytes - 1);
      }
      if (piece.to_bytes > cut.to_bytes) {
        left.emplace_back(piece).from_bytes = std::max(piece.from_bytes, cut.to_bytes + 1);
      }
    }
    pieces = std::move(left);
  }
  return pieces;
}

std::optional<Choice> choice_by_row(const Tuner& tuner, const CallRules& rules,
                                    const TuningRow& row, size_t bytes) {
  Freedom freedom = rules.freedom;
  if (row.protocol) freedom.protocols &= just(*row.protocol);
  const bool fits = row.algorithm != Algorithm::OneShot || bytes <= rules.one_shot_capacity;
  if (!rules.allowed[size_t(row.algorithm)] || !fits || freedom.protocols.none())
    return std::nullopt;
  return predict_best(tuner.cluster_for(row.kind), row.algorithm, row.kind, bytes, freedom).choice;
}

}  // namespace

std::string spell_key(const TuningKey& key) {
  return fmt::format("{} {} {} {}", name_of(key.medium), key.ranks, key.hosts, key.hardware);
}

TuningKey parse_key(std::string_view text) { return LineWords(text).key(); }

std::string spell_row(const TuningRow& row) {
  return fmt::format("{} {} {} {} {} {}", name_of(row.kind), row.from_bytes, row.to_bytes,
                     name_of(row.algorithm), row.protocol ? name_of(*row.protocol) : kAnyProtocol,
                     spell_key(row.key));
}

TuningFile parse_tuning_file(std::string_view text) {
  TuningFile file;
  for (TuningLine& line : tuning_lines_of(text)) {
    if (line.row) file.rows.push_back(std::move(*line.row));
    if (!line.problem.empty()) file.problems.push_back(std::move(line.problem));
  }
  return file;
}

std::string merge_tuning_file(std::string_view text, std::span<const TuningRow> measured,
                              std::span<const TuningRow> rows) {
  std::string merged;
  bool has_header = false;
  for (const TuningLine& line : tuning_lines_of(text)) {
    has_header |= !LineWords(line.text).is_over();
    const auto pieces = line.row ? outside_of(*line.row, measured) : std::vector<TuningRow>();
    if (!line.row || pieces == std::vector{*line.row}) {
      merged.append(line.text) += '\n';
      continue;
    }
    if (const size_t comment = line.text.find('#'); comment != line.text.npos) {
      merged.append(line.text.substr(comment)) += '\n';
    }
    for (const TuningRow& piece : pieces) merged += spell_row(piece) + '\n';
  }
  if (!has_header) merged += fmt::format("{}\n{}\n", kTuningHeader, kColumnNames);
  for (const TuningRow& row : rows) merged += spell_row(row) + '\n';
  return merged;
}

ChoiceTable apply_rows(const Tuner& tuner, std::span<const TuningRow> rows) {
  ChoiceTable table = tuner.table();
  for (const CallClass calls : kCallClasses) {
    const Collective kind = calls.kind;
    const CallRules& rules = tuner.rules().calls[calls];
    // Every size at which the choice may change. Channels and chunk follow the size within a row.
    std::vector<size_t> ends = size_grid(1, kMaxSegmentBytes + 1, 1);
    ends.push_back(std::min(rules.one_shot_capacity, kMaxSegmentBytes));
    for (const SizeRange& range : table[calls])
      ends.push_back(std::min(range.up_to_bytes, kMaxSegmentBytes));
    for (const TuningRow& row : rows) {
      if (row.kind == kind)
        ends.insert(ends.end(), {std::max<size_t>(row.from_bytes, 1) - 1, row.to_bytes});
    }
    std::sort(ends.begin(), ends.end());
    std::erase(ends, 0);
    table[calls] = tabulate_at(ends, [&](size_t bytes) {
      // NOLINTNEXTLINE(modernize-loop-convert): the project does without range views.
      for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
        if (row->kind != kind || bytes < row->from_bytes || bytes > row->to_bytes) continue;
        if (const auto choice = choice_by_row(tuner, rules, *row, bytes)) return *choice;
      }
      return look_up(tuner.table()[calls], bytes);
    });
  }
  return table;
}

}  // namespace tutti
