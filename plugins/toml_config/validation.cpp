#include "toml_config/validation.h"

#include "base/error.h"
#include "base/settings_names.h"
#include "base/settings_nccl_numbers.h"
#include "plugin/conf_file.h"
#include "tuning/selection.h"

namespace tutti::config {
namespace {

// For `debug` or SOCKET_IFNAME.
std::string with_forgotten_prefix(std::string_view name) {
  for (const char* prefix : {"NCCL_", "TUTTI_"}) {
    if (const SettingRow* row = find_setting(prefix + upper_case(name))) return row->name;
  }
  return "";
}

// Throws Error.
std::string checked_setting(const SettingRow& row, const std::string& name,
                            const std::string& text) {
  using Type = SettingForm::Type;
  const auto meant = as_nccl_means_it(name, text);
  if (!meant) return text;
  const auto value = parse_setting(row.form, *meant);
  if (!value) throw Error(ncclInvalidArgument, describe_bad_value(row, name, text));
  if (name == "NCCL_ALGO") parse_algorithms(text);
  if (name == "NCCL_PROTO") parse_protocols(text);
  const Type type = row.form.type;
  const bool respell = type == Type::Flag || type == Type::Bytes || type == Type::Choice;
  return respell ? spell_setting(row.form, *value) : text;
}

}  // namespace

std::optional<ConfigProblem> check_name(const Entry& entry) {
  using Severity = ConfigProblem::Severity;
  const std::string& name = entry.name;
  if (!is_variable_name(name)) {
    const std::string nearest = nearest_setting_name(name);
    return entry.problem(Severity::Error,
                         fmt::format("\"{}\" is not a name; {}", printable_value("", name),
                                     nearest.empty() ? "use letters, digits and _"
                                                     : fmt::format("did you mean {}?", nearest)));
  }
  switch (classify_name(name)) {
    case NameKind::Misspelt:
      return entry.problem(Severity::Error, describe_bad_name(name, entry.text));
    case NameKind::Unknown:
      return entry.problem(Severity::Warning,
                           name +
                               " is known to neither Tutti nor NCCL. It is passed on as it is; "
                               "remove it unless a plugin or a script reads it");
    case NameKind::Unrelated:
      if (const std::string meant = with_forgotten_prefix(name); !meant.empty()) {
        return entry.problem(Severity::Error,
                             fmt::format("{} is not a setting; did you mean {}?", name, meant));
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

std::optional<std::string> checked_value(const Entry& entry, const std::string& text,
                                         Problems& problems) {
  try {
    if (text.size() > kMaxSettingBytes || text.find('\0') != std::string::npos) {
      fail(ncclInvalidArgument, "{} must be text of up to {} bytes", entry.name, kMaxSettingBytes);
    }
    const SettingRow* row = find_setting(entry.name);
    if (row == nullptr || trim_blanks(text).empty()) return text;
    return checked_setting(*row, entry.name, text);
  } catch (const Error& error) {
    problems.push_back(entry.problem(ConfigProblem::Severity::Error, error.what()));
    return std::nullopt;
  }
}

}  // namespace tutti::config
