// tutti config
#include "common/command.h"

#include <algorithm>

#include "base/settings_names.h"
#include "common/json.h"
#include "common/output.h"
#include "config/check.h"
#include "config/effective.h"
#include "plugin/environment.h"

namespace tutti::cli {
namespace {

using SettingList = std::vector<EffectiveSetting>;

void print_setting_list(const SettingList& settings) {
  constexpr size_t kWidestValue = 40;
  size_t name_width = 0;
  size_t value_width = 0;
  for (const EffectiveSetting& setting : settings) {
    name_width = std::max(name_width, setting.name.size());
    value_width = std::min(std::max(value_width, setting.value.size()), kWidestValue);
  }
  for (const EffectiveSetting& setting : settings) {
    fmt::print("  {:{}}  {:{}}  {}\n", one_line(setting.name), name_width, one_line(setting.value),
               value_width, one_line(setting.source));
  }
}

void print_all_settings(const EffectiveSettings& effective) {
  const EnvironmentReport& report = load_environment_quietly();
  if (report.plugin_name.empty()) {
    fmt::print("Plugin: built-in (the environment and nccl.conf files)\n");
  } else {
    fmt::print("Plugin: {} (v{}), from {}\n", one_line(report.plugin_name), report.plugin_version,
               one_line(report.plugin_path));
  }
  fmt::print("\nSettings, their values and where each comes from:\n");
  print_setting_list(effective.settings);
  if (!effective.without_effect.empty()) {
    fmt::print("\nSet, but with no effect in Tutti:\n");
    print_setting_list(effective.without_effect);
  }
}

void explain_settings(const EffectiveSettings& effective) {
  for (const EffectiveSetting& setting : effective.settings) {
    fmt::print("{} = {} ({})\n  {}\n  Takes {}. Default: {}.\n", setting.name,
               one_line(setting.value), one_line(setting.source), setting.row->meaning,
               describe_form(setting.row->form), setting.row->default_text);
  }
  for (const EffectiveSetting& setting : effective.without_effect) {
    fmt::print("{} = {} ({})\n  It has no effect in Tutti.\n", setting.name,
               one_line(setting.value), one_line(setting.source));
  }
}

std::string setting_meant_by(const std::string& name) {
  for (const char* prefix : {"NCCL_", "TUTTI_"}) {
    if (const SettingRow* row = find_setting(prefix + name)) return row->name;
  }
  return nearest_setting_name(name);
}

EffectiveSettings only_named(const EffectiveSettings& all, const std::vector<std::string>& names) {
  EffectiveSettings chosen{{}, {}, all.problems};
  for (const std::string& word : names) {
    const SettingRow* row = find_setting(upper_case(word));
    const std::string name = row != nullptr ? row->name : upper_case(word);
    const SettingList& list = row != nullptr ? all.settings : all.without_effect;
    const auto found = std::find_if(list.begin(), list.end(),
                                    [&](const auto& setting) { return setting.name == name; });
    if (found != list.end()) {
      (row != nullptr ? chosen.settings : chosen.without_effect).push_back(*found);
    } else if (classify_name(name) == NameKind::NoEffect) {
      chosen.without_effect.push_back({name, "unset", "default"});
    } else if (word == "set" || word.find('=') != word.npos) {
      refuse(
          "this command only shows settings; to change one, use `export NAME=VALUE`, or put "
          "NAME=VALUE in ~/.nccl.conf");
    } else if (const std::string nearest = setting_meant_by(name); !nearest.empty()) {
      refuse("{} is not a setting; did you mean {}?", word, nearest);
    } else {
      refuse(
          "{} is not a setting; `tutti config` lists them, and `tutti config check FILE` validates "
          "a file",
          word);
    }
  }
  return chosen;
}

Json setting_list_json(const SettingList& settings) {
  Json::Array items;
  for (const EffectiveSetting& setting : settings) {
    const SettingRow* row = setting.row;
    const bool is_default = setting.source == "default";
    Json item = Json::object({{"name", setting.name},
                              {"value", is_default ? Json() : Json(setting.value)},
                              {"source", setting.source}});
    if (row != nullptr) {
      item.add("default", row->default_text)
          .add("takes", describe_form(row->form))
          .add("meaning", row->meaning);
    }
    items.push_back(std::move(item));
  }
  return items;
}

Json effective_settings_json(const EffectiveSettings& effective) {
  const EnvironmentReport& report = load_environment_quietly();
  const Json plugin = Json::object({{"name", report.plugin_name},
                                    {"path", report.plugin_path},
                                    {"interface", report.plugin_version}});
  return Json::object({{"version", 1},
                       {"plugin", report.plugin_name.empty() ? Json() : plugin},
                       {"settings", setting_list_json(effective.settings)},
                       {"without_effect", setting_list_json(effective.without_effect)},
                       {"findings", effective.problems}});
}

class ConfigCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Show each setting and where it comes from, or check a configuration file";
    usage.notes =
        "Settings are read as the library reads them, through the environment plugin.\n"
        "check takes TOML and nccl.conf files, or - for standard input. It looks at the sections\n"
        "of all hosts and profiles.\n"
        "The exit status is 1 if something is wrong with the settings, or a file has an error.";
    usage.examples = {"tutti config", "tutti config NCCL_BUFFSIZE",
                      "TUTTI_CONFIG=job.toml TUTTI_PROFILE=debug tutti config --json",
                      "tutti config check job.toml /etc/nccl.conf"};
    usage
        .option("names", "NAME", "Settings to explain, or the word check and files to check",
                [this](const std::string& word) { words_.push_back(word); })
        .repeatable();
  }

  Exit run(Format format) override {
    if (!words_.empty() && words_.front() == "check") {
      return check_config_files({words_.begin() + 1, words_.end()}, format);
    }
    EffectiveSettings effective = find_effective_settings();
    if (!words_.empty()) effective = only_named(effective, words_);
    if (format == Format::Json) {
      print_json(effective_settings_json(effective));
    } else {
      (words_.empty() ? print_all_settings : explain_settings)(effective);
      if (!effective.problems.empty()) fmt::print("\nProblems:\n");
      for (const std::string& problem : effective.problems) fmt::print("  {}\n", one_line(problem));
    }
    return effective.problems.empty() ? Exit::Clean : Exit::Findings;
  }

 private:
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> make_config_command() { return std::make_unique<ConfigCommand>(); }

}  // namespace tutti::cli
