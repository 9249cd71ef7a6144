#include "audit/json_report.h"

#include <algorithm>

#include "audit/json_values.h"
#include "common/input_error.h"

namespace tutti::cli {
namespace {

constexpr int kBenchJsonVersion = 1;

// Tutti's own rows have further keys, which it would be idle to list.
enum class Writer { Tutti, NcclTests };

std::optional<Row> read_result(const Json& result, Writer writer, RunFacts& facts) {
  const auto finish = [&](const JsonFields& fields) {
    writer == Writer::Tutti ? fields.screen_rest(facts, facts.line)
                            : fields.report_rest(facts, facts.line);
  };
  JsonFields fields(result);
  auto row = fields.take_leading_columns(facts.line);
  if (!row) return std::nullopt;
  for (size_t placement = 0; placement < row->halves.size(); ++placement) {
    const Json& object = fields.take({placement == kInPlace ? "inplace" : "outofplace"});
    if (object.is_null()) continue;
    JsonFields half(object);
    const Json &time = half.take({"time"}), &cpu_time = half.take({"cputime"});
    facts.is_cpu_time |= time.is_null() && !cpu_time.is_null();
    row->halves[placement] = half.take_timing(time.is_null() ? cpu_time : time);
    if (!row->halves[placement]) return std::nullopt;
    finish(half);
  }
  finish(fields);
  return row->halves[kOutOfPlace] || row->halves[kInPlace] ? row : std::nullopt;
}

void read_results(const Json& results, Writer writer, RunFacts& facts, ReportSink& sink) {
  for (const Json& result : results.items()) {
    if (const auto row = read_result(result, writer, facts)) {
      sink.add_row(facts, *row);
    } else {
      facts.unreadable_rows.add(facts.line,
                                fmt::format("results[{}]", &result - results.items().data()));
    }
  }
  sink.end_run(facts);
}

void read_bench_json(const Json& object, uint64_t line, ReportSink& sink) {
  if (object["version"].number() > kBenchJsonVersion) {
    refuse("its JSON is of version {}, and this tutti reads {}; use a newer tutti",
           *object["version"].number(), kBenchJsonVersion);
  }
  for (const Json& run : object["runs"].items()) {
    if (run["results"].is_null())
      refuse("its JSON holds no measurements; give the report itself, not an audit");
    RunFacts facts;
    facts.line = line;
    facts.name = excerpt_of(run["collective"].text().value_or(""));
    facts.ranks = integer_within(run["ranks"], 1);
    facts.library = excerpt_of(run["library"].text().value_or(""));
    for (const Json& device : object["devices"].items())
      facts.add_host(device["host"].text().value_or(""));
    read_results(run["results"], Writer::Tutti, facts, sink);
  }
}

// `devices` has an entry for each process, not for each rank.
std::optional<int> ranks_in_config(const Json& config) {
  const Json::Array& devices = config["devices"].items();
  const auto processes = std::count_if(devices.begin(), devices.end(), [&](const Json& device) {
    return device["group"].number() == devices[0]["group"].number();
  });
  const bool lists_each_rank = devices.size() > 1 && devices[1]["rank"].number() == 1;
  const double per_process = double(integer_within(config["nthreads"], 1).value_or(1)) *
                             integer_within(config["ngpus"], 1).value_or(1);
  return integer_within(double(processes) * (lists_each_rank ? 1 : per_process), 1);
}

void read_nccl_tests_json(const Json& object, uint64_t line, ReportSink& sink) {
  RunFacts facts;
  facts.line = facts.checks_line = facts.average_line = line;
  if (const Json::Array& words = object["args"].items(); !words.empty()) {
    const std::string program = words[0].text().value_or("");
    facts.name = excerpt_of(program.substr(program.rfind('/') + 1));
  }
  const Json& config = object["config"];
  facts.ranks = ranks_in_config(config);
  for (const Json& device : config["devices"].items())
    facts.add_host(device["hostname"].text().value_or(""));
  const auto factor = config["step_factor"].number();
  facts.sizes = {config["minimum_bytes"].number().value_or(0),
                 config["maximum_bytes"].number().value_or(0),
                 factor.value_or(config["step_bytes"].number().value_or(0)), factor.has_value()};
  // nccl-tests writes its booleans as strings.
  const auto is_false = [](const Json& json) {
    return json.text() == "false" || json.boolean() == false;
  };
  JsonFields fields(object);
  const Json& checks = fields.take({"outofbounds"});
  facts.failed_checks = checks["count"].number();
  facts.checks_failed = facts.failed_checks > 0 || is_false(checks["okay"]);
  // The first versions misspelt both keys.
  const Json& average = fields.take({"averagebusbandwidth", "averagebusbandwidith"});
  facts.average_busbw = figure_in(JsonFields(average).take({"bandwidth", "bandwidith"}));
  facts.average_failed = is_false(average["okay"]);
  // It holds what ncclGetLastError gave, which may be a harmless warning.
  if (const Json::Array& errors = object["errors"].items();
      errors.size() == 1 && errors[0].text()) {
    facts.last_warning = excerpt_of(*fields.take({"errors"}).items()[0].text());
  }
  for (const char* key : {"args", "env", "config"}) fields.take({key});
  const Json& results = fields.take({"results"});
  fields.screen_rest(facts, line);
  read_results(results, Writer::NcclTests, facts, sink);
}

}  // namespace

bool read_json_report(const Json& object, uint64_t line, ReportSink& sink, RecordJoiner& records) {
  if (!object["busBw"].is_null()) return records.add(object, line), true;
  const bool is_bench = !object["runs"].is_null();
  if (!is_bench && object["results"].is_null() && object["config"].is_null()) return false;
  records.end_run();
  is_bench ? read_bench_json(object, line, sink) : read_nccl_tests_json(object, line, sink);
  return true;
}

}  // namespace tutti::cli
