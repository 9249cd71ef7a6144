#include "base/log_output.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <ctime>
#include <system_error>

#include "base/log.h"
#include "base/settings_source.h"
#include "base/standard_descriptors.h"

namespace tutti::log {
namespace {

SettingValue value_or_default(std::string_view name) {
  if (auto value = read_setting(name)) return *value;
  const SettingRow* row = find_setting(name);
  return parse_setting(row->form, row->default_text).value_or(SettingValue{});
}

// Calls `expand` with what follows each % sign. It removes what it understands, and gives the text
// to put in its place.
template <typename Expand>
std::string expand_percent_codes(std::string_view pattern, Expand expand) {
  std::string text;
  for (size_t percent = 0; (percent = pattern.find('%')) != std::string_view::npos;) {
    text += pattern.substr(0, percent);
    pattern.remove_prefix(percent + 1);
    text += expand(pattern);
  }
  return text.append(pattern);
}

bool take_code(std::string_view& rest, std::string_view code) {
  const bool found = rest.starts_with(code);
  if (found) rest.remove_prefix(code.size());
  return found;
}

std::string expand_file_pattern(std::string_view pattern) {
  return expand_percent_codes(pattern, [](std::string_view& rest) -> std::string {
    if (take_code(rest, "h")) return short_host_name();
    if (take_code(rest, "p")) return std::to_string(getpid());
    take_code(rest, "%");
    return "%";
  });
}

// Ranks may share one file, so it is emptied only when no other process is logging to it. Each
// holds a shared lock for as long as it lives.
void truncate_unless_in_use(int fd) {
  constexpr int kAttempts = 100;
  if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    [[maybe_unused]] const int failed_for_pipe_or_device = ftruncate(fd, 0);
  }
  for (int i = 0; i < kAttempts && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++i) {
    usleep(1000);
  }
}

Fd open_log_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe that nobody reads would hang.
  Fd file = open_descriptor([&] {
    return open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  });
  if (file) truncate_unless_in_use(file.get());
  return file;
}

}  // namespace

Options read_options() {
  Options options;
  options.level = Level(int(value_or_default("NCCL_DEBUG").number));
  options.subsystems = uint32_t(value_or_default("NCCL_DEBUG_SUBSYS").number);
  options.timed_levels = uint32_t(value_or_default("NCCL_DEBUG_TIMESTAMP_LEVELS").number);
  options.time_format = value_or_default("NCCL_DEBUG_TIMESTAMP_FORMAT").text;
  options.file_pattern = read_setting("NCCL_DEBUG_FILE").value_or(SettingValue{}).text;
  std::replace(options.time_format.begin(), options.time_format.end(), '_', ' ');
  if (options.level < Level::Info) options.subsystems = 0;
  if (options.level < Level::Warn) options.file_pattern.clear();
  return options;
}

std::string time_prefix(const Options& options, Level level) {
  if ((options.timed_levels & (1U << int(level))) == 0) return "";
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const auto format = expand_percent_codes(options.time_format, [&](std::string_view& rest) {
    for (size_t digits = 1; digits <= 9; ++digits) {
      if (take_code(rest, fmt::format("{}f", digits))) {
        return fmt::format("{:09}", now.tv_nsec).substr(0, digits);
      }
    }
    return std::string(take_code(rest, "%") ? "%%" : "%");
  });
  tm local{};
  localtime_r(&now.tv_sec, &local);
  std::array<char, 256> text{};
  const size_t length = strftime(text.data(), text.size(), format.c_str(), &local);
  const std::string time(trim_blanks({text.data(), length}));
  return time.empty() ? time : time + ' ';
}

std::string short_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) return "unknown";
  std::replace(name.begin(), name.end(), '/', '-');
  std::replace(name.begin(), name.end(), '.', '\0');
  return name.data();
}

Destination LogFile::destination(const std::string& pattern, std::string& problem) {
  if (pattern.empty() || pattern == "/dev/stdout") return {STDOUT_FILENO};
  if (pattern == "/dev/stderr") return {STDERR_FILENO};
  // Expanded for each line, since %p changes in a forked child.
  if (std::string path = expand_file_pattern(pattern); path != path_) {
    Fd file = open_log_file(path);
    if (!file) {
      problem = fmt::format("NCCL_DEBUG_FILE: cannot open {}: {}; logging to standard output", path,
                            std::generic_category().message(errno));
    }
    file_ = file ? std::make_shared<const Fd>(std::move(file)) : nullptr;
    path_ = std::move(path);
  }
  return {file_ ? file_->get() : STDOUT_FILENO, file_};
}

}  // namespace tutti::log
