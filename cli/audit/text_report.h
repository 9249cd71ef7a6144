// The text that nccl-tests, rccl-tests and `tutti bench` print, line by line.
#pragma once

#include <vector>

#include "audit/records.h"
#include "audit/table.h"

namespace tutti::cli {

class TextReportReader {
 public:
  TextReportReader(ReportSink& sink, RecordJoiner& records);
  TextReportReader(const TextReportReader&) = delete;  // Its table calls back into it.
  TextReportReader& operator=(const TextReportReader&) = delete;

  // The line has been scrubbed.
  void read(const Line& line);
  void finish();

  bool saw_table_without_time() const { return saw_table_without_time_; }

 private:
  // In the order of their printing. Only a failure can come at any point.
  enum class Part : uint8_t { None, Name, Parameters, Ranks, Columns, Rows, Footer };

  struct OpenRun {
    RunFacts facts;
    Part part = Part::None;
    bool was_announced = false;
    uint64_t rows = 0;
    Sighting deaths;  // Failures, unless a footer follows.
    Row first_row;
    double last_bytes = 0;
    std::optional<int> first_group;
    int ranks_in_first_group = 0, highest_rank = 0;
    bool has_groups = false;
  };

  void enter(Part part);
  void end_run();
  void add_row(const Row& row);
  void add_failure(Words words);

  bool read_statement(Words words);
  bool read_name(Words words);
  bool read_parameters(Words words);
  bool read_rank_line(Words words);
  bool read_footer(Words words);
  bool read_header(Words words);
  void note_hint(std::string_view word);

  ReportSink& sink_;
  TableReader table_;
  RecordJoiner& records_;
  OpenRun run_;
  std::vector<Word> words_;
  uint64_t line_ = 0;
  std::bitset<kBenchmarkCount> mentioned_;
  std::string library_;
  uint64_t out_of_place_line_ = 0, in_place_line_ = 0;
  std::optional<CsvHeader> csv_header_;
  bool saw_table_without_time_ = false;
};

}  // namespace tutti::cli
