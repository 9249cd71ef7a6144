#include "host/wait/network_watch.h"

#include "base/thread.h"

namespace tutti::host {

NetworkWatch::~NetworkWatch() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(mutex_);
  state_ = State::Closing;
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

bool NetworkWatch::begin(const Bells& bells, std::chrono::microseconds at_most) noexcept {
  try {
    if (!thread_.joinable()) thread_ = start_thread([this] { serve(); });
  } catch (const std::exception&) {
    return false;
  }
  std::unique_lock lock(mutex_);
  bells_ = &bells;
  at_most_ = at_most;
  state_ = State::Asked;
  lock.unlock();
  changed_.notify_all();
  return true;
}

void NetworkWatch::end() noexcept {
  std::unique_lock lock(mutex_);
  if (state_ == State::Watching) {
    network_.wake();
    changed_.wait(lock, [&] { return state_ == State::Idle; });
  }
  state_ = State::Idle;
}

void NetworkWatch::serve() noexcept {
  pthread_setname_np(pthread_self(), "tutti-network");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return state_ != State::Idle; });
    if (state_ == State::Closing) return;
    state_ = State::Watching;
    const Bells& bells = *bells_;
    const std::chrono::microseconds at_most = at_most_;
    lock.unlock();
    network_.sleep(at_most);
    lock.lock();
    state_ = State::Idle;
    bells.wake_self();  // Under the lock, as the bells may be gone once end() has returned.
    changed_.notify_all();
  }
}

}  // namespace tutti::host
