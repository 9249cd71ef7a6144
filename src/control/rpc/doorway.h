// A process's listeners, and the connections that have yet to show a token. Everything here needs
// the control mutex.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "base/error.h"
#include "control/messages/clock.h"
#include "control/messages/foreigner.h"
#include "transport/poll_set.h"
#include "transport/socket.h"

namespace tutti {

struct Listener {
  Socket socket;
  SocketAddress address;
  uint16_t requested_port;
};
// They close with their last holder.
using Listeners = std::vector<std::shared_ptr<const Listener>>;

std::vector<SocketAddress> addresses_of(const Listeners& listeners);

class Doorway {
 public:
  struct Callbacks {
    std::function<bool(const Token&)> knows;
    std::function<void(Socket, const Token&)> admit;
    std::function<void(const Error&)> out_of_descriptors;
    std::function<void(const Foreigner&, const Socket&)> on_foreigner = nullptr;
    // A connection was accepted, and then lost through a failure of this process.
    std::function<void(const Error&)> on_dropped = nullptr;
  };

  Doorway(uint64_t hub_key, Callbacks callbacks);

  // Port 0 means any, and shares a listener that is open on that address. Addresses that cannot be
  // bound are passed over; it throws if none can.
  Listeners listen_on(const std::vector<SocketAddress>& addresses);
  void close() noexcept;

  void add_to(PollSet& set);
  void advance(const PollSet& set);

 private:
  struct Caller {
    Socket socket;
    Moment since = ControlClock::now();
    wire::Hello hello;
    size_t received = 0;
  };

  std::shared_ptr<const Listener> listen_on_one(const SocketAddress& address);
  bool has_room() const noexcept;
  void accept_from(const Socket& listener);
  // True once the caller has been admitted or turned away.
  bool hear(Caller& caller);
  // True if the step failed in that way.
  bool drop_if_failed_here(const Transfer& step);
  void turn_away(Caller& caller);

  Callbacks callbacks_;
  Socket local_;
  std::vector<std::weak_ptr<const Listener>> listeners_;
  std::list<Caller> callers_;  // The oldest first.
  size_t max_callers_;
  Moment paused_until_;
  Moment next_log_;
  uint64_t strangers_ = 0;
};

// Takes the same time wherever the two differ.
bool same_token(const Token& a, const Token& b) noexcept;

}  // namespace tutti
