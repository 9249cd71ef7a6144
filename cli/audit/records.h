// rccl-tests' own CSV and JSON, which hold one record for each half of a row.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "audit/words.h"
#include "common/json.h"

namespace tutti::cli {

// Turns a line of the CSV into the object that the JSON would hold.
class CsvHeader {
 public:
  // Empty if the line is not such a header.
  static std::optional<CsvHeader> read(Words words);
  // Empty if the line is no record. One that is cut off gives an object without members.
  std::optional<Json> read_record(Words words) const;

 private:
  std::vector<std::string> names_;
  int first_cell_ = 0;
  bool may_omit_nodes_ = false;
};

// Joins records into rows and runs.
class RecordJoiner {
 public:
  explicit RecordJoiner(ReportSink& sink) : sink_(sink) {}

  void add(const Json& record, uint64_t line);
  void end_run();

 private:
  ReportSink& sink_;
  RunFacts facts_;
  std::optional<Row> row_;
};

}  // namespace tutti::cli
