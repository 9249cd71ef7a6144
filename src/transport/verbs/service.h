// A rank's connections, and the thread that sets them up and repairs them. A peer may need that
// while the rank's program is far from any call.
#pragma once

#include <thread>

#include "transport/verbs/connection.h"
#include "transport/verbs/verbs_network.h"

namespace tutti::verbs {

class Service {
 public:
  Service(NetworkSetup setup, std::unique_ptr<Network> sockets, NetworkFaults& faults);
  Service(const Service&) = delete;
  ~Service();

  // The program's thread takes this for everything below. Only the service's rare turns contend.
  std::mutex mutex;
  // A thread that polls would else hardly ever let go of the mutex for long enough.
  bool wants_mutex() const noexcept { return wants_mutex_.load(std::memory_order_relaxed); }
  // Rings when the service has moved something, or has opened a card.
  Doorbell bell;

  Commons& commons() noexcept { return commons_; }
  // Both throw.
  Connection& connection(Route route);
  uint64_t post(Connection& connection, Direction direction, QueuedMessage message);
  // Says whether anything has moved since the last call.
  bool progress() noexcept;
  // Says whether anything has moved that progress() has yet to tell of.
  bool prepare_to_sleep() noexcept;
  void drop_unused_buffers() noexcept;
  void stop() noexcept;
  bool is_stopped() const noexcept { return is_stopped_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Peer : Acquaintance {
    std::array<std::unique_ptr<Connection>, kLaneCount> lanes;
    std::optional<Clock::time_point> retry_at;
    std::chrono::seconds retry_after{60};
  };

  void serve() noexcept;
  std::unique_lock<std::mutex> take_turn() noexcept;
  void hear(int rank, const Note& note, std::span<std::byte> body);
  void audit();
  void retry_rails(Peer& peer, bool only_from_tcp);
  void warn(size_t card, const std::string& text);
  bool advance() noexcept;
  void say_goodbye() noexcept;

  Commons commons_;
  const Connection::Warn warn_ = [this](size_t card, const std::string& text) { warn(card, text); };
  std::array<Clock::time_point, kMostPorts> quiet_until_{};
  std::map<int, Peer> peers_;
  std::vector<Connection*> connections_;
  std::vector<Connection*> busy_;  // It has room for all.
  bool has_moved_ = false;
  bool is_stopped_ = false;
  std::atomic<bool> wants_mutex_ = false;
  std::atomic<bool> is_quitting_ = false;
  std::thread thread_;
};

}  // namespace tutti::verbs
