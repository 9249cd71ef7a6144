// The pauses of a thread that takes over work which nobody waits for. Most programs wait for a call
// as soon as they have posted it, and waking a thread would cost more than a small call does. So
// while work keeps coming, the thread looks for it on a timer.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace tutti {

// One mutex guards all use of it.
class Standby {
 public:
  // The thread's pause ends within a moment.
  void note_work() noexcept {
    looks_left_ = kLooksAfterWork;
    if (std::exchange(is_parked_, false)) woken_.notify_one();
  }
  // It ends now.
  void wake() noexcept {
    is_urgent_ = true;
    note_work();
    woken_.notify_one();
  }

  // False if nothing has happened for `longest`.
  bool pause(std::unique_lock<std::mutex>& lock, bool has_work, std::chrono::seconds longest) {
    if (looks_left_ == 0 && !has_work) {
      is_parked_ = true;
      woken_.wait_for(lock, longest, [this] { return !is_parked_; });
      if (std::exchange(is_parked_, false)) return false;
    }
    woken_.wait_for(lock, kLookEvery, [this] { return is_urgent_; });
    is_urgent_ = false;
    if (looks_left_ > 0) --looks_left_;
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kLookEvery{250};
  static constexpr int kLooksAfterWork = 8;

  std::condition_variable woken_;
  int looks_left_ = 0;
  bool is_parked_ = false;
  bool is_urgent_ = false;
};

}  // namespace tutti
