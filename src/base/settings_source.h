// Where the text of settings comes from: the environment, until a plugin replaces it.
#pragma once

#include <map>
#include <utility>

#include "base/settings_table.h"

namespace tutti {

struct SettingSource {
  const char* (*get)(const char* name) = nullptr;  // Null means the environment.
  void (*refresh)() = nullptr;                     // Catches up with edited files; optional.
  const char* (*list_names)() = nullptr;  // Those it defines, with commas between; optional.
};

// Calls to a source never overlap, and none is made to the old one after this returns.
void set_setting_source(SettingSource source) noexcept;
void refresh_setting_source() noexcept;

// A copy of the source's text. A blank one counts as unset.
std::optional<std::string> look_up_setting(const char* name);
std::optional<std::string> look_up_environment(const char* name);

// A network plugin may set variables as it starts, to tune NCCL for its cloud. Only the processes
// that have started it would see them, and only from their second communicator on. So what changes
// in the environment while this object lives stays hidden from look-ups, except the settings that
// are read after the plugin has started.
class PluginEditsHidden {
 public:
  PluginEditsHidden();
  PluginEditsHidden(const PluginEditsHidden&) = delete;
  ~PluginEditsHidden();

 private:
  std::vector<std::pair<const char*, std::optional<std::string>>> before_;
};

// What a network plugin has set the variable to.
std::optional<std::string> hidden_value_of(const char* name);

// The environment's variables, as names and values.
std::vector<std::pair<std::string, std::string>> list_environment();

// The variables outside the table that the source or the environment sets, by name.
std::map<std::string, std::string> list_other_settings();

// The environment's variables whose names look like mistakes.
std::map<std::string, std::string> list_misspelt_variables();

struct SettingReading {
  const char* name;  // The row's name or its older one, whichever is set.
  std::string text;
  std::optional<SettingValue> value;  // Nothing if the text is not valid.
};

using SettingLookUp = std::optional<std::string> (*)(const char* name);
std::optional<SettingReading> read_setting(const SettingRow& row,
                                           SettingLookUp look_up = look_up_setting);

// The valid value of a setting in the table, if it has one. read_settings() does the warning.
std::optional<SettingValue> read_setting(std::string_view name);

}  // namespace tutti
