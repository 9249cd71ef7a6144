#include "bench/documents.h"

#include "analysis/sweep_json.h"
#include "common/units.h"

namespace tutti::cli::bench {
namespace {

constexpr int kResultsVersion = 1;

const char* key_of(Placement placement) {
  return placement == Placement::InPlace ? "in_place" : "out_of_place";
}

Json series_as_json(const Series& series) {
  return Json::object({{"collective", name_of(series.benchmark)},
                       {"ranks", series.ranks},
                       {"type", series.type_name()},
                       {"redop", series.op_name()},
                       {"root", series.printed_root()}});
}

Json timing_as_json(const Sweep& sweep, const Row& row, const Timing& timing) {
  Json::Array batches;
  for (const double seconds : timing.batch_seconds) batches.emplace_back(seconds * 1e6);
  return Json::object({{"time", timing.seconds() * 1e6},
                       {"alg_bw", Sweep::algbw(row, timing)},
                       {"bus_bw", sweep.busbw(row, timing)},
                       {"nwrong", timing.wrong},
                       {"cpu_time", median_of(timing.cpu_seconds) * 1e6},
                       {"calls_per_batch", timing.calls_per_batch},
                       {"batch_times", batches}});
}

Json row_as_json(const Plan& plan, const Sweep& sweep, const Row& row, size_t library) {
  Json json = Json::object({{"size", row.bytes},
                            {"count", row.count},
                            {"type", sweep.series.type_name()},
                            {"redop", sweep.series.op_name()},
                            {"root", sweep.series.printed_root()}});
  for (size_t placement = 0; placement < plan.placements.size(); ++placement) {
    json.add(key_of(plan.placements[placement]),
             timing_as_json(sweep, row, row.timings[placement][library]));
  }
  if (plan.measures_copy) json.add("copy_time", row.timings.front().back().seconds() * 1e6);
  return json;
}

Json run_as_json(const Plan& plan, const Sweep& sweep, size_t library) {
  Json json = series_as_json(sweep.series);
  json.add("library", plan.entries[library].name);
  json.add("failed_checks", sweep.failed_checks(library));
  add_sweep_members(json, sweep.analysis(library));
  Json::Array rows;
  for (const Row& row : sweep.rows) rows.push_back(row_as_json(plan, sweep, row, library));
  return json.add("results", rows);
}

Json comparison_as_json(const Plan& plan, const Sweep& sweep, size_t placement, size_t contender) {
  Json::Array ratios;
  for (const Row& row : sweep.rows) {
    const std::optional<Ratio> ratio = ratio_of(row, placement, contender);
    if (!ratio) continue;
    ratios.push_back(Json::object({{"size", row.bytes},
                                   {"ratio", ratio->of_medians},
                                   {"lowest", ratio->lowest},
                                   {"highest", ratio->highest}}));
  }
  return series_as_json(sweep.series)
      .add("placement", key_of(plan.placements[placement]))
      .add("numerator", plan.contender_name(contender))
      .add("denominator", plan.contender_name(0))
      .add("geometric_mean", mean_ratio_of(sweep, placement, contender))
      .add("ratios", ratios);
}

Json libraries_as_json(const Results& results) {
  Json::Array libraries;
  for (size_t library = 0; library < results.startups.size(); ++library) {
    const Entry& entry = results.plan.entries[library];
    const Startup& startup = results.startups[library];
    const auto gpu_bytes = int64_t(startup.gpu_bytes_per_rank);
    libraries.push_back(
        Json::object({{"name", entry.name},
                      {"path", entry.library.path},
                      {"nccl_version", entry.library.nccl_version},
                      {"register", startup.was_registration_declined ? 0 : int(entry.registration)},
                      {"max_ctas", startup.block_limit > 0 ? Json(startup.block_limit) : Json()},
                      {"init_time", startup.seconds * 1e6},
                      {"gpu_bytes_per_rank", results.is_on_gpu() ? Json(gpu_bytes) : Json()}}));
  }
  return libraries;
}

Json devices_as_json(const std::vector<RankInfo>& roster) {
  Json::Array devices;
  for (const RankInfo& info : roster) {
    devices.push_back(Json::object({{"rank", devices.size()},
                                    {"host", info.host.data()},
                                    {"pid", info.pid},
                                    {"device", info.device.number},
                                    {"name", info.device.name.data()}}));
  }
  return devices;
}

Json config_as_json(const Results& results) {
  const Layout& layout = results.plan.layout;
  const Method& method = results.plan.method;
  return Json::object({{"device", results.is_on_gpu() ? "gpu" : "host"},
                       {"launcher", layout.launcher ? Json(layout.launcher->name) : Json()},
                       {"processes", layout.processes},
                       {"threads_per_process", layout.threads},
                       {"ranks_per_thread", layout.ranks_per_thread},
                       {"pretended_hosts", layout.pretended_hosts},
                       {"pretends_gpus", layout.pretends_gpus},
                       {"iterations", method.iterations},
                       {"warmup_iterations", method.warmups},
                       {"calls_per_iteration", method.calls_per_iteration},
                       {"graph_launches", method.graph_launches},
                       {"checks", method.checks},
                       {"unaligned_elements", method.unaligned_elements},
                       {"blocking", int(method.blocking)},
                       {"average", int(method.average)}});
}

PageSection sweep_as_section(const Plan& plan, const Sweep& sweep) {
  PageSection section{fmt::format("{}, {} ranks, {}", sweep.series.title(), sweep.series.ranks,
                                  placement_name(plan.placements.front()))};
  for (size_t contender = 0; contender < plan.contenders(); ++contender) {
    const std::string name = plan.contender_name(contender);
    section.curves.push_back({name, sweep.analysis(contender), sweep.points(0, contender, true)});
    if (const int failed = sweep.failed_checks(contender); failed > 0) {
      section.findings.push_back(fmt::format("{} failed {} of the checks.", name, failed));
    }
    if (const auto mean = mean_ratio_of(sweep, 0, contender); mean && contender > 0) {
      section.notes.push_back(fmt::format("{} takes {:.2f} times as long as {} (geometric mean).",
                                          name, *mean, plan.contender_name(0)));
    }
  }
  return section;
}

}  // namespace

Json results_as_json(const Results& results) {
  const Plan& plan = results.plan;
  Json::Array runs;
  Json::Array comparisons;
  for (const Sweep& sweep : results.sweeps) {
    for (size_t library = 0; library < plan.entries.size(); ++library) {
      runs.push_back(run_as_json(plan, sweep, library));
    }
    for (size_t contender = 1; contender < plan.contenders(); ++contender) {
      for (size_t placement = 0; placement < plan.placements.size(); ++placement) {
        comparisons.push_back(comparison_as_json(plan, sweep, placement, contender));
      }
    }
  }
  return Json::object({{"version", kResultsVersion},
                       {"tutti_version", TUTTI_VERSION_STRING},
                       {"config", config_as_json(results)},
                       {"devices", devices_as_json(results.roster)},
                       {"libraries", libraries_as_json(results)},
                       {"runs", runs},
                       {"comparisons", comparisons}});
}

Page results_as_page(const Results& results) {
  const RankInfo& first = results.roster.front();
  Page page{"tutti bench",
            fmt::format("Measured with {} ranks; rank 0 on {}, {}", results.roster.size(),
                        first.host.data(), first.device.name.data())};
  for (const Sweep& sweep : results.sweeps) {
    page.sections.push_back(sweep_as_section(results.plan, sweep));
  }
  return page;
}

}  // namespace tutti::cli::bench
