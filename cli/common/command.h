// What a subcommand of `tutti` is, and how it declares its options.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/input_error.h"

namespace tutti::cli {

enum class Exit : int { Clean = 0, Findings = 1, Unusable = 2 };
enum class Format { Text, Json };

struct Option {
  std::string names;       // "-n,--iters"; a name without dashes is a positional argument.
  std::string value_name;  // Empty for a flag.
  std::string help;
  std::function<void(const std::string&)> apply;  // An InputError gains the option's name.
  bool is_required = false;
  bool is_repeatable = false;
  std::vector<std::string> choices = {};  // For shell completion, as is a value_name like "a|b".

  Option& required() { return is_required = true, *this; }
  Option& repeatable() { return is_repeatable = true, *this; }
  Option& suggest(std::vector<std::string> words) { return choices = std::move(words), *this; }
};

inline constexpr const char* kJsonHelp = "Print JSON instead of text";

// A subcommand's help and options. --help, --version and --json are there already.
// Options are applied in the order of their declaration.
struct Usage {
  std::string summary;                // One line, for `tutti --help` too.
  std::string notes;                  // Paragraphs below the options.
  std::vector<std::string> examples;  // Whole command lines.
  std::vector<Option> options;
  // If set, receives the first word that is no option and all after it, untouched.
  std::vector<std::string>* trailing_words = nullptr;

  Option& option(std::string names, std::string value_name, std::string help,
                 std::function<void(const std::string&)> apply) {
    return options.emplace_back(
        Option{std::move(names), std::move(value_name), std::move(help), std::move(apply)});
  }

  // Stores parse(text) in target, which may be a std::optional.
  template <typename Target, typename Parse>
  Option& option(std::string names, std::string value_name, std::string help, Target& target,
                 Parse parse) {
    return option(std::move(names), std::move(value_name), std::move(help),
                  [&target, parse](const std::string& text) { target = parse(text); });
  }

  Option& text(std::string names, std::string value_name, std::string help, std::string& target) {
    return option(std::move(names), std::move(value_name), std::move(help),
                  [&target](const std::string& value) { target = value; });
  }

  Option& flag(std::string names, std::string help, bool& target) {
    return option(std::move(names), "", std::move(help),
                  [&target](const std::string&) { target = true; });
  }
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Usage& usage) = 0;
  // An exception becomes one line on stderr and Exit::Unusable.
  virtual Exit run(Format format) = 0;
};

struct Subcommand {
  const char* name;
  std::unique_ptr<Command> (*make)();
};

// Runs the subcommand that words[0] names, and returns the process's exit status.
int dispatch(const std::vector<Subcommand>& subcommands, const std::vector<std::string>& words);

}  // namespace tutti::cli
