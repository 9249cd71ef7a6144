// Checks the rows of one run. Its memory is bounded, however many they are.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "audit/audit.h"

namespace tutti::cli {

// What the checks of a run's footer need to know of its rows.
struct RowTotals {
  double busbw_sum = 0, busbw_quantum_sum = 0;
  uint64_t busbw_count = 0;
  double smallest_wrong = 0, largest_wrong = 0, last_bytes = 0;
  uint64_t first_wrong_line = 0;
};

class RunAuditor {
 public:
  explicit RunAuditor(const AuditOptions& options) : options_(options) {}

  void add(const RunFacts& facts, const Row& row);
  RunAudit finish(const RunFacts& facts);

 private:
  // An even sample of at most a fixed number of points.
  struct PointSample {
    std::vector<SweepPoint> points;
    uint64_t offered = 0;

    void offer(const SweepPoint& point);
  };

  void settle_reading(const RunFacts& facts);
  void check(const Row& row);
  void check_half(const Row& row, size_t placement);
  void flag(FindingKind kind, const Row& row, const std::string& message);
  void analyze();

  const AuditOptions& options_;
  std::vector<Row> early_rows_;  // Held back until they have decided the reading.
  std::optional<Inference> inference_;
  RunAudit audit_;
  RowTotals totals_;
  std::array<PointSample, 2> right_, wrong_;
  uint64_t row_findings_ = 0;
  bool mixes_sweeps_ = false, has_meaningless_half_ = false, has_busbw_ = false;
};

}  // namespace tutti::cli
