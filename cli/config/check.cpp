#include "config/check.h"

#include <algorithm>
#include <functional>

#include "base/settings_names.h"
#include "common/json.h"
#include "common/output.h"
#include "common/units.h"
#include "plugin/conf_file.h"
#include "toml_config/snapshot.h"
#include "toml_config/validation.h"

namespace tutti::cli {
namespace {

struct CheckedFile {
  std::string path;
  bool is_toml;
  config::Problems problems;

  size_t errors() const {
    return size_t(
        std::count_if(problems.begin(), problems.end(), std::mem_fn(&ConfigProblem::is_error)));
  }
};

bool looks_like_toml(const TextFile& file) {
  if (file.path.ends_with(".toml")) return true;
  if (file.path.ends_with(".conf")) return false;
  const auto lines = split_list(file.text, '\n');
  return std::any_of(lines.begin(), lines.end(), [](std::string_view line) {
    return line.starts_with('[') || line.starts_with("version") ||
           (!line.starts_with('#') && line.find("${") != std::string_view::npos);
  });
}

// A script of nothing but plain assignments can be checked like nccl.conf.
bool needs_a_shell(const TextFile& file) {
  if (file.path.ends_with(".toml") || file.path.ends_with(".conf")) return false;
  const auto lines = split_list(file.text, '\n');
  const bool is_script = file.text.starts_with("#!") || file.path.ends_with(".sh");
  if (looks_like_toml(file)) {
    return is_script || std::any_of(lines.begin(), lines.end(),
                                    [](auto& line) { return line.starts_with("export "); });
  }
  config::Problems problems;
  parse_conf_file(file, problems);
  return is_script && !problems.empty();
}

config::Problems check_conf_file(const TextFile& file) {
  config::Problems problems;
  std::map<std::string, Assignment> firsts;
  for (const Assignment& assignment : parse_conf_file(file, problems)) {
    if (problems.size() >= config::kMaxProblems) break;
    const config::Entry entry{assignment.name, assignment.text, {}, file.path, assignment.line};
    if (const auto problem = config::check_name(entry)) problems.push_back(*problem);
    config::checked_value(entry, entry.text, problems);
    const Assignment& first = firsts.emplace(entry.name, assignment).first->second;
    if (first.text != entry.text) {
      problems.push_back(entry.problem(
          ConfigProblem::Severity::Warning,
          fmt::format("{} is already set on line {}, which wins", entry.name, first.line)));
    }
  }
  std::stable_sort(problems.begin(), problems.end(),
                   [](const auto& left, const auto& right) { return left.line < right.line; });
  return problems;
}

CheckedFile check_config_file(const std::string& path) {
  TextFile file = read_text_file(path == "-" ? "/dev/stdin" : path);
  file.path = path;
  if (!file.error.empty()) refuse("{} {}", path, file.error);
  if (trim_blanks(file.text).starts_with('<')) {
    refuse("{} is XML; to check a topology file, use: tutti topo FILE", path);
  }
  if (needs_a_shell(file)) {
    refuse("{} is a shell script; source the part that sets variables, and then run `tutti config`",
           path);
  }
  if (!looks_like_toml(file)) return {path, false, check_conf_file(file)};
  return {path, true, config::check_all_sections(file, config::context_of_process())};
}

const char* severity_word(const ConfigProblem& problem) {
  return problem.is_error() ? "error" : "warning";
}

void print_checked_file(const CheckedFile& file) {
  for (const ConfigProblem& problem : file.problems) {
    fmt::print("{}: {}: {}\n", one_line(problem.place()), severity_word(problem),
               one_line(problem.message));
  }
  fmt::print("{}: {}, {} (read as {}{})\n", one_line(file.path), counted(file.errors(), "error"),
             counted(file.problems.size() - file.errors(), "warning"),
             file.is_toml ? "TOML" : "NAME=VALUE lines",
             file.problems.size() >= config::kMaxProblems ? "; there may be more" : "");
}

Json checked_file_json(const CheckedFile& file) {
  Json::Array problems;
  for (const ConfigProblem& problem : file.problems) {
    problems.push_back(Json::object({{"severity", severity_word(problem)},
                                     {"line", problem.line > 0 ? Json(problem.line) : Json()},
                                     {"message", problem.message}}));
  }
  return Json::object({{"path", file.path},
                       {"format", file.is_toml ? "toml" : "conf"},
                       {"errors", file.errors()},
                       {"problems", problems}});
}

}  // namespace

Exit check_config_files(const std::vector<std::string>& paths, Format format) {
  if (paths.empty()) refuse("check needs a file, as in: tutti config check job.toml");
  Json::Array files;
  size_t errors = 0;
  for (const std::string& path : paths) {
    const CheckedFile file = check_config_file(path);
    errors += file.errors();
    if (format == Format::Text) print_checked_file(file);
    files.push_back(checked_file_json(file));
  }
  if (format == Format::Json) print_json(Json::object({{"version", 1}, {"files", files}}));
  return errors == 0 ? Exit::Clean : Exit::Findings;
}

}  // namespace tutti::cli
