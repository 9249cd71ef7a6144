// No system call sleeps on a futex and on sockets at once. So while a rank sleeps on its futex, a
// second thread sleeps in the network, and rings the rank's bell when that has work.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "host/wait/bells.h"
#include "transport/network.h"

namespace tutti::host {

class NetworkWatch {
 public:
  explicit NetworkWatch(Network& network) noexcept : network_(network) {}
  NetworkWatch(const NetworkWatch&) = delete;
  NetworkWatch& operator=(const NetworkWatch&) = delete;
  ~NetworkWatch();

  // Lends the network out until end(). The thread starts on first use; false if it cannot.
  bool begin(const Bells& bells, std::chrono::microseconds at_most) noexcept;
  // Does nothing unless a watch has begun.
  void end() noexcept;

 private:
  enum class State : uint8_t { Idle, Asked, Watching, Closing };

  void serve() noexcept;

  Network& network_;
  std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = State::Idle;
  const Bells* bells_ = nullptr;
  std::chrono::microseconds at_most_{};
  std::thread thread_;
};

}  // namespace tutti::host
