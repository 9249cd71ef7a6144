#include "control/process/lifeline.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <latch>

#include "base/log.h"
#include "base/standard_descriptors.h"
#include "base/thread.h"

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

class LifelineHolder::RobustList {
 public:
  RobustList() noexcept {
    head_.list.next = &head_.list;
    head_.futex_offset = offsetof(Lifeline, word) - offsetof(Lifeline, link);
  }
  RobustList(const RobustList&) = delete;
  RobustList& operator=(const RobustList&) = delete;
  ~RobustList() {
    if (!keeper_.joinable()) return;
    may_end_.count_down();
    keeper_.join();
  }

  void bind_to_this_thread() noexcept {
    thread_ = uint32_t(syscall(SYS_gettid));
    for (Lifeline* lifeline : held_) lifeline->word = thread_;
    if (syscall(SYS_set_robust_list, &head_, sizeof head_) != 0) {
      log::warn(
          "this kernel has no robust futexes, so this process's death will look like a stall");
    }
  }
  void unbind() const noexcept { syscall(SYS_set_robust_list, nullptr, sizeof head_); }

  void bind_to_new_thread() {
    keeper_ = start_thread([this] {
      pthread_setname_np(pthread_self(), "tutti-lifeline");
      bind_to_this_thread();
      is_bound_.count_down();
      may_end_.wait();
      unbind();
    });
    is_bound_.wait();
  }

  bool has_room() const noexcept { return held_.size() < ROBUST_LIST_LIMIT; }

  void hold(Lifeline& lifeline) {
    held_.push_back(&lifeline);
    lifeline.word = thread_;
    lifeline.link.next = head_.list.next;
    // The kernel may walk the list at any instant.
    __atomic_store_n(&head_.list.next, &lifeline.link, __ATOMIC_RELEASE);
  }

  void release(Lifeline& lifeline) noexcept {
    const auto place = std::find(held_.begin(), held_.end(), &lifeline);
    if (place == held_.end()) return;
    robust_list& before = place + 1 == held_.end() ? head_.list : place[1]->link;
    __atomic_store_n(&before.next, lifeline.link.next, __ATOMIC_RELEASE);
    held_.erase(place);
  }

 private:
  robust_list_head head_{};
  uint32_t thread_ = 0;
  std::vector<Lifeline*> held_;  // In list order, from the tail to the head.
  std::thread keeper_;
  std::latch is_bound_{1};
  std::latch may_end_{1};
};

LifelineHolder::LifelineHolder() { lists_.push_back(std::make_unique<RobustList>()); }

LifelineHolder::~LifelineHolder() = default;

void LifelineHolder::bind_to_this_thread() noexcept { lists_.front()->bind_to_this_thread(); }

void LifelineHolder::unbind() noexcept { lists_.front()->unbind(); }

void LifelineHolder::hold(Lifeline& lifeline) {
  auto list =
      std::find_if(lists_.begin(), lists_.end(), [](const auto& each) { return each->has_room(); });
  if (list == lists_.end()) {
    auto added = std::make_unique<RobustList>();
    added->bind_to_new_thread();
    list = lists_.insert(list, std::move(added));
  }
  list_of_[&lifeline] = list->get();
  (*list)->hold(lifeline);
}

void LifelineHolder::release(Lifeline& lifeline) noexcept {
  if (const auto entry = list_of_.extract(&lifeline)) entry.mapped()->release(lifeline);
}

ExitWatch::ExitWatch(int pid) noexcept
    : pid_(pid), pidfd_(open_descriptor([pid] { return syscall(SYS_pidfd_open, pid, 0); })) {}

std::optional<int> ExitWatch::wait_status() const {
  if (const auto status = status_of_reaped(pidfd_)) return status;
  return status_of_zombie(pid_);
}

}  // namespace tutti
