#include "control/setup/survey_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "plugin/text_file.h"
#include "topology/discovery.h"
#include "tuning/tuning_file.h"

namespace tutti {
namespace {

// Of one key. A call's look-up takes longer with each.
constexpr size_t kMostTuningRows = 1024;

// Arm processors have only a part number.
std::string model_of_cpu() {
  const std::string text = read_text_file("/proc/cpuinfo", size_t{16} << 20).text;
  const size_t field = std::min(text.find("model name"), text.find("CPU part"));
  const size_t colon = text.find(':', field);
  return colon == text.npos ? "" : text.substr(colon + 1, text.find('\n', colon) - colon - 1);
}

std::string model_of_gpus(const Settings& settings) {
  const auto machine = topology::this_machine(settings);
  const std::vector<std::string> gpus = machine->all_of(topology::Device::Kind::Gpu);
  // Only those that NVML could open are sure to have a name.
  for (const std::string& gpu : gpus) {
    if (!machine->find(gpu)->name.empty()) return machine->find(gpu)->name;
  }
  return "";
}

TuningKey key_here(const Cluster& cluster, const Settings& settings) {
  std::string model =
      cluster.medium == Medium::CpuMemory ? model_of_cpu() : model_of_gpus(settings);
  std::erase(model, '#');
  if (model.find_first_not_of(" \t") == model.npos) model = "unknown";
  return parse_key(spell_key({cluster.medium, cluster.ranks, cluster.hosts, model}));
}

void complain_about_table(const std::string& path, std::string_view problem) {
  const std::string message = fmt::format("{}: {}", path, problem);
  if (is_first_mention(message)) log::alert("TUTTI_TUNING_FILE={}", message);
}

std::vector<TuningRow> rows_for(const TuningKey& key, const std::string& path) {
  const TextFile text = read_text_file(path);
  if (!text.error.empty()) fail(ncclInvalidArgument, "it {}", text.error);
  const TuningFile file = parse_tuning_file(text.text);
  if (!file.problems.empty()) {
    complain_about_table(path, fmt::format("{}; ignoring each such line ({} in all)",
                                           file.problems[0], file.problems.size()));
  }
  std::vector<TuningRow> rows;
  std::string other_hardware;
  for (const TuningRow& row : file.rows) {
    if (row.key == key) rows.push_back(row);
    if (row.key.hardware != key.hardware && row.key.medium == key.medium)
      other_hardware = row.key.hardware;
  }
  const auto is_from_here = [&](const TuningRow& row) { return row.key.hardware == key.hardware; };
  if (!other_hardware.empty() && std::none_of(file.rows.begin(), file.rows.end(), is_from_here)) {
    fail(ncclInvalidArgument, "it was measured on {:.80}, and this is {}", other_hardware,
         key.hardware);
  }
  if (rows.size() > kMostTuningRows) {
    fail(ncclInvalidArgument, "it has more than the limit of {} lines for one job",
         kMostTuningRows);
  }
  return rows;
}

}  // namespace

ChoiceTable table_with_measurements(const Tuner& tuner, const Settings& settings) {
  const std::string& path = settings.tuning_file;
  if (path.empty()) return tuner.table();
  const log::Subsystem lines = log::Subsystem::Init | log::Subsystem::Tuning;
  const TuningKey key = key_here(tuner.cluster(), settings);
  log::info(lines, "{}{}", kTuningKeyLabel, spell_key(key));
  try {
    const std::vector<TuningRow> rows = rows_for(key, path);
    log::info(lines, "Tuning: {} lines of {} have that key", rows.size(), path);
    return rows.empty() ? tuner.table() : apply_rows(tuner, rows);
  } catch (const Error& error) {
    complain_about_table(path, fmt::format("{}; ignoring the file", error.what()));
    return tuner.table();
  }
}

}  // namespace tutti
