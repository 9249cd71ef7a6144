#include "model/prediction.h"

#include <array>
#include <optional>

#include "common/input_error.h"
#include "common/units.h"
#include "tuning/cost_model.h"

namespace tutti::cli {
namespace {

struct ModelColumn {
  Algorithm algorithm;
  const char* name;
};

// The first implements every collective, and wins a tie.
constexpr std::array<ModelColumn, 5> kModelColumns{{{Algorithm::Direct, "direct"},
                                                    {Algorithm::Ring, "ring"},
                                                    {Algorithm::Tree, "tree"},
                                                    {Algorithm::Hierarchical, "hierarchical"},
                                                    {Algorithm::Butterfly, "butterfly"}}};

struct PredictedRow {
  std::array<std::optional<double>, kModelColumns.size()> seconds;
  size_t fastest = 0;
  double algbw = 0;  // Of the fastest, in GB/s.
  double busbw = 0;
};

PredictedRow predict_row(const Scenario& scenario, uint64_t size) {
  const Collective kind = collective_of(scenario.benchmark);
  const int ranks = scenario.cluster.ranks;
  const size_t segment = size_spans_ranks(scenario.benchmark) ? divide_up(size, ranks) : size;
  PredictedRow row;
  for (size_t i = 0; i < kModelColumns.size(); ++i) {
    const Algorithm algorithm = kModelColumns[i].algorithm;
    if (!implements(algorithm, kind)) continue;
    row.seconds[i] = predict_best(scenario.cluster, algorithm, kind, segment).seconds;
    if (row.seconds[i] < row.seconds[row.fastest]) row.fastest = i;
  }
  row.algbw = double(size) / *row.seconds[row.fastest] / 1e9;
  row.busbw = row.algbw * bus_factor(scenario.benchmark, ranks);
  return row;
}

std::string link_text(const LinkCosts& link, const char* user) {
  return fmt::format("{} per {}, latency {}, {} per message\n", format_rate(link.bandwidth), user,
                     format_time(link.latency), format_time(link.gap));
}

Json link_json(const LinkCosts& link) {
  return Json::object({{"bandwidth", link.bandwidth / 1e9},
                       {"latency_seconds", link.latency},
                       {"gap_seconds", link.gap}});
}

}  // namespace

Collective collective_of(Benchmark benchmark) {
  switch (benchmark) {
    case Benchmark::AllReduce:
      return Collective::AllReduce;
    case Benchmark::AllGather:
      return Collective::AllGather;
    case Benchmark::ReduceScatter:
      return Collective::ReduceScatter;
    case Benchmark::Broadcast:
      return Collective::Broadcast;
    case Benchmark::Reduce:
      return Collective::Reduce;
    case Benchmark::AlltoAll:
      return Collective::AlltoAll;
    case Benchmark::Gather:
      return Collective::Gather;
    case Benchmark::Scatter:
      return Collective::Scatter;
    default:
      refuse("--collective: {} is made of sends and receives, so there is no algorithm to choose",
             name_of(benchmark));
  }
}

std::string prediction_text(const Scenario& scenario) {
  const Cluster& cluster = scenario.cluster;
  const auto counted = [](int count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  std::string text =
      "PREDICTION from Tutti's cost model. Nothing was measured; `tutti bench` measures.\n\n";
  text += fmt::format("{}, {} on {}, up to {} per host\n", name_of(scenario.benchmark),
                      counted(cluster.ranks, "rank"), counted(cluster.hosts, "host"),
                      cluster.ranks_per_host);
  text += "Within a host: " + link_text(cluster.local.bulk, "rank");
  if (cluster.hosts > 1) text += "Network:       " + link_text(cluster.network, "host");
  text += fmt::format("\n{:>10}", "size");
  for (const ModelColumn& column : kModelColumns) text += fmt::format("{:>14}", column.name);
  text += fmt::format("  {:<13}{:>13}\n", "fastest", "busbw (GB/s)");
  for (const uint64_t size : scenario.sizes) {
    const PredictedRow row = predict_row(scenario, size);
    text += fmt::format("{:>10}", format_size(double(size)));
    for (const std::optional<double>& seconds : row.seconds) {
      text += fmt::format("{:>14}", seconds ? format_time(*seconds) : "-");
    }
    text += fmt::format("  {:<13}{:>13.2f}\n", kModelColumns[row.fastest].name, row.busbw);
  }
  return text;
}

Json prediction_json(const Scenario& scenario) {
  Json::Array rows;
  for (const uint64_t size : scenario.sizes) {
    const PredictedRow row = predict_row(scenario, size);
    Json seconds = Json::object();
    for (size_t i = 0; i < kModelColumns.size(); ++i) {
      seconds.add(kModelColumns[i].name, row.seconds[i]);
    }
    rows.push_back(Json::object({{"bytes", size},
                                 {"seconds", seconds},
                                 {"fastest", kModelColumns[row.fastest].name},
                                 {"algbw", row.algbw},
                                 {"busbw", row.busbw}}));
  }
  const Cluster& cluster = scenario.cluster;
  return Json::object({{"version", 1},
                       {"prediction", true},
                       {"collective", name_of(scenario.benchmark)},
                       {"ranks", cluster.ranks},
                       {"hosts", cluster.hosts},
                       {"ranks_per_host", cluster.ranks_per_host},
                       {"local", link_json(cluster.local.bulk)},
                       {"network", link_json(cluster.network)},
                       {"rows", rows}});
}

}  // namespace tutti::cli
