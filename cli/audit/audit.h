// Auditing a whole report as it streams by.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/sweep.h"
#include "audit/inference.h"
#include "common/input_error.h"

namespace tutti::cli {

// From the gravest down.
enum class FindingKind : uint8_t {
  WrongResults,
  FailedFooter,
  PossibleErrors,
  Aborted,
  RankCount,
  UnreadableRow,
  Size,
  Bandwidth,
  Average,
  LinkRate,
  SlowHost,
};
const char* name_of(FindingKind kind);

struct Finding {
  FindingKind kind;
  uint64_t line;
  std::string message;
};

struct HalfSweep {
  SweepAnalysis analysis;
  std::vector<SweepPoint> wrong_points;
};

struct RunAudit {
  uint64_t line = 0;
  Identity identity;
  std::string library;
  std::vector<std::string> hosts;  // Sorted.
  std::optional<Row> first_row;    // It gives the type and the operator.
  uint64_t rows = 0, checked_rows = 0, inconsistent_rows = 0;
  uint64_t wrong_rows = 0;  // With a #wrong above 0.
  uint64_t error_rows = 0;  // In older layouts, with an error above what rounding explains.
  std::optional<double> peak_busbw;  // As printed, in either half.
  std::array<std::optional<HalfSweep>, 2> halves;
  size_t leading_half = kOutOfPlace;  // The one that gives the run's plateau and knee.
  std::optional<double> link_share;   // The plateau over the link rate.
  std::vector<Finding> findings;
  std::vector<std::string> notes;

  uint64_t failed_rows() const { return wrong_rows + error_rows; }
  const SweepAnalysis& analysis() const;  // Of the leading half; empty without rows.
};

// Gives the next bytes of a report, and none at its end.
using ByteSource = std::function<std::string_view()>;

// The input holds nothing of a report, so it is not a damaged one either.
class NoReport : public InputError {
 public:
  using InputError::InputError;
};

// Hands on each run as it ends. Throws NoReport if there is none, and InputError for damage or
// past a limit.
void audit_report(const ByteSource& source, const AuditOptions& options,
                  const std::function<void(RunAudit&&)>& receive);

}  // namespace tutti::cli
