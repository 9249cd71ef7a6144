#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <vector>

namespace tutti {

// The descriptors of one turn of an event loop.
class PollSet {
 public:
  void clear() noexcept { waits_.clear(); }
  void add(int fd, bool wants_to_write = false) {
    waits_.push_back({fd, short(wants_to_write ? POLLIN | POLLOUT : POLLIN), 0});
  }

  // Inlined where the set has one entry, the sort draws a false warning from GCC 14.
  [[gnu::noinline]] void wait(std::chrono::milliseconds limit) noexcept {
    poll(waits_.data(), waits_.size(), std::max(0, int(limit.count())));
    std::erase_if(waits_, [](const pollfd& each) { return each.revents == 0; });
    std::sort(waits_.begin(), waits_.end(), by_descriptor);
  }

  // After wait(). It may be true for a descriptor that has been reused since.
  bool ready(int fd) const noexcept {
    return std::binary_search(waits_.begin(), waits_.end(), pollfd{fd, 0, 0}, by_descriptor);
  }

 private:
  static bool by_descriptor(const pollfd& a, const pollfd& b) noexcept { return a.fd < b.fd; }

  std::vector<pollfd> waits_;
};

}  // namespace tutti
