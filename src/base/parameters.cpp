#include "base/parameters.h"

#include <algorithm>

#include "base/error.h"
#include "base/settings_names.h"
#include "base/settings_source.h"

namespace tutti {
namespace {

using ParameterForm = SettingForm::Type;

// NCCL publishes these two as well, so programs may bind them.
constexpr SettingRow kParametersWithoutEffect[] = {
    {"NCCL_SET_THREAD_NAME",
     {ParameterForm::Flag},
     {},
     SettingScope::Process,
     "0",
     "No effect in Tutti."},
    {"NCCL_DEBUG_LEVELS",
     {ParameterForm::ChoiceList, 0, 0, "NONE,VERSION,WARN,ATTN,INFO,ABORT,TRACE"},
     {},
     SettingScope::Process,
     "NONE",
     "No effect in Tutti."}};

// NCCL's numbers for the choices of NCCL_DEBUG. ATTN came last.
constexpr std::array kNcclLogLevels{0, 1, 2, 6, 3, 4, 5};
constexpr int64_t kUnsetNumber = -2;

// Most defaults in the table's text are only descriptions, so the field has the last word.
std::optional<SettingValue> value_in_force(const SettingRow& row) {
  if (const auto reading = read_setting(row); reading && reading->value) return reading->value;
  if (row.field.load != nullptr) return row.field.load(Settings{});
  const bool is_literal = row.form.type != ParameterForm::Text ||
                          row.name == std::string_view("NCCL_DEBUG_TIMESTAMP_FORMAT");
  return is_literal ? parse_setting(row.form, row.default_text) : std::nullopt;
}

template <typename T>
std::string bytes_of_value(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

ParameterValue list_parameter(const SettingRow& row, uint32_t mask, std::string text) {
  if (row.name == std::string_view("NCCL_DEBUG_SUBSYS")) {
    const bool is_all = mask + 1 == 1U << split_list(row.form.choices).size();
    return {ParameterType::Uint64, bytes_of_value(is_all ? ~uint64_t{0} : mask),
            is_all ? "ALL" : std::move(text)};
  }
  uint32_t levels = 0;
  for (size_t choice = 1; choice < kNcclLogLevels.size(); ++choice) {
    levels |= (mask >> choice & 1) << kNcclLogLevels[choice];
  }
  return {ParameterType::Uint32, bytes_of_value(levels), std::move(text)};
}

}  // namespace

const std::vector<const SettingRow*>& parameter_rows() {
  // Never destroyed, so that exit handlers can use it.
  static const auto* const rows = [] {
    std::vector<const SettingRow*> all;
    for (const SettingRow& row : settings_table()) {
      if (row.form.type != ParameterForm::Secret) all.push_back(&row);
    }
    for (const SettingRow& row : kParametersWithoutEffect) all.push_back(&row);
    return new std::vector(std::move(all));
  }();
  return *rows;
}

const SettingRow& find_parameter(std::string_view key) {
  const SettingRow* setting = find_setting(key);
  for (const SettingRow* row : parameter_rows()) {
    if (row == setting || key == row->name) return *row;
  }
  if (setting != nullptr)
    fail(ncclInvalidArgument, "{} is a secret, which is never given out", key);
  fail(ncclInvalidArgument,
       "{} is not a setting of Tutti's; ncclParamGetAllParameterKeys lists them",
       printable_value("", key));
}

ParameterValue read_parameter(const SettingRow& row) {
  const std::optional<SettingValue> value = value_in_force(row);
  std::string text = value ? spell_setting(row.form, *value) : "";
  const double number = value ? value->number : kUnsetNumber;
  switch (row.form.type) {
    case ParameterForm::Flag:
      return {ParameterType::Untyped, bytes_of_value(number > 0),
              !value       ? ""
              : number > 0 ? "TRUE"
                           : "FALSE"};
    case ParameterForm::Count:
    case ParameterForm::Bytes:
      return {ParameterType::Int64, bytes_of_value(int64_t(number)), std::move(text)};
    case ParameterForm::Seconds:
      return {ParameterType::Untyped, bytes_of_value(number), std::move(text)};
    case ParameterForm::Choice: {
      const bool is_level = row.name == std::string_view("NCCL_DEBUG");
      return {ParameterType::Untyped,
              bytes_of_value(is_level ? kNcclLogLevels[size_t(number)] : int(number)),
              std::move(text)};
    }
    case ParameterForm::ChoiceList:
      return list_parameter(row, uint32_t(number), std::move(text));
    default:
      return {ParameterType::Text, text + '\0', text};
  }
}

std::string describe_parameter(const SettingRow& row) {
  const std::string text = read_parameter(row).text;
  return fmt::format("{}: {}\n    Current value={} default={}\n    Accepted value: {}\n", row.name,
                     row.meaning, text.empty() ? "<unset>" : printable_value(row.name, text),
                     row.default_text, describe_form(row.form));
}

const char* getter_for(ParameterType type) noexcept {
  constexpr std::array kGetters{"ncclParamGet", "ncclParamGetI64", "ncclParamGetU32",
                                "ncclParamGetU64", "ncclParamGetStr"};
  return kGetters[size_t(type)];
}

}  // namespace tutti
