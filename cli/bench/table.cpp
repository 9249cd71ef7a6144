#include "bench/table.h"

#include <algorithm>

#include "common/output.h"
#include "common/units.h"

namespace tutti::cli::bench {
namespace {

// As many of two decimals as the column holds.
std::string fit_number(double value, size_t width) {
  for (int decimals = 2; decimals >= 0; --decimals) {
    std::string text = fmt::format("{:{}.{}f}", value, width, decimals);
    if (text.size() <= width) return text;
  }
  return fmt::format("{:{}.{}e}", value, width, width > 6 ? 1 : 0);
}

void print_library_lines(const Results& results, size_t library) {
  const Entry& entry = results.plan.entries[library];
  const Startup& startup = results.startups[library];
  fmt::print("# Library: {}\n", one_line(entry.name));
  fmt::print("# tutti bench {}, loaded {}, nccl-library={}\n", TUTTI_VERSION_STRING,
             one_line(entry.library.path), entry.library.nccl_version);
  fmt::print("# Init and first call: {}", format_time(startup.seconds));
  if (results.is_on_gpu()) {
    fmt::print(", {} of GPU memory per rank", format_size(startup.gpu_bytes_per_rank));
  }
  if (startup.block_limit > 0) fmt::print(", maxCTAs {} to share a GPU", startup.block_limit);
  fmt::print("\n");
  if (startup.was_registration_declined) fmt::print("# The library registered no buffer\n");
}

void print_method_lines(const Plan& plan) {
  const Method& method = plan.method;
  const auto range = std::minmax_element(plan.sizes.begin(), plan.sizes.end());
  fmt::print(
      "# nThread {} nGpus {} minBytes {} maxBytes {} step: {} warmup iters: {} iters: {} "
      "agg iters: {} validation: {} graph: {}\n",
      plan.layout.threads, plan.layout.ranks_per_thread, *range.first, *range.second, plan.step,
      method.warmups, method.iterations.value_or(0), method.calls_per_iteration, method.checks,
      method.graph_launches);
  constexpr std::array kAverages{"on rank 0", "averaged over the ranks", "on the fastest rank",
                                 "on the slowest rank"};
  fmt::print("# Each time is the median of several batches, {}",
             kAverages.at(size_t(method.average)));
  if (!method.iterations) fmt::print("; a size gets about {}", format_time(method.budget_seconds));
  fmt::print("\n");
  if (const int hosts = plan.layout.pretended_hosts; hosts > 1) {
    fmt::print("# The {} pretend to be on {} hosts, by NCCL_HOSTID\n",
               plan.layout.pretends_gpus ? "threads" : "processes", hosts);
  }
  if (plan.layout.pretends_gpus) fmt::print("# Threads on one GPU stand in for a GPU each\n");
}

void print_rank_lines(const std::vector<RankInfo>& roster) {
  fmt::print("#\n# Using devices\n");
  for (size_t rank = 0; rank < roster.size(); ++rank) {
    const RankInfo& info = roster[rank];
    fmt::print("#  Rank {:2} Group  0 Pid {:6} on {:>10} device {:2} [{}] {}\n", rank, info.pid,
               one_line(info.host.data()), info.device.number, one_line(info.device.bus.data()),
               one_line(info.device.name.data()));
  }
}

void print_column_titles(const Plan& plan) {
  constexpr const char* kLeading = "# {:>10}  {:>12}  {:>8}  {:>6}  {:>6}";
  constexpr const char* kHalf = "  {:>7}  {:>6}  {:>6}  {:>6}";
  std::string halves = fmt::format(kLeading, "", "", "", "", "");
  std::string names = fmt::format(kLeading, "size", "count", "type", "redop", "root");
  std::string units = fmt::format(kLeading, "(B)", "(elements)", "", "", "");
  for (const Placement placement : plan.placements) {
    halves += fmt::format("  {:^31}", placement_name(placement));
    names += fmt::format(kHalf, plan.output.shows_cpu_time ? "cputime" : "time", "algbw", "busbw",
                         "#wrong");
    units += fmt::format(kHalf, "(us)", "(GB/s)", "(GB/s)", "");
  }
  fmt::print("#\n{}\n{}\n{}\n", halves, names, units);
}

size_t column_width(const Plan& plan, size_t contender) {
  return std::max<size_t>(plan.contender_name(contender).size(), 10);
}

double shown_microseconds(const Plan& plan, const Timing& timing) {
  return 1e6 * (plan.output.shows_cpu_time ? median_of(timing.cpu_seconds) : timing.seconds());
}

}  // namespace

void print_table_head(const Results& results, const Sweep& sweep, size_t library) {
  print_library_lines(results, library);
  fmt::print("# Collective test starting: {}_perf\n", name_of(sweep.series.benchmark));
  print_method_lines(results.plan);
  print_rank_lines(results.roster);
  print_column_titles(results.plan);
}

void print_table_row(const Results& results, const Sweep& sweep, const Row& row, size_t library) {
  const Series& series = sweep.series;
  std::string line = fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}", row.bytes, row.count,
                                 series.type_name(), series.op_name(), series.printed_root());
  for (const auto& timings : row.timings) {
    const Timing& timing = timings[library];
    line += fmt::format(
        "  {}  {}  {}  {:>6}", fit_number(shown_microseconds(results.plan, timing), 7),
        fit_number(Sweep::algbw(row, timing), 6), fit_number(sweep.busbw(row, timing), 6),
        timing.wrong ? fmt::format("{:g}", double(*timing.wrong)) : "N/A");
  }
  fmt::print("{}\n", line);
}

void print_table_foot(const Sweep& sweep, size_t library) {
  double total = 0;
  for (const Row& row : sweep.rows) {
    for (const auto& timings : row.timings) {
      total += sweep.busbw(row, timings[library]) / double(row.timings.size());
    }
  }
  const int failed = sweep.failed_checks(library);
  fmt::print("# Out of bounds values : {} {}\n", failed, failed == 0 ? "OK" : "FAILED");
  fmt::print("# Avg bus bandwidth    : {:g}\n#\n", total / double(sweep.rows.size()));
  fmt::print("# Collective test concluded: {}_perf\n#\n", name_of(sweep.series.benchmark));
  for (const std::string& line : describe_sweep(sweep.analysis(library)))
    fmt::print("# {}\n", line);
  fmt::print("#\n");
}

void print_comparison_head(const Plan& plan, const Sweep& sweep) {
  fmt::print("# Comparison of {} on {} ranks, in microseconds per call\n", sweep.series.title(),
             sweep.series.ranks);
  fmt::print("# A ratio above 1 means that {} is faster; its range is over pairs of batches\n#\n",
             one_line(plan.contender_name(0)));
  std::string line = fmt::format("# {:>10}  {:<12}", "message", "buffers");
  for (size_t contender = 0; contender < plan.contenders(); ++contender) {
    line += fmt::format("  {:>{}}", plan.contender_name(contender), column_width(plan, contender));
    if (contender > 0) line += fmt::format("  {:>7} {:<15}", "ratio", "(range)");
  }
  fmt::print("{}\n", one_line(line));
}

void print_comparison_row(const Plan& plan, const Row& row) {
  for (size_t placement = 0; placement < row.timings.size(); ++placement) {
    std::string line = fmt::format("# {:>10}  {:<12}", format_size(double(row.bytes)),
                                   placement_name(plan.placements[placement]));
    for (size_t contender = 0; contender < plan.contenders(); ++contender) {
      const Timing& timing = row.timings[placement][contender];
      const std::string time =
          timing.is_wrong() ? "WRONG" : fmt::format("{:.2f}", timing.seconds() * 1e6);
      line += fmt::format("  {:>{}}", time, column_width(plan, contender));
      if (contender == 0) continue;
      const std::optional<Ratio> ratio = ratio_of(row, placement, contender);
      line += ratio ? fmt::format("  {:6.2f}x {:<15}", ratio->of_medians,
                                  fmt::format("({:.2f}-{:.2f})", ratio->lowest, ratio->highest))
                    : fmt::format("  {:>7} {:<15}", "-", "");
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_mean_ratios(const Plan& plan, const Sweep& sweep) {
  for (size_t contender = 1; contender < plan.contenders(); ++contender) {
    for (size_t placement = 0; placement < plan.placements.size(); ++placement) {
      const std::optional<double> mean = mean_ratio_of(sweep, placement, contender);
      fmt::print("# Geometric mean of {} / {}, {}: {}\n", one_line(plan.contender_name(contender)),
                 one_line(plan.contender_name(0)), placement_name(plan.placements[placement]),
                 mean ? fmt::format("{:.2f}x", *mean) : "none, as no size can be compared");
    }
  }
  fmt::print("#\n");
}

}  // namespace tutti::cli::bench
