#include "control/process/lifeline.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "base/log.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

// The kernel's struct pidfd_info, which has held the exit status since Linux 6.15.
struct PidfdInfo {
  static constexpr uint64_t kExit = 1U << 3;
  uint64_t mask = kExit;
  std::array<uint32_t, 13> unused{};
  int32_t exit_code = 0;
};
constexpr unsigned long kPidfdGetInfo = _IOWR(0xFF, 11, PidfdInfo);

std::optional<int> status_of_reaped(const Fd& pidfd) noexcept {
  PidfdInfo info;
  if (!pidfd || ioctl(pidfd.get(), kPidfdGetInfo, &info) != 0) return std::nullopt;
  return (info.mask & PidfdInfo::kExit) != 0 ? std::optional(info.exit_code) : std::nullopt;
}

std::optional<int> status_of_zombie(int pid) {
  // A reader that may not trace the process is shown 0 in both fields.
  constexpr int kWaitChannelField = 35;
  constexpr int kExitCodeField = 52;
  const Fd file = open_for_reading(fmt::format("/proc/{}/stat", pid).c_str());
  std::array<char, 2048> text{};
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  const char* field = std::strrchr(text.data(), ')');
  if (field == nullptr || std::strncmp(field, ") Z", 3) != 0) return std::nullopt;
  bool permitted = false;
  for (int number = 3; (field = std::strchr(field + 1, ' ')) != nullptr; ++number) {
    const int value = int(std::strtol(field, nullptr, 10));
    if (number == kWaitChannelField) permitted = value != 0;
    if (number == kExitCodeField && (permitted || value != 0)) return value;
  }
  return std::nullopt;
}

}  // namespace

LifelineHolder::LifelineHolder() noexcept {
  head_.list.next = &head_.list;
  head_.futex_offset = offsetof(Lifeline, word) - offsetof(Lifeline, link);
}

void LifelineHolder::bind_to_this_thread() noexcept {
  thread_ = uint32_t(syscall(SYS_gettid));
  for (Lifeline* lifeline : held_) lifeline->word = thread_;
  if (syscall(SYS_set_robust_list, &head_, sizeof head_) != 0) {
    log::warn("this kernel has no robust futexes, so this process's death will look like a stall");
  }
}

void LifelineHolder::unbind() const noexcept {
  syscall(SYS_set_robust_list, nullptr, sizeof head_);
}

void LifelineHolder::hold(Lifeline& lifeline) {
  held_.push_back(&lifeline);
  lifeline.word = thread_;
  lifeline.link.next = head_.list.next;
  // The kernel may walk the list at any instant.
  __atomic_store_n(&head_.list.next, &lifeline.link, __ATOMIC_RELEASE);
}

void LifelineHolder::release(Lifeline& lifeline) noexcept {
  const auto place = std::find(held_.begin(), held_.end(), &lifeline);
  if (place == held_.end()) return;
  robust_list& before = place + 1 == held_.end() ? head_.list : place[1]->link;
  __atomic_store_n(&before.next, lifeline.link.next, __ATOMIC_RELEASE);
  held_.erase(place);
}

ExitWatch::ExitWatch(int pid) noexcept
    : pid_(pid), pidfd_(open_descriptor([pid] { return syscall(SYS_pidfd_open, pid, 0); })) {}

std::optional<int> ExitWatch::wait_status() const {
  if (const auto status = status_of_reaped(pidfd_)) return status;
  return status_of_zombie(pid_);
}

}  // namespace tutti
