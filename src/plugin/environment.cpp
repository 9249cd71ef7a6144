#include "plugin/environment.h"

#include <nccl_env.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "base/memory_reserve.h"
#include "base/run_socket.h"
#include "base/settings_source.h"
#include "base/standard_descriptors.h"
#include "plugin/conf_file.h"
#include "plugin/library.h"
#include "plugin/logger.h"

namespace tutti {
namespace {

constexpr const char* kVersionSuffix = "+tutti" TUTTI_VERSION_STRING;

struct LoadedEnvironment {
  EnvironmentReport report;
  std::map<std::string, std::string> conf_origins;
  tuttiEnvExtras_v1_t extras{};
  ncclResult_t (*finalize)() = nullptr;
  pid_t initialized_by = 0;
};

// Never destroyed, so that exit handlers can use it.
LoadedEnvironment& loaded_environment() {
  static auto* environment = new LoadedEnvironment;
  return *environment;
}

void finalize_env_plugin() {
  const LoadedEnvironment& environment = loaded_environment();
  // A forked child has neither run init nor inherited the threads that finalize may join.
  if (environment.initialized_by != getpid()) return;
  set_setting_source({});
  log::info(log::Subsystem::Destroy, "ENV/Plugin: Closing env plugin {}",
            environment.report.plugin_name);
  if (environment.finalize != nullptr) environment.finalize();
}

template <typename Plugin, typename... Logger>
void start_env_plugin(const PluginLibrary& library, const Plugin& plugin, int version,
                      Logger... logger) {
  const std::string name = plugin.name != nullptr && *plugin.name != 0 ? plugin.name : "unnamed";
  if (plugin.getEnv == nullptr) fail(ncclInvalidUsage, "{} has no getEnv function", library.path);
  if (plugin.init != nullptr) {
    const int result = plugin.init(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH, kVersionSuffix, logger...);
    if (result != 0) {
      fail(ncclInvalidUsage, "the init of {} ({}) failed with result {}", name, library.path,
           result);
    }
  }
  LoadedEnvironment& environment = loaded_environment();
  environment.report = {name, library.path, version, {}};
  environment.finalize = plugin.finalize;
  environment.initialized_by = getpid();
  if (const void* extras = library.symbol("tuttiEnvExtras_v1")) {
    environment.extras = *static_cast<const tuttiEnvExtras_v1_t*>(extras);
  }
  set_setting_source({plugin.getEnv, environment.extras.refresh, environment.extras.getNames});
  // Registered last, so that it runs before the plugin's own exit handlers and destructors.
  std::atexit(finalize_env_plugin);
}

void load_env_plugin(const std::string& choice) {
  if (upper_case(choice) == "NONE") return;
  PluginLibrary library = open_plugin_library("env", choice);
  if (library.absent && choice.empty()) {
    const bool wants_toml = look_up_environment("TUTTI_CONFIG") ||
                            look_up_environment("TUTTI_SYSTEM_CONFIG") ||
                            look_up_environment("TUTTI_PROFILE");
    if (!wants_toml) return;
    library = open_plugin_library("env", "tutti");
  }
  if (library.handle == nullptr) throw Error(ncclInvalidUsage, library.error);
  if (const void* newest = library.symbol("ncclEnvPlugin_v2")) {
    start_env_plugin(library, *static_cast<const ncclEnv_v2_t*>(newest), 2, log_for_env_plugin);
  } else if (const void* older = library.symbol("ncclEnvPlugin_v1")) {
    start_env_plugin(library, *static_cast<const ncclEnv_v1_t*>(older), 1);
  } else {
    fail(ncclInvalidUsage, "{} exports neither ncclEnvPlugin_v2 nor ncclEnvPlugin_v1",
         library.path);
  }
}

// Returns what went wrong. Nothing can be logged yet, as the logging settings come from here.
std::vector<std::string> choose_setting_source() {
  std::vector<ConfigProblem> problems;
  loaded_environment().conf_origins = apply_conf_files(problems);
  std::vector<std::string> warnings;
  warnings.reserve(problems.size());
  for (const ConfigProblem& problem : problems) warnings.push_back(problem.describe());
  const std::string choice = look_up_environment("NCCL_ENV_PLUGIN").value_or("");
  try {
    load_env_plugin(choice);
  } catch (const std::exception& error) {
    warnings.push_back(fmt::format(
        "ENV/Plugin: {}{}; falling back to the built-in plugin, which reads the environment",
        choice.empty() ? "" : fmt::format("NCCL_ENV_PLUGIN={}: ", choice), error.what()));
  }
  return warnings;
}

void announce_environment(const EnvironmentReport& report) {
  constexpr auto kShown = log::Subsystem::Init | log::Subsystem::Env;
  log::version(
      fmt::format("NCCL version {}.{}.{}{}", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH, kVersionSuffix));
  log::info(log::Subsystem::All, "This is Tutti {}, which implements NCCL's interface",
            TUTTI_VERSION_STRING);
  if (report.plugin_name.empty()) {
    log::info(kShown, "ENV/Plugin: Using the built-in plugin");
  } else {
    log::info(kShown, "ENV/Plugin: Using {} (v{})", report.plugin_name, report.plugin_version);
    log::info(kShown, "Successfully loaded external env plugin {}", report.plugin_path);
  }
}

void load_environment_once() {
  const ReserveAccess reserve;  // This happens only once, so it had better work.
  const StandardDescriptorGuard guard;
  report_to_run_socket();
  hold_plugin_lines();
  const std::vector<std::string> warnings = choose_setting_source();
  log::reset();
  EnvironmentReport& report = loaded_environment().report;
  announce_environment(report);
  report.warnings = release_plugin_lines();
  for (const std::string& warning : warnings) {
    log::alert("{}", warning);
    report.warnings.push_back(warning);
  }
}

}  // namespace

void load_environment() noexcept {
  static std::once_flag once;
  // A plugin's init may call back into the library.
  thread_local bool entered = false;
  if (std::exchange(entered, true)) return;
  std::call_once(once, [] {
    try {
      load_environment_once();
    } catch (...) {
      log::alert("ENV/Plugin: loading the settings failed; some of them may not apply");
    }
  });
}

const EnvironmentReport& load_environment_quietly() {
  log::silence();
  load_environment();
  return loaded_environment().report;
}

std::string origin_of_setting(const std::string& name) {
  const LoadedEnvironment& environment = loaded_environment();
  const SettingRow* row = find_setting(name);
  if (row == nullptr || row->scope != SettingScope::Loader) {
    const auto get_origin = environment.extras.getOrigin;
    if (const char* origin = get_origin != nullptr ? get_origin(name.c_str()) : nullptr) {
      return origin;
    }
    if (look_up_setting(name.c_str()) != look_up_environment(name.c_str())) {
      return "plugin " + environment.report.plugin_name;
    }
  }
  const auto from_file = environment.conf_origins.find(name);
  return from_file != environment.conf_origins.end() ? from_file->second : "environment";
}

}  // namespace tutti
