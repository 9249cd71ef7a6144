#include "base/standard_descriptors.h"

#include <fcntl.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "base/fork_safe_lock.h"

namespace tutti {
namespace {

// A closed number is filled with a descriptor that can neither be read nor written.
struct Placeholders {
  std::atomic<bool> were_ever_needed{false};
  ForkSafeLock lock;  // Guards the members below.
  int guards = 0;
  std::array<bool, 3> is_filled{};
};

constinit Placeholders placeholders;

bool all_standard_descriptors_are_open() noexcept {
  return fcntl(0, F_GETFD) >= 0 && fcntl(1, F_GETFD) >= 0 && fcntl(2, F_GETFD) >= 0;
}

}  // namespace

StandardDescriptorGuard::StandardDescriptorGuard() noexcept {
  const int saved_errno = errno;
  // In this order, as what looks open may be another thread's placeholder.
  is_counted_ = !all_standard_descriptors_are_open() || placeholders.were_ever_needed;
  if (is_counted_) {
    placeholders.were_ever_needed = true;
    const std::lock_guard lock(placeholders.lock);
    ++placeholders.guards;
    while (!all_standard_descriptors_are_open()) {
      Fd placeholder(open("/", O_PATH | O_CLOEXEC));
      if (!placeholder || placeholder.get() > STDERR_FILENO) break;
      placeholders.is_filled[size_t(placeholder.release())] = true;
    }
  }
  errno = saved_errno;
}

StandardDescriptorGuard::~StandardDescriptorGuard() {
  if (!is_counted_) return;
  const int saved_errno = errno;
  const std::lock_guard lock(placeholders.lock);
  if (--placeholders.guards == 0) {
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
      if (!std::exchange(placeholders.is_filled[size_t(fd)], false)) continue;
      // The program may have put a file of its own there meanwhile.
      if (const int flags = fcntl(fd, F_GETFL); flags >= 0 && (flags & O_PATH) != 0) close(fd);
    }
  }
  errno = saved_errno;
}

Fd open_for_reading(const char* path) noexcept {
  return open_descriptor([&] { return open(path, O_RDONLY | O_CLOEXEC); });
}

}  // namespace tutti
