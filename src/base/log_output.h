// The logging settings, and the file that they name.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/log_writer.h"

namespace tutti::log {

// In the order of NCCL_DEBUG's choices.
enum class Level { None, Version, Warn, Attention, Info, Abort, Trace };

struct Options {
  Level level = Level::None;
  uint32_t subsystems = 0;
  uint32_t timed_levels = 0;
  std::string time_format;
  std::string file_pattern;
};

Options read_options();

// The time and a space, or "" for a level that shows none.
std::string time_prefix(const Options& options, Level level);

// The host's name up to its first dot.
std::string short_host_name();

class LogFile {
 public:
  // Where this process's lines go. That is standard output if the pattern is empty, or
  // if the file cannot be opened; `problem` then says why, once.
  Destination destination(const std::string& pattern, std::string& problem);

 private:
  std::string path_;
  std::shared_ptr<const Fd> file_;
};

}  // namespace tutti::log
