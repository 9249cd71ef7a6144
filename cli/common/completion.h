#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/command.h"

namespace tutti::cli {

// A script that completes the subcommands and their declared options in bash, zsh or fish.
// Throws InputError for another shell.
std::string completion_script(std::string_view shell, const std::vector<Subcommand>& subcommands);

}  // namespace tutti::cli
