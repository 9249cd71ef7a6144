#include "base/settings_agreement.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/settings_source.h"

namespace tutti {
namespace {

// Spelt values; "" is unset.
struct RankValue {
  std::string_view in_force;
  std::string_view from_environment;
  std::string_view from_net_plugin;
};

std::string spell_field(const SettingRow& row, const Settings& settings) {
  const auto value = row.field.load(settings);
  return value ? spell_setting(row.form, *value) : "";
}

std::string spell_look_up(const SettingRow& row, SettingLookUp look_up) {
  Settings settings;
  const auto reading = read_setting(row, look_up);
  if (reading && reading->value) row.field.store(settings, *reading->value);
  return spell_field(row, settings);
}

std::string_view take_field(std::string_view& description) {
  const std::string_view field = description.substr(0, description.find('\0'));
  description.remove_prefix(std::min(field.size() + 1, description.size()));
  return field;
}

RankValue find_rank_value(std::string_view description, const SettingRow& row, size_t rank) {
  while (!description.empty()) {
    const std::string_view name = take_field(description);
    const RankValue value{take_field(description), take_field(description),
                          take_field(description)};
    if (name == row.name) return value;
  }
  fail(ncclInvalidUsage, "rank {} does not know {}; use one version of Tutti on all ranks", rank,
       row.name);
}

// The first rank that differs from rank 0, or 0 if none does.
size_t first_to_differ(const std::vector<RankValue>& values, std::string_view RankValue::*part) {
  for (size_t rank = 1; rank < values.size(); ++rank) {
    if (upper_case(values[rank].*part) != upper_case(values[0].*part)) return rank;
  }
  return 0;
}

std::string_view or_unset(std::string_view text) { return text.empty() ? "unset" : text; }

// A process inherits what a network plugin has set in its parent, and takes it for the user's wish.
void discount_inherited_edits(std::vector<RankValue>& values) {
  const auto edited = std::find_if(values.begin(), values.end(), [](const RankValue& value) {
    return !value.from_net_plugin.empty() && value.from_net_plugin != value.from_environment;
  });
  if (edited == values.end()) return;
  for (RankValue& value : values) {
    if (value.from_environment == edited->from_net_plugin) {
      value.from_environment = edited->from_environment;
    }
  }
}

void agree_on_setting(const SettingRow& row, std::vector<RankValue>& values, Settings& settings) {
  if (first_to_differ(values, &RankValue::in_force) == 0) return;
  discount_inherited_edits(values);
  if (const size_t rank = first_to_differ(values, &RankValue::from_environment); rank != 0) {
    fail(ncclInvalidUsage, "{} is {} on rank 0 but {} on rank {}; give every rank the same value",
         row.name, or_unset(values[0].from_environment), or_unset(values[rank].from_environment),
         rank);
  }
  if (const std::string own = spell_field(row, settings); own != values[0].in_force) {
    log::info(log::Subsystem::Init | log::Subsystem::Env,
              "{} is {} here but {} on rank 0, whose value applies", row.name, or_unset(own),
              or_unset(values[0].in_force));
  }
  row.field.restore_default(settings);
  if (const auto value = parse_setting(row.form, values[0].in_force)) {
    row.field.store(settings, *value);
  }
}

}  // namespace

std::string describe_shared_settings(const Settings& settings) {
  std::string description;
  for (const SettingRow& row : settings_table()) {
    if (row.scope != SettingScope::Communicator) continue;
    const std::string from_net_plugin =
        read_setting(row, hidden_value_of) ? spell_look_up(row, hidden_value_of) : "";
    description +=
        fmt::format("{1}{0}{2}{0}{3}{0}{4}{0}", '\0', row.name, spell_field(row, settings),
                    spell_look_up(row, look_up_environment), from_net_plugin);
  }
  return description;
}

void agree_on_settings(Settings& settings, std::span<const std::string> descriptions) {
  for (const SettingRow& row : settings_table()) {
    if (row.scope != SettingScope::Communicator) continue;
    std::vector<RankValue> values;
    values.reserve(descriptions.size());
    for (const std::string& description : descriptions) {
      values.push_back(find_rank_value(description, row, values.size()));
    }
    agree_on_setting(row, values, settings);
  }
}

}  // namespace tutti
