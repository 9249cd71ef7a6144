#include "plugin/logger.h"

#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "base/fork_safe_lock.h"
#include "base/log.h"

namespace tutti {
namespace {

struct PluginLine {
  bool warning;
  log::Subsystem subsystem;
  std::string file;
  int line;
  std::string text;
};

ForkSafeLock held_lines_lock;
std::vector<PluginLine>* held_lines = nullptr;

void write_plugin_line(const PluginLine& line) {
  if (line.warning) {
    log::write_warning(true, {line.file.c_str(), line.line, nullptr}, "{}",
                       fmt::make_format_args(line.text));
  } else {
    log::info(line.subsystem, "{}", line.text);
  }
}

bool hold_if_loading(const PluginLine& line) {
  const std::lock_guard guard(held_lines_lock);
  if (held_lines != nullptr) held_lines->push_back(line);
  return held_lines != nullptr;
}

}  // namespace

void log_for_env_plugin(ncclDebugLogLevel level, unsigned long flags, const char* file, int line,
                        const char* format, ...) try {
  if (format == nullptr || level == NCCL_LOG_NONE || level == NCCL_LOG_TRACE) return;
  std::array<char, 4096> text{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  const PluginLine entry{level == NCCL_LOG_WARN, log::Subsystem(uint32_t(flags)),
                         file != nullptr ? file : "plugin", line, text.data()};
  if (!hold_if_loading(entry)) write_plugin_line(entry);
} catch (const std::bad_alloc&) {
  log::warn("out of memory while logging for the environment plugin");
}

void log_for_plugin(ncclDebugLogLevel level, unsigned long flags, const char* file, int line,
                    const char* format, ...) {
  const bool warns = level == NCCL_LOG_WARN;
  if (format == nullptr || level == NCCL_LOG_NONE || level == NCCL_LOG_TRACE) return;
  if (!warns && !log::enabled(log::Subsystem(uint32_t(flags)))) return;
  std::array<char, 4096> buffer{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(buffer.data(), buffer.size(), format, arguments);
  va_end(arguments);
  const char* text = buffer.data();
  if (!warns) return log::write_info("{}", fmt::make_format_args(text));
  log::write_warning(false, {file != nullptr ? file : "plugin", line, nullptr}, "{}",
                     fmt::make_format_args(text));
}

void hold_plugin_lines() {
  const std::lock_guard guard(held_lines_lock);
  held_lines = new std::vector<PluginLine>;
}

std::vector<std::string> release_plugin_lines() {
  std::unique_lock guard(held_lines_lock);
  const std::unique_ptr<std::vector<PluginLine>> lines(std::exchange(held_lines, nullptr));
  guard.unlock();
  std::vector<std::string> warnings;
  if (!lines) return warnings;
  for (const PluginLine& line : *lines) {
    write_plugin_line(line);
    if (line.warning) warnings.push_back(line.text);
  }
  return warnings;
}

}  // namespace tutti
