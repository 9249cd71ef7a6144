#include "bench/team.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/error.h"

namespace tutti::cli::bench {
namespace {

// A sleeping member would start its batch late, so the last wait before one stays awake.
constexpr double kWakefulSeconds = 300e-6;
constexpr auto kReleaseTime = std::chrono::microseconds(100);
constexpr auto kReleaseTimePerMember = std::chrono::microseconds(25);

}  // namespace

void Team::join() {
  progress_.set_waiting(true);
  links_ = meet(plan_, member_);
  progress_.set_waiting(false);
}

Clock::time_point Team::start_together(bool share_clock) {
  barrier();
  if (!share_clock) return Clock::now();
  const auto lead = kReleaseTime + kReleaseTimePerMember * plan_.layout.all_threads();
  Clock::time_point start{};
  is_about_to_start_ = true;
  for (const Clock::time_point proposed : gather(Clock::now() + lead)) {
    start = std::max(start, proposed);
  }
  is_about_to_start_ = false;
  while (Clock::now() < start) sched_yield();
  return start;
}

void Team::exchange(std::span<std::byte> slots) {
  const size_t width = slots.size() / size_t(plan_.layout.all_threads());
  progress_.set_waiting(true);
  if (member_ == 0) {
    for (size_t i = 0; i < links_.size(); ++i)
      receive_from(i, slots.subspan((i + 1) * width, width));
    for (size_t i = 0; i < links_.size(); ++i) send_to(i, slots);
  } else {
    send_to(0, slots.first(width));
    receive_from(0, slots);
  }
  progress_.set_waiting(false);
}

void Team::send_to(size_t link, std::span<const std::byte> bytes) {
  try {
    links_[link].write(bytes, Moment::max());
  } catch (const Error&) {
    fail(ncclRemoteError, "rank {} left the run", rank_behind(link));
  }
}

void Team::receive_from(size_t link, std::span<std::byte> bytes) {
  // A stuck rank reports itself first; failing that member 0 names it, and then is named itself.
  const double patience = plan_.timeout_seconds * (member_ == 0 ? 1.5 : 2);
  for (const auto start = Clock::now(); !bytes.empty();) {
    const ssize_t got = recv(links_[link].fd(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (got > 0) {
      bytes = bytes.subspan(size_t(got));
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
      fail(ncclRemoteError, "rank {} left the run", rank_behind(link));
    } else if (is_about_to_start_ && seconds_since(start) < kWakefulSeconds) {
      sched_yield();
    } else {
      pollfd pending{links_[link].fd(), POLLIN, 0};
      if (poll(&pending, 1, 100) == 0 && patience > 0 && seconds_since(start) > patience) {
        fail(ncclTimeout, "rank {} has not answered for {} s", rank_behind(link), patience);
      }
    }
  }
}

int Team::rank_behind(size_t link) const {
  return member_ == 0 ? int(link + 1) * plan_.layout.ranks_per_thread : 0;
}

}  // namespace tutti::cli::bench
