#include "base/settings.h"

#include <array>
#include <atomic>

#include "base/log.h"
#include "base/settings_names.h"
#include "base/settings_source.h"

namespace tutti {
namespace {

void alert_once(const std::string& message) {
  if (is_first_mention(message)) log::alert("{}", message);
}

void inform_once(const std::string& message) {
  if (log::enabled(log::Subsystem::Env) && is_first_mention(message)) {
    log::info(log::Subsystem::Env, "{}", message);
  }
}

void apply_setting(const SettingRow& row, Settings& settings) {
  const auto reading = read_setting(row);
  if (!reading) return;
  if (!reading->value) {
    alert_once(describe_bad_value(row, reading->name, reading->text) + ". The default applies");
    return;
  }
  inform_once(fmt::format("{} set by environment to {}", reading->name,
                          printable_value(reading->name, reading->text)));
  if (row.field.store != nullptr) row.field.store(settings, *reading->value);
}

void review_other_names() {
  for (const auto& [name, text] : list_misspelt_variables()) {
    alert_once(describe_bad_name(name, text));
  }
  if (!log::enabled(log::Subsystem::Env)) return;
  for (const auto& [name, text] : list_other_settings()) {
    inform_once(fmt::format("{}={} has no effect in Tutti", name, printable_value(name, text)));
  }
}

}  // namespace

// An open-addressed set of hashes, which needs no lock and outlives static destructors.
bool is_first_mention(const std::string& message) {
  static std::array<std::atomic<size_t>, 1024> seen;
  const size_t hash = std::hash<std::string>{}(message) | 1;
  for (size_t probe = 0; probe < seen.size(); ++probe) {
    size_t held = 0;
    if (seen[(hash + probe) % seen.size()].compare_exchange_strong(held, hash)) return true;
    if (held == hash) return false;
  }
  return true;
}

Settings read_settings() {
  refresh_setting_source();
  log::reset();
  Settings settings;
  for (const SettingRow& row : settings_table()) apply_setting(row, settings);
  review_other_names();
  return settings;
}

}  // namespace tutti
