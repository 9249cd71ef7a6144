#include "base/settings_source.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <mutex>

#include "base/fork_safe_lock.h"
#include "base/memory_reserve.h"
#include "base/settings_names.h"
#include "base/settings_nccl_numbers.h"

namespace tutti {
namespace {

ForkSafeLock source_lock;
SettingSource active_source;
// Held for the life of a PluginEditsHidden, as one thread's plugin may write what another reads.
ForkSafeLock plugin_start_lock;

std::optional<std::string> copy_unless_blank(const char* text) {
  if (text == nullptr) return std::nullopt;
  // One byte too many is enough to refuse it.
  const std::string_view bounded(text, strnlen(text, kMaxSettingBytes + 1));
  if (bounded.size() > kMaxSettingBytes) return std::string(bounded.size(), '.');
  const std::string_view trimmed = trim_blanks(bounded);
  return trimmed.empty() ? std::nullopt : std::optional(std::string(trimmed));
}

struct HiddenEdit {
  std::optional<std::string> before;
  std::optional<std::string> after;
};

// Under source_lock. Never destroyed, as settings may be read while the process exits.
std::map<std::string, HiddenEdit, std::less<>>& hidden_edits() {
  static auto* const edits = new std::map<std::string, HiddenEdit, std::less<>>;
  return *edits;
}

std::optional<std::string> without_hidden_edit(const char* name, const char* text) {
  std::optional<std::string> copy = copy_unless_blank(text);
  const auto edit = hidden_edits().find(std::string_view(name));
  return edit != hidden_edits().end() && edit->second.after == copy ? edit->second.before : copy;
}

// A plugin that cannot list its names is asked for each one that NCCL knows.
std::vector<std::string> names_source_may_define() {
  const std::lock_guard guard(source_lock);
  if (active_source.get == nullptr) return {};
  const char* listed = active_source.list_names != nullptr ? active_source.list_names() : nullptr;
  if (listed == nullptr) return {names_without_effect().begin(), names_without_effect().end()};
  const auto names = split_list(listed);
  return {names.begin(), names.end()};
}

}  // namespace

void set_setting_source(SettingSource source) noexcept {
  const std::lock_guard guard(source_lock);
  active_source = source;
}

void refresh_setting_source() noexcept {
  const std::lock_guard guard(source_lock);
  if (active_source.refresh != nullptr) active_source.refresh();
}

std::optional<std::string> look_up_setting(const char* name) {
  // The copy is made under the lock, since a plugin may reuse its string at the next call.
  const std::lock_guard guard(source_lock);
  return without_hidden_edit(
      name, active_source.get != nullptr ? active_source.get(name) : std::getenv(name));
}

std::optional<std::string> look_up_environment(const char* name) {
  const std::lock_guard guard(source_lock);
  return without_hidden_edit(name, std::getenv(name));
}

PluginEditsHidden::PluginEditsHidden() {
  std::unique_lock turn(plugin_start_lock);
  for (const SettingRow& row : settings_table()) {
    for (const std::string_view name : row.names()) {
      if (name == "NCCL_TOPO_FILE" || name == "NCCL_NET_FORCE_FLUSH") continue;
      before_.emplace_back(name.data(), copy_unless_blank(std::getenv(name.data())));
    }
  }
  turn.release();
}

PluginEditsHidden::~PluginEditsHidden() {
  const std::lock_guard turn(plugin_start_lock, std::adopt_lock);
  const ReserveAccess reserve;
  const std::lock_guard guard(source_lock);
  for (auto& [name, before] : before_) {
    std::optional<std::string> after = copy_unless_blank(std::getenv(name));
    if (after != before) hidden_edits()[name] = {std::move(before), std::move(after)};
  }
}

std::optional<std::string> hidden_value_of(const char* name) {
  const std::lock_guard guard(source_lock);
  const auto edit = hidden_edits().find(std::string_view(name));
  return edit != hidden_edits().end() ? edit->second.after : std::nullopt;
}

std::vector<std::pair<std::string, std::string>> list_environment() {
  std::vector<std::pair<std::string, std::string>> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    variables.emplace_back(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::map<std::string, std::string> list_other_settings() {
  std::vector<std::string> names = names_source_may_define();
  for (const auto& variable : list_environment()) names.push_back(variable.first);
  std::map<std::string, std::string> others;
  for (const std::string& name : names) {
    const NameKind kind = classify_name(name);
    if (kind != NameKind::NoEffect && kind != NameKind::Unknown) continue;
    if (auto text = look_up_setting(name.c_str())) others[name] = std::move(*text);
  }
  return others;
}

std::map<std::string, std::string> list_misspelt_variables() {
  std::map<std::string, std::string> misspelt;
  for (const auto& [name, text] : list_environment()) {
    const bool is_set = !trim_blanks(text).empty();
    if (is_set && classify_name(name) == NameKind::Misspelt) misspelt[name] = text;
  }
  return misspelt;
}

std::optional<SettingReading> read_setting(const SettingRow& row, SettingLookUp look_up) {
  if (row.scope == SettingScope::Loader) look_up = look_up_environment;
  for (const char* name : row.names()) {
    const auto text = look_up(name);
    const auto meant = text ? as_nccl_means_it(name, *text) : std::nullopt;
    if (meant) return SettingReading{name, *text, parse_setting(row.form, *meant)};
  }
  return std::nullopt;
}

std::optional<SettingValue> read_setting(std::string_view name) {
  const SettingRow* row = find_setting(name);
  const auto reading = row != nullptr ? read_setting(*row) : std::nullopt;
  return reading ? reading->value : std::nullopt;
}

}  // namespace tutti
