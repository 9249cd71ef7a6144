// A process's listeners, and the connections that have yet to prove a token. Everything here needs
// the control mutex.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "base/error.h"
#include "control/messages/clock.h"
#include "control/rpc/handshake.h"
#include "transport/poll_set.h"

namespace tutti {

struct Listener {
  Socket socket;
  SocketAddress address;
  uint16_t requested_port;
};
// They close with their last holder.
using Listeners = std::vector<std::shared_ptr<const Listener>>;

std::vector<SocketAddress> addresses_of(const Listeners& listeners);

// For a caller that names a token of init and does not know it. It may be a stranger, so it cannot
// fail anything.
void warn_of_wrong_secret(const Socket& caller);

class Doorway {
 public:
  struct Callbacks {
    FindToken find;
    std::function<void(Handshake&)> admit;
    std::function<void(const Error&)> out_of_descriptors;
    std::function<void(const Foreigner&, const Socket&)> on_foreigner = nullptr;
    // A connection was accepted, and then lost through a failure of this process.
    std::function<void(const Error&)> on_dropped = nullptr;
    // It named this token, but does not know it.
    std::function<void(const Token&, const Socket&)> on_wrong_secret = nullptr;
    // It signed its Hello, and then hung up.
    std::function<void(const Handshake&)> on_hung_up = nullptr;
    // Comes before the handshake. False turns the caller away.
    std::function<bool(const Socket&)> on_accepted = nullptr;
  };

  Doorway(uint64_t hub_key, Callbacks callbacks);

  // Port 0 means any, and shares a listener that is open on that address. Addresses that cannot be
  // bound are passed over; it throws if none can.
  Listeners listen_on(const std::vector<SocketAddress>& addresses);
  // Those that were opened with port 0.
  Listeners shared_listeners() const;
  void close() noexcept;

  void add_to(PollSet& set);
  void advance(const PollSet& set);

 private:
  struct Caller {
    Handshake handshake;
    Moment since = ControlClock::now();
  };

  std::shared_ptr<const Listener> listen_on_one(const SocketAddress& address);
  std::list<Caller>::const_iterator first_to_give_way() const noexcept;
  bool has_room() const noexcept;
  void accept_from(const Socket& listener);
  // True once the caller has been admitted or turned away.
  bool hear(Caller& caller);
  void turn_away(const Caller& caller);

  Callbacks callbacks_;
  Socket local_;
  std::vector<std::weak_ptr<const Listener>> listeners_;
  std::list<Caller> callers_;  // The oldest first.
  size_t max_callers_;
  Moment paused_until_;
  Moment next_log_;
  uint64_t strangers_ = 0;
};

}  // namespace tutti
