#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <vector>

#include "base/error.h"
#include "base/fd.h"
#include "base/standard_descriptors.h"
#include "transport/poll_set.h"

namespace tutti {

// An eventfd that never blocks. Empty, with errno set, if there is none.
inline Fd open_event() noexcept {
  return open_descriptor([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
}

// Ends one thread's wait for descriptors. Ringing costs a system call only while that thread waits.
class Doorbell {
 public:
  Doorbell() : event_(open_event()) {
    if (!event_) fail_with_errno("opening the network");
  }

  void ring() noexcept {
    if (state_.exchange(State::Rung) == State::Waiting) eventfd_write(event_.get(), 1);
  }

  // The last of `waits` is the bell's to use. False if a ring since the last wait made this one
  // needless.
  bool wait(std::vector<pollfd>& waits, std::chrono::microseconds at_most) noexcept {
    const bool needed = state_.exchange(State::Waiting) != State::Rung;
    if (needed) {
      waits.back() = {event_.get(), POLLIN, 0};
      wait_for_descriptors(waits, at_most);
      eventfd_t rings = 0;
      if (waits.back().revents != 0) eventfd_read(event_.get(), &rings);
    }
    // An exchange, so that the caller sees what was written before a ring that this swallows.
    state_.exchange(State::Quiet);
    return needed;
  }

 private:
  enum class State { Quiet, Waiting, Rung };

  Fd event_;
  std::atomic<State> state_{State::Quiet};
};

}  // namespace tutti
