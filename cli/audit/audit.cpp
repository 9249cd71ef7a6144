#include "audit/audit.h"

#include <utility>

#include "audit/json_finder.h"
#include "audit/json_report.h"
#include "audit/json_values.h"
#include "audit/run_auditor.h"
#include "audit/text_report.h"
#include "common/input_error.h"

namespace tutti::cli {
namespace {

class AuditingSink final : public ReportSink {
 public:
  AuditingSink(const AuditOptions& options, const std::function<void(RunAudit&&)>& receive)
      : options_(options), receive_(receive) {}

  void add_row(const RunFacts& facts, const Row& row) override {
    // What precedes a table is about the job's setup, and not its results.
    if (!std::exchange(has_begun_, true)) strays_ = {};
    auditor().add(facts, row);
  }
  void end_run(const RunFacts& facts) override {
    RunFacts all = facts;
    if (has_begun_) all.possible_errors.merge(std::exchange(strays_, {}).possible_errors);
    receive_(auditor().finish(all));
    auditor_.reset();
    saw_run_ = true;
  }
  bool saw_run() const { return saw_run_; }

  void begin_json_report() { has_begun_ = true; }
  // An object that is no report, such as a summary, counts towards the run that ends next.
  void add_stray(const Json& object, uint64_t line) {
    JsonFields(object).screen_rest(strays_, line);
  }
  void end_strays() {
    RunFacts facts;
    facts.line = strays_.possible_errors.line;
    if (has_begun_ && strays_.possible_errors.count > 0) end_run(facts);
  }

 private:
  RunAuditor& auditor() { return auditor_ ? *auditor_ : auditor_.emplace(options_); }

  const AuditOptions& options_;
  const std::function<void(RunAudit&&)>& receive_;
  std::optional<RunAuditor> auditor_;
  RunFacts strays_;
  bool saw_run_ = false, has_begun_ = false;
};

Json parse_object(std::string_view object, uint64_t line, bool is_report) try {
  return Json::parse(object);
} catch (const InputError& error) {
  if (!is_report) return Json::object();
  refuse("in the object that starts on line {}: {}; give the file as the test wrote it", line,
         error.what());
}

}  // namespace

const char* name_of(FindingKind kind) {
  constexpr std::array kNames{"wrong_results", "failed_footer", "possible_errors",
                              "aborted",       "rank_count",    "unreadable_row",
                              "size",          "bandwidth",     "average",
                              "link_rate",     "slow_host"};
  return kNames.at(size_t(kind));
}

const SweepAnalysis& RunAudit::analysis() const {
  static const SweepAnalysis none;
  return halves[leading_half] ? halves[leading_half]->analysis : none;
}

void audit_report(const ByteSource& source, const AuditOptions& options,
                  const std::function<void(RunAudit&&)>& receive) {
  AuditingSink sink(options, receive);
  RecordJoiner records(sink);
  TextReportReader text(sink, records);
  JsonFinder json([&](std::string_view object, uint64_t line, bool is_report) {
    if (is_report) {
      text.finish();
      sink.begin_json_report();
    }
    const Json parsed = parse_object(object, line, is_report);
    if (!is_report || !read_json_report(parsed, line, sink, records)) sink.add_stray(parsed, line);
  });
  std::string clean;
  bool is_blank = true;
  LineSplitter splitter([&](Line line) {
    scrub_line(line.text, clean);
    line.text = clean;
    is_blank = is_blank && clean.find_first_not_of(" \t") == std::string::npos;
    if (!json.read(line)) text.read(line);
  });
  for (std::string_view bytes = source(); !bytes.empty(); bytes = source()) splitter.feed(bytes);
  splitter.finish();
  json.finish();
  text.finish();
  records.end_run();

  if (sink.saw_run()) return sink.end_strays();
  if (is_blank) throw NoReport("it is empty");
  if (text.saw_table_without_time())
    refuse("its table has no time column to check bandwidths against; give the whole report");
  throw NoReport(
      "it holds no rows of nccl-tests, rccl-tests or `tutti bench`; give what one of them printed");
}

}  // namespace tutti::cli
