#include "common/completion.h"

#include <algorithm>
#include <array>

#include "common/output.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

struct Switch {
  std::vector<std::string> names;
  std::string help;
  bool takes_value = false;
  bool takes_file = false;
  std::string choices;  // With spaces between.
};

struct Syntax {
  std::string name;
  std::string summary;
  std::vector<Switch> switches;
  std::string first_words;  // The choices for a positional argument.
  bool takes_files = false;
  bool takes_program = false;
};

std::string spaced(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
  return text;
}

std::string replaced(std::string_view text, std::string_view specials, std::string_view before) {
  std::string result;
  for (const char c : text) {
    if (specials.find(c) != std::string_view::npos) result += before;
    result += c;
  }
  return result;
}

Syntax syntax_of(const Subcommand& subcommand) {
  const std::unique_ptr<Command> command = subcommand.make();
  Usage usage;
  command->declare(usage);
  bool unused = false;
  usage.flag("--json", kJsonHelp, unused);
  usage.flag("--help", "Print the options", unused);
  usage.flag("--version", "Print the version", unused);

  Syntax syntax{subcommand.name, usage.summary, {}, "", false, usage.trailing_words != nullptr};
  for (const Option& option : usage.options) {
    const std::string& value = option.value_name;
    const bool takes_file = value == "PATH" || value == "FILE";
    const bool lists_choices = value.find('|') != std::string::npos;
    const std::string choices = spaced(lists_choices ? split_list(value, '|') : option.choices);
    if (option.names.front() == '-') {
      syntax.switches.push_back(
          {split_list(option.names), one_line(option.help), !value.empty(), takes_file, choices});
    } else {
      syntax.takes_files |= takes_file || choices.empty();
      syntax.first_words += choices;
    }
  }
  return syntax;
}

// bash splits --option=value into three words.
constexpr const char* kBashFunction = R"sh(
_tutti() {
  local current=${COMP_WORDS[COMP_CWORD]} words rest word value='' i
  if ((COMP_CWORD == 1)); then
    _tutti_syntax ''
  else
    _tutti_syntax "${COMP_WORDS[1]}"
  fi
  for ((i = 2; i < COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if [[ $word == = ]]; then
      continue
    elif [[ -n $value ]]; then
      value=''
    elif [[ $word == -* ]]; then
      _tutti_value "${COMP_WORDS[1]}" "$word"
    elif [[ $rest == -c ]]; then
      words='' rest=-f
      break
    fi
  done
  [[ $current == = ]] && current=''
  case $value in
    '') ;;
    files) words='' rest=-f ;;
    *) words=${value#words} rest='' ;;
  esac
  [[ $current == -* ]] && rest=''
  [[ -n $rest ]] && compopt -o filenames 2>/dev/null
  mapfile -t COMPREPLY < <(compgen ${rest:+"$rest"} -W "$words" -- "$current")
}
complete -F _tutti tutti
)sh";

std::string bash_script(const std::vector<Syntax>& all) {
  std::string names;
  std::string syntaxes;
  std::string values;
  for (const Syntax& syntax : all) {
    names += syntax.name + " ";
    std::string words = syntax.first_words;
    for (const Switch& option : syntax.switches) {
      words += " " + spaced(option.names);
      if (!option.takes_value) continue;
      for (const std::string& name : option.names) {
        values += fmt::format("    '{} {}') value='{}' ;;\n", syntax.name, name,
                              option.takes_file ? "files" : "words " + option.choices);
      }
    }
    const char* rest = syntax.takes_program ? "-c" : (syntax.takes_files ? "-f" : "");
    syntaxes += fmt::format("    {}) words='{}' rest='{}' ;;\n", syntax.name, words, rest);
  }
  return fmt::format(
      "# Written by `tutti --completion bash`.\n"
      "_tutti_syntax() {{\n  case $1 in\n"
      "    '') words='{}--help --version --completion' rest='' ;;\n"
      "    --completion) words='bash zsh fish' rest='' ;;\n{}  esac\n}}\n\n"
      "_tutti_value() {{\n  case \"$1 $2\" in\n{}  esac\n}}\n{}",
      names, syntaxes, values, kBashFunction);
}

std::string zsh_quoted(std::string_view text) { return "'" + replaced(text, "'", "'\\'") + "'"; }

std::string zsh_arguments(const Syntax& syntax) {
  std::vector<std::string> specifications;
  for (const Switch& option : syntax.switches) {
    std::string value = option.takes_value ? ":value:" : "";
    if (option.takes_file) value += "_files";
    if (!option.choices.empty()) value += "(" + option.choices + ")";
    for (const std::string& name : option.names) {
      const char* joint = option.takes_value && name.starts_with("--") ? "=" : "";
      specifications.push_back(
          fmt::format("*{}{}[{}]{}", name, joint, replaced(option.help, "\\[]:", "\\"), value));
    }
  }
  if (!syntax.first_words.empty()) specifications.push_back("::name:(" + syntax.first_words + ")");
  if (syntax.takes_files) specifications.emplace_back("*:file:_files");
  if (syntax.takes_program) specifications.emplace_back("*::program:_normal");
  std::string text = syntax.takes_program ? "_arguments -A '-*'" : "_arguments";
  for (const std::string& each : specifications) text += " \\\n      " + zsh_quoted(each);
  return text;
}

std::string zsh_script(const std::vector<Syntax>& all) {
  std::string names;
  std::string cases;
  for (const Syntax& syntax : all) {
    names += "\n    " + zsh_quoted(syntax.name + ":" + syntax.summary);
    cases += fmt::format("    {}) {} ;;\n", syntax.name, zsh_arguments(syntax));
  }
  return fmt::format(
      "#compdef tutti\n# Written by `tutti --completion zsh`.\n"
      "_tutti() {{\n  local -a subcommands=({})\n"
      "  if ((CURRENT == 2)); then\n    _describe subcommand subcommands\n    return\n  fi\n"
      "  shift words\n  ((CURRENT--))\n  case $words[1] in\n{}  esac\n}}\n\n"
      "if [[ $funcstack[1] == _tutti ]]; then _tutti \"$@\"; else compdef _tutti tutti; fi\n",
      names, cases);
}

std::string fish_script(const std::vector<Syntax>& all) {
  const auto quoted = [](std::string_view text) { return "'" + replaced(text, "\\'", "\\") + "'"; };
  std::string text =
      "# Written by `tutti --completion fish`.\n"
      "function __tutti_in\n    set -l words (commandline -opc)\n"
      "    test \"$words[2]\" = $argv[1]\nend\n\ncomplete -c tutti -f\n";
  for (const Syntax& syntax : all) {
    text += fmt::format("complete -c tutti -n __fish_use_subcommand -a {} -d {}\n", syntax.name,
                        quoted(syntax.summary));
    const std::string start = fmt::format("complete -c tutti -n '__tutti_in {}'", syntax.name);
    if (!syntax.first_words.empty()) text += start + " -a " + quoted(syntax.first_words) + "\n";
    if (syntax.takes_files || syntax.takes_program) text += start + " -F\n";
    if (syntax.takes_program) text += start + " -a '(__fish_complete_command)'\n";
    for (const Switch& option : syntax.switches) {
      text += start;
      for (const std::string& name : option.names) {
        text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      }
      if (option.takes_value) text += option.takes_file ? " -r -F" : " -x";
      if (!option.choices.empty()) text += " -a " + quoted(option.choices);
      text += " -d " + quoted(option.help) + "\n";
    }
  }
  return text;
}

}  // namespace

std::string completion_script(std::string_view shell, const std::vector<Subcommand>& subcommands) {
  constexpr std::array kWriters{bash_script, zsh_script, fish_script};
  const auto write = kWriters[parse_choice(shell, {"bash", "zsh", "fish"})];
  std::vector<Syntax> all(subcommands.size());
  std::transform(subcommands.begin(), subcommands.end(), all.begin(), syntax_of);
  return write(all);
}

}  // namespace tutti::cli
