// The one table of settings. The parser, `tutti config` and docs/settings.md all come from it.
#pragma once

#include <array>
#include <span>

#include "base/settings.h"
#include "base/settings_forms.h"

namespace tutti {

// Access to a member of Settings.
struct SettingField {
  void (*store)(Settings&, const SettingValue&) = nullptr;
  std::optional<SettingValue> (*load)(const Settings&) = nullptr;
  void (*restore_default)(Settings&) = nullptr;
};

enum class SettingScope {
  Rank,          // Each rank may have its own value.
  Communicator,  // All ranks of a communicator need one value.
  Process,       // The latest value read applies to all of a process's communicators.
  Loader,        // Selects the source of the others, so it comes from the environment itself.
};

struct SettingRow {
  const char* name;
  SettingForm form;
  SettingField field;  // Empty for those that are read with read_setting().
  SettingScope scope;
  const char* default_text;
  const char* meaning;
  std::array<const char*, 2> older_names = {};

  // The newest first, which is the order in which they count.
  std::vector<const char*> names() const;
};

std::span<const SettingRow> settings_table() noexcept;

// By its name or an older one; null if there is none.
const SettingRow* find_setting(std::string_view name) noexcept;

}  // namespace tutti
