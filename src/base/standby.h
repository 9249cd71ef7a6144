// The pauses of a thread that takes over work which nobody waits for. Most programs wait for a call
// as soon as they have posted it, and waking a thread would cost more than a small call does. So
// while work keeps coming, the thread looks for it on a timer. Each look takes a core from the
// program, so they get rarer for as long as the program does all of that work itself.
#pragma once

#include <algorithm>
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
  // The thread has found work that was left to it.
  void note_use() noexcept { interval_ = kShortestInterval; }
  // Its pause ends now.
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
    woken_.wait_for(lock, interval_, [this] { return is_urgent_; });
    is_urgent_ = false;
    const bool work_has_come = looks_left_ == kLooksAfterWork;
    interval_ = work_has_come ? std::min(2 * interval_, kLongestInterval) : kShortestInterval;
    if (looks_left_ > 0) --looks_left_;
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kShortestInterval{250};
  static constexpr std::chrono::microseconds kLongestInterval{2000};
  static constexpr int kLooksAfterWork = 8;

  std::condition_variable woken_;
  std::chrono::microseconds interval_ = kShortestInterval;
  int looks_left_ = 0;
  bool is_parked_ = false;
  bool is_urgent_ = false;
};

}  // namespace tutti
