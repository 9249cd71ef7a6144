#include "toml_config/entries.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/settings_names.h"
#include "plugin/conf_file.h"
#include "plugin/text_decoder.h"

// toml++ asserts on some malformed table headers, which it goes on to report properly.
#define TOML_ASSERT(condition) static_cast<void>(0)
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

namespace tutti::config {
namespace {

// It also bounds the depth of dotted keys, which toml++ follows by recursion.
constexpr size_t kMaxTomlLineBytes = 2 * kMaxSettingBytes;

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

// Lines pasted from a shell script, `export NAME=value`, become TOML.
std::string as_toml_line(std::string_view line) {
  const auto assignment = parse_assignment(line);
  if (!assignment || trim_blanks(line).starts_with(assignment->name)) return std::string(line);
  std::string rewritten = assignment->name + " = \"";
  for (const char letter : assignment->text) {
    if (letter == '"' || letter == '\\') rewritten += '\\';
    rewritten += letter;
  }
  return rewritten + '"';
}

std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "1" : "0";
  return std::nullopt;
}

std::optional<std::string> value_text(const toml::node& node) {
  if (!node.is_array()) return scalar_text(node);
  std::string list;
  for (const toml::node& item : *node.as_array()) {
    const auto text = scalar_text(item);
    if (!text) return std::nullopt;
    list += (list.empty() ? "" : ",") + *text;
  }
  return list;
}

bool has_stray_byte(std::string_view text) { return text.find(kReplacementCharacter) != text.npos; }

class DocumentReader {
 public:
  DocumentReader(const TextFile& file, Problems& problems) : file_(file), problems_(problems) {}

  Document read() {
    const auto root = parse();
    if (!root || !has_known_version(*root)) return {};
    read_section(*root, {});
    if (document_.entries.size() > kMaxConfigEntries) {
      complain(0, fmt::format("has more than the limit of {} settings", kMaxConfigEntries));
      return {};
    }
    std::stable_sort(document_.entries.begin(), document_.entries.end(),
                     [](const Entry& left, const Entry& right) { return left.line < right.line; });
    return std::move(document_);
  }

 private:
  static int line_of(const toml::node& node) { return int(node.source().begin.line); }

  void complain(int line, std::string message) {
    if (problems_.size() >= kMaxProblems) return;
    problems_.push_back({ConfigProblem::Severity::Error, file_.path, line, std::move(message)});
  }

  std::optional<toml::table> parse() {
    if (!file_.error.empty()) {
      complain(0, file_.error);
      return std::nullopt;
    }
    // TOML allows no stray byte even in a comment, where it does no harm.
    const std::string valid = TextDecoder(StrayBytes::Replace).decode(file_.text, true);
    const auto lines = lines_of(valid);
    std::string text;
    for (size_t i = 0; i < lines.size(); ++i) {
      if (lines[i].size() > kMaxTomlLineBytes) {
        complain(int(i + 1), fmt::format("the line is longer than {} bytes", kMaxTomlLineBytes));
        return std::nullopt;
      }
      text += as_toml_line(lines[i]) + '\n';
    }
    try {
      return toml::parse(std::string_view(text));
    } catch (const toml::parse_error& error) {
      const size_t line = error.source().begin.line;
      complain_of_syntax(int(line), line - 1 < lines.size() ? lines[line - 1] : "", error.what());
      return std::nullopt;
    }
  }

  void complain_of_syntax(int number, std::string_view line, std::string_view description) {
    const auto assignment = parse_assignment(line);
    const bool bare_text = assignment && !assignment->text.empty() &&
                           line.find_first_of("\"'[{") == std::string_view::npos &&
                           description.find("redefine") == std::string_view::npos;
    complain(number, bare_text
                         ? fmt::format("text needs quotes; write {} = \"{}\"", assignment->name,
                                       printable_value(assignment->name, assignment->text))
                         : "not valid TOML: " + printable_value("", description));
  }

  bool has_known_version(const toml::table& root) {
    const toml::node* version = root.get("version");
    if (version == nullptr || scalar_text(*version) == std::to_string(kFormatVersion)) return true;
    complain(line_of(*version),
             fmt::format("this version of the format is unknown; write version = {}, or upgrade "
                         "the plugin",
                         kFormatVersion));
    return false;
  }

  void read_section(const toml::table& table, const Section& section) {
    const bool at_top = section.profile.empty() && section.host_pattern.empty() && !section.locked;
    for (const auto& [key, node] : table) {
      if (at_top && key == "version") continue;
      if (node.is_table()) {
        read_subsection(key, *node.as_table(), section);
      } else if (auto text = value_text(node); text && has_stray_byte(*text)) {
        complain(line_of(node), fmt::format("the value of {} has a byte that is not UTF-8; type it "
                                            "again, and save the file as UTF-8",
                                            printable_value("", key)));
      } else if (text) {
        document_.entries.push_back(
            {std::string(key), std::move(*text), section, file_.path, line_of(node)});
      } else {
        complain(line_of(node), fmt::format("{} takes text, a number, true, false or a list of "
                                            "these; a section takes single brackets",
                                            printable_value("", key)));
      }
    }
  }

  void read_subsection(std::string_view key, const toml::table& table, Section section) {
    if (key == "locked" && !section.locked) {
      section.locked = true;
      read_section(table, section);
    } else if (key == "profile" && section.profile.empty()) {
      read_named_sections(table, section, section.profile, "[profile.NAME]");
    } else if (key == "host" && section.host_pattern.empty()) {
      read_named_sections(table, section, section.host_pattern, "[host.\"PATTERN\"]");
    } else {
      constexpr std::array<std::string_view, 3> kKinds = {"locked", "profile", "host"};
      const std::string nearest = nearest_word(key, kKinds);
      complain(line_of(table),
               fmt::format("unexpected section {}; {}", printable_value("", key),
                           !nearest.empty() && nearest != key
                               ? fmt::format("did you mean {}?", nearest)
                               : "put settings at the top, or under [locked], [profile.NAME] or "
                                 "[host.\"PATTERN\"]"));
    }
  }

  // `name` is the member of `section` that takes each name in turn.
  void read_named_sections(const toml::table& table, const Section& section, std::string& name,
                           const char* form) {
    for (const auto& [key, node] : table) {
      if (!node.is_table() || key.empty()) {
        complain(line_of(node), fmt::format("this section needs a name, as in {}", form));
        continue;
      }
      name = key.str();
      if (&name == &section.profile) document_.profiles.push_back(section.profile);
      read_section(*node.as_table(), section);
    }
  }

  const TextFile& file_;
  Problems& problems_;
  Document document_;
};

}  // namespace

Document parse_document(const TextFile& file, Problems& problems) {
  return DocumentReader(file, problems).read();
}

}  // namespace tutti::config
