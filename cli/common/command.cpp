// The only file that includes CLI11, which is slow to compile.
#include "common/command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cctype>
#include <cstdio>

#include "base/settings_forms.h"
#include "base/settings_names.h"
#include "common/completion.h"
#include "common/output.h"

namespace tutti::cli {
namespace {

constexpr const char* kVersionLine = "tutti " TUTTI_VERSION_STRING;

void print_overview(const std::vector<Subcommand>& subcommands) {
  fmt::print(
      "Runs programs on Tutti in place of NCCL, and checks, measures and models their "
      "collectives.\n"
      "Usage: tutti SUBCOMMAND [OPTIONS]\n\nSubcommands:\n");
  std::string examples;
  for (const Subcommand& subcommand : subcommands) {
    Usage usage;
    subcommand.make()->declare(usage);
    fmt::print("  {:<8} {}\n", subcommand.name, usage.summary);
    if (!usage.examples.empty()) examples += fmt::format("  {}\n", usage.examples.front());
  }
  fmt::print(
      "\nExamples:\n{}\nEvery subcommand takes --help, --version and --json.\n"
      "`tutti --completion bash` (or zsh, fish) prints a script for tab completion.\n"
      "Exit status: 0 when clean, 1 for findings, 2 for unusable input.\n",
      examples);
}

std::string footer_of(const Usage& usage) {
  std::string footer = usage.notes.empty() ? "" : usage.notes + "\n\n";
  footer += "Examples:";
  for (const std::string& example : usage.examples) footer += "\n  " + example;
  return footer;
}

// The parser does not know the words that it leaves alone.
class ProgramFormatter final : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App* parser, std::string) const override {
    return fmt::format("Usage: {} [OPTIONS] PROGRAM [ARGUMENT...]\n", parser->get_name());
  }
};

CLI::Option* add_to_parser(CLI::App& parser, const Option& option) {
  if (option.value_name.empty()) return parser.add_flag(option.names)->description(option.help);
  const bool is_positional = option.names.front() != '-';
  // CLI11 2.4 refuses a positional argument that is spelt like a long option.
  CLI::Option* added = parser.add_option(is_positional ? upper_case(option.names) : option.names);
  added->description(option.help)->type_name(option.value_name)->required(option.is_required);
  if (is_positional)
    return option.is_repeatable ? added->expected(1, -1)->allow_extra_args() : added;
  return added->take_all();
}

// mpirun's -np, like any long name after one dash, reads as a short option and its value.
std::string advice_on_one_dash(const Option& option, const std::string& value,
                               const std::vector<std::string>& words) {
  const std::string name = option.names.substr(0, 2);
  if (std::isalpha(static_cast<unsigned char>(value[0])) == 0 ||
      std::find(words.begin(), words.end(), name + value) == words.end())
    return "";
  return fmt::format("; {0}{1} is read as `{0} {1}`, so write `{0} {2}`", name, value,
                     option.value_name);
}

void apply_values(const Option& option, const CLI::Option& parsed,
                  const std::vector<std::string>& words) {
  std::vector<std::string> values = parsed.results();
  // As with getopt, the last of several values wins.
  if (!option.is_repeatable && values.size() > 1) values.erase(values.begin(), values.end() - 1);
  for (const std::string& value : values) {
    try {
      option.apply(value);
    } catch (const InputError& error) {
      refuse("{}: {}{}", parsed.get_name(), error.what(), advice_on_one_dash(option, value, words));
    }
  }
}

std::vector<std::string> trailing_words_of(const CLI::App& parser) {
  std::vector<std::string> words = parser.remaining();
  if (words.empty()) return words;
  if (words.front() == "--") {
    words.erase(words.begin());
  } else if (words.front().starts_with('-')) {
    refuse("unknown option {}; `{} --help` lists the options", words.front(), parser.get_name());
  }
  return words;
}

Exit run_subcommand(const Subcommand& subcommand, const std::vector<std::string>& words) {
  const std::unique_ptr<Command> command = subcommand.make();
  Usage usage;
  command->declare(usage);
  bool json = false;
  usage.flag("--json", kJsonHelp, json);

  CLI::App parser(usage.summary, fmt::format("tutti {}", subcommand.name));
  parser.footer(footer_of(usage));
  if (usage.trailing_words != nullptr) parser.formatter(std::make_shared<ProgramFormatter>());
  parser.get_formatter()->column_width(32);
  parser.set_version_flag("--version", std::string(kVersionLine));
  parser.prefix_command(usage.trailing_words != nullptr);
  std::vector<const CLI::Option*> parsed;
  parsed.reserve(usage.options.size());
  for (const Option& option : usage.options) parsed.push_back(add_to_parser(parser, option));
  try {
    parser.parse(std::vector<std::string>(words.rbegin(), words.rend() - 1));
  } catch (const CLI::Success& request) {  // --help or --version
    return Exit{parser.exit(request)};
  } catch (const CLI::ExtrasError&) {  // Its own message lists the words backwards.
    refuse("unexpected argument '{}'; `tutti {} --help` lists the options",
           parser.remaining().front(), subcommand.name);
  } catch (const CLI::ParseError& error) {
    refuse("{}; `tutti {} --help` has examples", error.what(), subcommand.name);
  }
  for (size_t i = 0; i < parsed.size(); ++i) apply_values(usage.options[i], *parsed[i], words);
  if (usage.trailing_words != nullptr) *usage.trailing_words = trailing_words_of(parser);
  return command->run(json ? Format::Json : Format::Text);
}

// For a name that is cut short (stat), spelt out (benchmark) or mistyped. Empty if there is none.
std::string subcommand_meant_by(std::string_view word, const std::vector<Subcommand>& subcommands) {
  std::vector<std::string_view> names;
  for (const Subcommand& subcommand : subcommands) {
    const std::string_view name = names.emplace_back(subcommand.name);
    if (word.size() > 1 && (name.starts_with(word) || word.starts_with(name)))
      return subcommand.name;
  }
  return nearest_word(word, names);
}

Exit run_overview(const std::vector<Subcommand>& subcommands,
                  const std::vector<std::string>& words) {
  if (words.empty()) refuse("name a subcommand; `tutti --help` lists them");
  if (words[0] == "--version") {
    fmt::print("{}\n", kVersionLine);
  } else if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_overview(subcommands);
  } else if (words[0] == "--completion") {
    if (words.size() != 2) refuse("--completion takes one of bash, zsh and fish");
    fmt::print("{}", completion_script(words[1], subcommands));
  } else if (words[0].starts_with('-')) {
    refuse("name a subcommand before {}; `tutti --help` lists them", words[0]);
  } else {
    const std::string nearest = subcommand_meant_by(words[0], subcommands);
    refuse("unknown subcommand '{}'; {}", words[0],
           nearest.empty() ? "`tutti --help` lists them" : "did you mean " + nearest + "?");
  }
  return Exit::Clean;
}

}  // namespace

int dispatch(const std::vector<Subcommand>& subcommands, const std::vector<std::string>& words) {
  if (words.size() == 2 && words[0] == "help") return dispatch(subcommands, {words[1], "--help"});
  const auto chosen = std::find_if(subcommands.begin(), subcommands.end(), [&](const auto& each) {
    return !words.empty() && words[0] == each.name;
  });
  const bool found = chosen != subcommands.end();
  try {
    const Exit status = found ? run_subcommand(*chosen, words) : run_overview(subcommands, words);
    if (std::fflush(stdout) != 0) refuse("cannot write to standard output");
    return int(status);
  } catch (const std::exception& error) {
    print_error(found ? chosen->name : "", error.what());
    return int(Exit::Unusable);
  }
}

}  // namespace tutti::cli
