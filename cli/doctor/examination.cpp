#include "doctor/examination.h"

#include <sys/utsname.h>

#include "bench/library.h"
#include "config/effective.h"
#include "doctor/all_reduce.h"
#include "doctor/system.h"

namespace tutti::cli::doctor {
namespace {

Checks check_settings() {
  const EffectiveSettings effective = find_effective_settings();
  Checks checks;
  for (const std::string& problem : effective.problems) {
    checks.push_back({Status::Problem, "settings", problem,
                      "correct or unset it; tutti config shows where each setting comes from"});
  }
  std::vector<std::string> set;
  for (const EffectiveSetting& setting : effective.settings) {
    if (setting.source != "default") set.push_back(setting.name);
  }
  if (checks.empty()) {
    checks.push_back({Status::Ok, "settings",
                      set.empty() ? "all are at their defaults" : "valid: " + list_words(set)});
  }
  std::vector<std::string> idle;
  for (const EffectiveSetting& setting : effective.without_effect) idle.push_back(setting.name);
  if (!idle.empty()) {
    checks.push_back({Status::Ok, "settings", "without effect in Tutti: " + list_words(idle)});
  }
  return checks;
}

std::string describe_library(const std::string& path) {
  try {
    const bench::Library library = bench::load_library(path);
    return fmt::format("{} (NCCL version code {})", library.name, library.nccl_version);
  } catch (const std::exception&) {
    return "unusable";  // The all-reduce says why.
  }
}

}  // namespace

Examination examine_this_host(const Options& options) {
  Examination found;
  const auto add = [&](const Checks& more) {
    found.checks.insert(found.checks.end(), more.begin(), more.end());
  };
  const Limits limits = read_limits();  // It forks, which is best done before the driver loads.
  GpuSurvey survey;
  if (options.settings.device == DeviceChoice::Host) {
    add({{Status::Note, "driver", "GPUs are neither checked nor used, as TUTTI_DEVICE is host"}});
  } else {
    survey = survey_gpus(options.timeout_seconds);
    add(check_gpus(survey, options.settings));
    found.facts = gpu_facts(survey);
  }

  const std::vector<RdmaPort> ports = list_rdma_ports();
  const std::string active_ports = describe_active_ports(ports);
  add({check_interfaces(options.settings, found.facts)});
  std::vector<std::string> bus_ids;
  for (const Gpu& gpu : survey.gpus) bus_ids.push_back(gpu.bus_id);
  add(check_rdma(ports, options.settings, bus_ids));
  add(check_limits(limits, survey.gpus.size(), !active_ports.empty()));
  add(check_settings());
  if (survey.error.empty()) add({check_all_reduce(options, survey)});

  utsname system{};
  uname(&system);
  found.facts["kernel"] = system.release;
  found.facts["tutti"] = TUTTI_VERSION_STRING;
  found.facts["library"] = describe_library(options.library);
  if (!active_ports.empty()) found.facts["rdma"] = active_ports;
  return found;
}

Facts comparable_settings() {
  const EffectiveSettings effective = find_effective_settings();
  Facts facts;
  for (const auto* list : {&effective.settings, &effective.without_effect}) {
    for (const EffectiveSetting& setting : *list) {
      const bool is_as_default =
          setting.row != nullptr && setting.value == setting.row->default_text;
      if (!is_as_default) facts[setting.name] = setting.value;
    }
  }
  for (const char* name : {"NCCL_HOSTID", "NCCL_DEBUG_FILE", "TUTTI_RUN_SOCKET", "TUTTI_RUN_JOB"})
    facts.erase(name);
  return facts;
}

Json checks_as_json(const Checks& checks) {
  Json::Array items;
  for (const Check& check : checks) {
    items.push_back(Json::object({{"status", status_name(check.status)},
                                  {"topic", check.topic},
                                  {"message", check.message},
                                  {"fix", check.fix}}));
  }
  return items;
}

Checks checks_from_json(const Json& json) {
  Checks checks;
  for (const Json& item : json.items()) {
    const auto text = [&](const char* key) { return item[key].text().value_or(""); };
    Status status = Status::Problem;
    for (const Status milder : {Status::Ok, Status::Note}) {
      if (text("status") == status_name(milder)) status = milder;
    }
    checks.push_back({status, text("topic"), text("message"), text("fix")});
  }
  return checks;
}

Facts facts_from_json(const Json& json) {
  Facts facts;
  for (const auto& [name, value] : json.members()) facts[name] = value.text().value_or("");
  return facts;
}

}  // namespace tutti::cli::doctor
