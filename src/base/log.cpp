#include "base/log.h"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <mutex>

#include "base/fork_safe_lock.h"
#include "base/log_output.h"
#include "base/memory_reserve.h"
#include "base/per_thread.h"

namespace tutti::log {
namespace {

// Pipes keep a write of this size whole.
constexpr size_t kMaxLineBytes = PIPE_BUF;
using ErrorText = std::array<char, kMaxLineBytes>;

struct LogState {
  Options options;
  LogFile file;
};

ForkSafeLock output_lock;
ForkSafeLock last_error_lock;
ErrorText latest_warning;
std::atomic<bool> silenced{false};
thread_local int thread_device = 0;

// Needs output_lock. It is never destroyed, so that exit handlers can log.
LogState& log_state() {
  static LogState* state = nullptr;
  if (state == nullptr) state = new LogState;
  return *state;
}

// A caller may log between a failed system call and its look at errno.
template <typename Body>
void run_unnoticed(Body body) noexcept {
  const int saved = errno;
  const ReserveAccess reserve;
  try {
    body();
  } catch (...) {
    write_or_queue({STDERR_FILENO},
                   "NCCL WARN a log line was lost, as it could not be formatted\n");
  }
  errno = saved;
}

std::string as_one_line(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' && byte != '\t'; }, ' ');
  return text.erase(text.find_last_not_of(' ') + 1);
}

std::string thread_prefix() {
  return fmt::format("{}:{}:{} [{}]", short_host_name(), getpid(), syscall(SYS_gettid),
                     thread_device);
}

std::string site_text(const Site& site) {
  const std::string_view path = site.file != nullptr ? site.file : "unknown";
  const auto place = fmt::format("{}:{}", path.substr(path.rfind('/') + 1), site.line);
  const bool named = site.function != nullptr && *site.function != '\0';
  return named ? fmt::format("{} ({})", place, site.function) : place;
}

void write_line(const Destination& destination, std::string line) {
  constexpr std::string_view kCut = "...";
  if (line.size() >= kMaxLineBytes) line.erase(kMaxLineBytes - kCut.size() - 1).append(kCut);
  write_or_queue(destination, line + '\n');
}

void write_to_stderr(std::string_view message) {
  write_line({STDERR_FILENO}, fmt::format("{} NCCL WARN {}", thread_prefix(), message));
}

Level current_level() {
  enabled(Subsystem::All);
  const std::lock_guard guard(output_lock);
  return log_state().options.level;
}

void write_to_log(Level level, std::string_view text) {
  std::unique_lock lock(output_lock);
  LogState& state = log_state();
  std::string problem;
  const Destination destination = state.file.destination(state.options.file_pattern, problem);
  const std::string time = time_prefix(state.options, level);
  lock.unlock();
  if (!problem.empty()) write_to_stderr(problem);
  write_line(destination, fmt::format("{}{}{}", level == Level::Warn ? "\n" : "", time, text));
}

void remember_warning(std::string_view message) {
  const std::lock_guard guard(last_error_lock);
  latest_warning[message.copy(latest_warning.data(), latest_warning.size() - 1)] = '\0';
}

}  // namespace

uint32_t detail::read_shown_subsystems() noexcept {
  reset();
  const uint32_t shown = shown_subsystems.load(std::memory_order_relaxed);
  return shown == kUnread ? 0 : shown;
}

void reset() noexcept {
  // A plugin may log while it is being asked for the logging settings.
  thread_local bool reading = false;
  if (std::exchange(reading, true)) return;
  run_unnoticed([] {
    Options options = silenced ? Options{} : read_options();
    const std::lock_guard guard(output_lock);
    detail::shown_subsystems.store(options.subsystems, std::memory_order_relaxed);
    log_state().options = std::move(options);
  });
  reading = false;
}

void silence() noexcept {
  silenced = true;
  reset();
}

void write_info(fmt::string_view format, fmt::format_args args) noexcept {
  run_unnoticed([&] {
    write_to_log(Level::Info, fmt::format("{} NCCL INFO {}", thread_prefix(),
                                          as_one_line(fmt::vformat(format, args))));
  });
}

void write_warning(bool by_default, const Site& site, fmt::string_view format,
                   fmt::format_args args) noexcept {
  run_unnoticed([&] {
    const std::string message = as_one_line(fmt::vformat(format, args));
    remember_warning(message);
    if (current_level() >= Level::Warn) {
      write_to_log(Level::Warn,
                   fmt::format("{} {} NCCL WARN {}", thread_prefix(), site_text(site), message));
    } else if (by_default && !silenced) {
      write_to_stderr(message);
    }
  });
}

void version(fmt::string_view text) noexcept {
  run_unnoticed([&] {
    const Level level = current_level();
    if (level >= Level::Info) {
      info(Subsystem::All, "{}", text);
    } else if (level >= Level::Version) {
      write_to_log(Level::Version, {text.data(), text.size()});
    }
  });
}

const char* last_error() noexcept try {
  struct Copy {
    ErrorText text;
  };
  ErrorText& copy = PerThread<Copy>::get().text;
  const std::lock_guard guard(last_error_lock);
  copy = latest_warning;
  return copy.data();
} catch (const std::exception&) {
  return "out of host memory";
}

// Host ranks have device -1, but scripts look for digits in the brackets.
void set_device(int device) noexcept { thread_device = std::max(device, 0); }

}  // namespace tutti::log
