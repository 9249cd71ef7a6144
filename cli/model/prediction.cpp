#include "model/prediction.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "common/input_error.h"
#include "common/units.h"
#include "tuning/cost_model.h"

namespace tutti::cli {
namespace {

// "NestedTree" becomes "nestedtree".
std::string column_name(Algorithm algorithm) {
  std::string name = name_of(algorithm);
  std::transform(name.begin(), name.end(), name.begin(), ::tolower);
  return name;
}

// On one host, OneShot's reach depends on the executor's buffers.
AlgorithmSet modelled_algorithms(const Scenario& scenario) {
  return algorithms_where([&](Algorithm each) {
    return implements(each, collective_of(scenario.benchmark)) &&
           (each != Algorithm::OneShot || scenario.cluster.hosts > 1);
  });
}

struct PredictedRow {
  std::array<std::optional<double>, kAlgorithmCount> seconds;
  Algorithm fastest = Algorithm::Direct;
  Algorithm in_order = Algorithm::Direct;  // The fastest that keeps the order of a sum.
  double cost_of_order = 0;                // As a share of the fastest time.
  double algbw = 0;                        // Of the fastest, in GB/s.
  double busbw = 0;
};

PredictedRow predict_row(const Scenario& scenario, uint64_t size) {
  const Cluster& cluster = scenario.cluster;
  const Collective kind = collective_of(scenario.benchmark);
  const size_t segment =
      size_spans_ranks(scenario.benchmark) ? divide_up(size, cluster.ranks) : size;
  const AlgorithmSet modelled = modelled_algorithms(scenario);
  PredictedRow row;
  for (const Algorithm each : kAllAlgorithms) {
    if (!modelled[size_t(each)]) continue;
    row.seconds[size_t(each)] = predict_best(cluster, each, kind, segment).seconds;
  }
  const AlgorithmSet ordered = algorithms_where([&](Algorithm each) {
    return !pattern_of(kind).reduces || keeps_order(each, cluster.shape());
  });
  const Prediction fastest = predict_winner(cluster, modelled, kind, segment);
  const Prediction in_order = predict_winner(cluster, modelled & ordered, kind, segment);
  row.fastest = fastest.choice.algorithm;
  row.in_order = in_order.choice.algorithm;
  row.cost_of_order = std::max(0.0, in_order.seconds / fastest.seconds - 1);
  row.algbw = double(size) / fastest.seconds / 1e9;
  row.busbw = row.algbw * bus_factor(scenario.benchmark, cluster.ranks);
  return row;
}

// One line of the table of times. `cell` gives an algorithm's entry.
std::string line_of_times(const Scenario& scenario, const std::string& size, auto&& cell) {
  const AlgorithmSet modelled = modelled_algorithms(scenario);
  std::string line = fmt::format("{:>8}", size);
  for (const Algorithm each : kAllAlgorithms) {
    if (!modelled[size_t(each)]) continue;
    line += fmt::format(" {:>{}}", cell(each), std::max<size_t>(8, column_name(each).size()));
  }
  return line + "\n";
}

std::string line_of_winners(const Scenario& scenario, const std::array<std::string, 5>& cells) {
  const std::string line = fmt::format("{:>8}  {:<16}{:>12}", cells[0], cells[1], cells[2]);
  if (!reduces(scenario.benchmark)) return line + "\n";
  return line + fmt::format("  {:<23}{:>13}\n", cells[3], cells[4]);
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
  std::string times = line_of_times(scenario, "size", column_name);
  std::string winners = line_of_winners(
      scenario, {"size", "fastest", "busbw (GB/s)", "default for float sums", "cost of order"});
  for (const uint64_t bytes : scenario.sizes) {
    const PredictedRow row = predict_row(scenario, bytes);
    const std::string size = format_size(double(bytes));
    times += line_of_times(scenario, size,
                           [&](Algorithm each) { return format_time(*row.seconds[size_t(each)]); });
    winners += line_of_winners(
        scenario, {size, column_name(row.fastest), fmt::format("{:.2f}", row.busbw),
                   column_name(row.in_order), fmt::format("{:.0f}%", 100 * row.cost_of_order)});
  }
  return text + "\n" + times + "\n" + winners;
}

Json prediction_json(const Scenario& scenario) {
  Json::Array rows;
  for (const uint64_t size : scenario.sizes) {
    const PredictedRow row = predict_row(scenario, size);
    Json seconds = Json::object();
    for (const Algorithm each : kAllAlgorithms) {
      seconds.add(column_name(each), row.seconds[size_t(each)]);
    }
    rows.push_back(Json::object({{"bytes", size},
                                 {"seconds", seconds},
                                 {"fastest", column_name(row.fastest)},
                                 {"default", column_name(row.in_order)},
                                 {"cost_of_order", row.cost_of_order},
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
