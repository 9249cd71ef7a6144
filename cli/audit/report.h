// What a report states, whatever its format. Nothing here is judged or inferred.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/benchmark.h"

namespace tutti::cli {

inline constexpr int kMostReportRanks = 1 << 24;
constexpr bool is_row_size(double bytes) { return bytes >= 0 && bytes <= 0x1p53; }

// A printed number stands for every value within half of its last digit.
struct Figure {
  double value = 0;
  double quantum = 0;

  double low() const { return value - quantum; }
  double high() const { return value + quantum; }
  Figure times(double scale) const { return {value * scale, quantum * scale}; }
};

enum class CheckKind : uint8_t { Absent, Unchecked, WrongCount, LargestError };

// Half of a row. Bandwidths are in GB/s.
struct Timing {
  Figure time_us;
  std::optional<Figure> algbw, busbw, unlabelled;
  CheckKind check_kind = CheckKind::Absent;
  Figure check;
};

inline constexpr size_t kOutOfPlace = 0, kInPlace = 1;
inline constexpr std::array kPlacementNames{"out-of-place", "in-place"};

struct ElementType {
  const char* name;
  int width;
  double error_per_rank;  // What an `error` column may show, for each rank but the first.
};

enum class Redop : uint8_t { Absent, None, Sum, Prod, Max, Min, Avg, MulSum };

struct Row {
  uint64_t line = 0;
  Figure bytes;
  std::optional<Figure> count;
  const ElementType* type = nullptr;
  Redop redop = Redop::Absent;
  std::optional<int> root;
  std::array<std::optional<Timing>, 2> halves;

  bool same_sweep_as(const Row& other) const {
    return type == other.type && redop == other.redop && root == other.root;
  }
};

// The first of possibly many lines of one kind.
struct Sighting {
  uint64_t count = 0;
  uint64_t line = 0;
  std::string text;

  void add(uint64_t at, std::string_view what);
  void merge(const Sighting& other);
};

// The values of one unknown column or key, over the rows of a run.
struct FieldTally {
  uint64_t values = 0, zeros = 0, passes = 0;  // A pass is a word such as "ok".
  Sighting counts, other_words;                // A count is a whole number other than 0.
};

struct SizeRange {
  double least = 0, most = 0, step = 0;
  bool step_is_factor = false;
};

// What the header and the footer of one run say.
struct RunFacts {
  uint64_t line = 0;
  std::string name;                        // Of the collective or its program.
  std::bitset<kBenchmarkCount> mentioned;  // On command lines before the run.
  std::optional<int> ranks;
  bool rank_list_is_cut = false;
  std::string library;
  std::optional<SizeRange> sizes;
  bool is_cpu_time = false;

  std::optional<double> failed_checks;
  bool checks_failed = false;
  std::optional<Figure> average_busbw;
  bool average_failed = false;
  uint64_t checks_line = 0, average_line = 0;
  Sighting failures, unreadable_rows;
  std::string last_warning;  // The library's, which nccl-tests prints at its end.

  std::set<std::string> hosts;
  std::set<std::string> unknown_fields;  // Columns and keys that the audit has no use for.
  Sighting possible_errors;              // Their values that may stand for wrong results.
  std::map<std::string, FieldTally, std::less<>> tallies;  // Of their other values, by name.

  void add_host(std::string_view host);
};

// Receives a report as it is read. The facts of a run are complete only at its end.
class ReportSink {
 public:
  virtual ~ReportSink() = default;
  virtual void add_row(const RunFacts& facts, const Row& row) = 0;
  virtual void end_run(const RunFacts& facts) = 0;
};

// Each takes the spellings of nccl-tests, rccl-tests and Tutti.
const ElementType* find_element_type(std::string_view name);
std::optional<Redop> find_redop(std::string_view name);
std::optional<Benchmark> find_benchmark(std::string_view name);

// Text from a report, short enough and safe to print.
std::string excerpt_of(std::string_view text);

}  // namespace tutti::cli
