#pragma once

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <span>
#include <vector>

namespace tutti {

// poll(), for descriptors that never block. The kernel refuses that when it is short of memory, or
// once RLIMIT_NOFILE is below their number. Then all count as ready, after a nap.
inline void wait_for_descriptors(std::span<pollfd> waits,
                                 std::chrono::microseconds at_most) noexcept {
  constexpr int64_t kNapMicroseconds = 1000;
  const int64_t micros = std::max<int64_t>(0, at_most.count());
  const timespec limit{micros / 1'000'000, micros % 1'000'000 * 1000};
  if (ppoll(waits.data(), waits.size(), &limit, nullptr) >= 0 || errno == EINTR) return;
  usleep(useconds_t(std::min(micros, kNapMicroseconds)));
  for (pollfd& each : waits) each.revents = each.events;
}

// The descriptors of one turn of an event loop.
class PollSet {
 public:
  void clear() noexcept { waits_.clear(); }
  void add(int fd, bool wants_to_write = false) {
    waits_.push_back({fd, short(wants_to_write ? POLLIN | POLLOUT : POLLIN), 0});
  }

  void add_for_writing(int fd) { waits_.push_back({fd, POLLOUT, 0}); }

  // Inlined where the set has one entry, the sort draws a false warning from GCC 14.
  [[gnu::noinline]] void wait(std::chrono::milliseconds limit) noexcept {
    wait_for_descriptors(waits_, limit);
    std::erase_if(waits_, [](const pollfd& each) { return each.revents == 0; });
    std::sort(waits_.begin(), waits_.end(), by_descriptor);
  }

  bool any_ready() const noexcept { return !waits_.empty(); }  // After wait().
  // After wait(). It may be true for a descriptor that has been reused since.
  bool ready(int fd) const noexcept {
    return std::binary_search(waits_.begin(), waits_.end(), pollfd{fd, 0, 0}, by_descriptor);
  }

 private:
  static bool by_descriptor(const pollfd& a, const pollfd& b) noexcept { return a.fd < b.fd; }

  std::vector<pollfd> waits_;
};

}  // namespace tutti
