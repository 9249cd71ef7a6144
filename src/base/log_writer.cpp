#include "base/log_writer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <csignal>
#include <deque>
#include <mutex>

#include "base/fork_safe_lock.h"
#include "base/memory_reserve.h"
#include "base/poll_until.h"
#include "base/thread.h"

namespace tutti::log {
namespace {

constexpr size_t kMostQueuedBytes = size_t{8} << 20;
// For a destination that has room but no way to write without blocking, such as a terminal. Waiting
// keeps the line in order with the program's own output, and safe from an _exit() right after.
constexpr std::chrono::milliseconds kPatienceWithWriter{100};
constexpr std::chrono::milliseconds kPatienceAtExit{500};

// A closed pipe, or a file at RLIMIT_FSIZE, must not end the program.
class WriteSignalsMuted {
 public:
  WriteSignalsMuted() noexcept {
    sigemptyset(&muted_);
    for (const int signal : kSignals) sigaddset(&muted_, signal);
    pthread_sigmask(SIG_BLOCK, &muted_, &before_);
  }
  WriteSignalsMuted(const WriteSignalsMuted&) = delete;
  WriteSignalsMuted& operator=(const WriteSignalsMuted&) = delete;
  ~WriteSignalsMuted() {
    // Where the program blocks a signal itself, a pending one may be its own.
    for (const int signal : kSignals) {
      if (sigismember(&before_, signal) != 0) sigdelset(&muted_, signal);
    }
    const timespec at_once{};
    sigtimedwait(&muted_, nullptr, &at_once);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  static constexpr std::array kSignals{SIGPIPE, SIGXFSZ};

  sigset_t muted_{}, before_{};
};

// A standard stream stays open across exec. Any other file has merely been given the number of one
// that was closed, and is no place for a log.
bool is_usable(const Destination& destination) noexcept {
  return destination.owner || fcntl(destination.fd, F_GETFD) == 0;
}

bool has_room(int fd, int milliseconds) noexcept {
  pollfd wait{fd, POLLOUT, 0};
  return poll(&wait, 1, milliseconds) != 0;
}

// Gives what is left to write.
std::string_view write_without_blocking(int fd, std::string_view text) noexcept {
  const WriteSignalsMuted muted;
  struct stat file {};
  const bool is_plain_file = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
  const iovec part{const_cast<char*>(text.data()), text.size()};
  const ssize_t written =
      is_plain_file ? writev(fd, &part, 1) : pwritev2(fd, &part, 1, -1, RWF_NOWAIT);
  if (written >= 0) return text.substr(size_t(written));
  return is_plain_file || errno == EPIPE || errno == EBADF ? std::string_view() : text;
}

void write_however_long(int fd, std::string_view text) noexcept {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(size_t(written));
    } else if (written == 0 || (errno != EINTR && errno != EAGAIN) || !has_room(fd, -1)) {
      return;
    }
  }
}

struct QueuedLine {
  Destination destination;
  std::string text;
};

class Backlog {
 public:
  bool is_own() const noexcept { return owner_ == getpid(); }
  bool is_empty() const noexcept { return bytes_ == 0; }

  void add(const Destination& destination, std::string_view text) {
    const std::lock_guard lock(lock_);
    if (bytes_ > kMostQueuedBytes) return void(++dropped_);
    lines_.push_back({destination, std::string(text)});
    if (bytes_.fetch_add(text.size()) > 0) return;
    try {
      start_thread([this] { work_off(); }).detach();
    } catch (...) {
      lines_.clear();
      bytes_ = 0;
      throw;
    }
  }

  void wait_while_moving() const noexcept {
    for (size_t left = bytes_; left > 0;) {
      if (!poll_until([&] { return bytes_ < left; }, kPatienceAtExit)) return;
      left = std::min<size_t>(left - 1, bytes_);  // Other threads may go on logging.
    }
  }

 private:
  // The thread ends with the backlog. It takes no signal, so a write can only fail.
  void work_off() noexcept {
    pthread_setname_np(pthread_self(), "tutti-log");
    std::unique_lock lock(lock_);
    while (!lines_.empty()) {
      const QueuedLine line = std::move(lines_.front());
      lines_.pop_front();
      const size_t dropped = lines_.empty() ? std::exchange(dropped_, 0) : 0;
      lock.unlock();
      if (is_usable(line.destination)) {
        write_however_long(line.destination.fd, line.text);
        if (dropped > 0) report_dropped(line.destination.fd, dropped);
      }
      lock.lock();
      bytes_ -= line.text.size();
    }
  }

  static void report_dropped(int fd, size_t lines) noexcept {
    std::array<char, 128> text{};
    const auto end =
        fmt::format_to_n(text.data(), text.size(),
                         "NCCL WARN {} log lines were dropped, as nothing read them\n", lines);
    write_however_long(fd, {text.data(), end.size});
  }

  const pid_t owner_ = getpid();
  ForkSafeLock lock_;
  std::deque<QueuedLine> lines_;
  std::atomic<size_t> bytes_ = 0;  // With the line that is being written.
  size_t dropped_ = 0;
};

// Never destroyed, and made only when a line first has to wait.
constinit std::atomic<Backlog*> latest_backlog = nullptr;

// A forked child leaves its parent's lines to the parent.
Backlog* find_backlog() noexcept {
  Backlog* const backlog = latest_backlog;
  return backlog != nullptr && backlog->is_own() ? backlog : nullptr;
}

Backlog& get_backlog() {
  static constinit ForkSafeLock making;
  const std::lock_guard lock(making);
  if (find_backlog() == nullptr) latest_backlog = new Backlog;
  return *latest_backlog;
}

// This runs after all exit handlers, which may log.
[[gnu::destructor]] void flush_backlog() {
  if (const Backlog* backlog = find_backlog()) backlog->wait_while_moving();
}

}  // namespace

void write_or_queue(const Destination& destination, std::string_view line) noexcept {
  const Uncancellable uncancellable;
  if (!is_usable(destination)) return;
  const Backlog* const earlier = find_backlog();
  const bool is_first = earlier == nullptr || earlier->is_empty();
  if (is_first) line = write_without_blocking(destination.fd, line);
  if (line.empty()) return;
  const bool should_be_quick = is_first && has_room(destination.fd, 0);
  try {
    const ReserveAccess no_reserve(false);
    Backlog& backlog = get_backlog();
    backlog.add(destination, line);
    if (should_be_quick) poll_until([&] { return backlog.is_empty(); }, kPatienceWithWriter);
  } catch (const std::exception&) {
    // With neither memory nor a thread, the line that says so is worth a small risk of blocking.
    const WriteSignalsMuted muted;
    if (should_be_quick) write_however_long(destination.fd, line);
  }
}

}  // namespace tutti::log
