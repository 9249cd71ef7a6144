#include "control/rpc/doorway.h"

#include <sys/resource.h>

#include "base/log.h"
#include "control/messages/secret.h"

namespace tutti {
namespace {

constexpr double kHelloSeconds = 5;
// When the doorway is full, a caller that has been silent this long gives way to the next.
constexpr double kCrowdedHelloSeconds = 0.1;
constexpr std::chrono::seconds kStrangerLogInterval{10};
constexpr int kAcceptsPerTurn = 256;
constexpr size_t kMostBytesAfterHello = 256;

size_t descriptors_to_spare_for_callers() noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<size_t>(limit.rlim_cur / 8, 8, 512);
}

}  // namespace

std::vector<SocketAddress> addresses_of(const Listeners& listeners) {
  std::vector<SocketAddress> addresses;
  for (const auto& listener : listeners) addresses.push_back(listener->address);
  return addresses;
}

void warn_of_wrong_secret(const Socket& caller) {
  const auto address = caller.peer_address();
  log::alert("a caller {} has another secret, so init goes on waiting; if it is a rank, {}",
             address ? "at " + ip_text(*address) : "on this host", kSecretAdvice);
}

Doorway::Doorway(uint64_t hub_key, Callbacks callbacks)
    : callbacks_(std::move(callbacks)),
      local_(Socket::listen_locally(hub_key)),
      max_callers_(descriptors_to_spare_for_callers()) {}

Listeners Doorway::listen_on(const std::vector<SocketAddress>& addresses) {
  Listeners listeners;
  for (const SocketAddress& address : addresses) {
    try {
      listeners.push_back(listen_on_one(address));
    } catch (const Error& error) {
      if (listeners.empty() && &address == &addresses.back()) throw;
      log::info(log::Subsystem::Bootstrap, "Passing over an address: {}", error.what());
    }
  }
  return listeners;
}

std::shared_ptr<const Listener> Doorway::listen_on_one(const SocketAddress& address) {
  for (const auto& each : listeners_) {
    auto open = each.lock();
    if (open && open->address.ip == address.ip && open->address.is_ipv6 == address.is_ipv6 &&
        address.port == open->requested_port) {
      return open;
    }
  }
  Socket socket = Socket::listen_on(address);
  const std::optional<SocketAddress> bound = socket.own_address();
  if (!bound) fail_with_errno("reading the port of a listener");
  auto listener = std::make_shared<Listener>(Listener{std::move(socket), *bound, address.port});
  listeners_.push_back(listener);
  return listener;
}

Listeners Doorway::shared_listeners() const {
  Listeners listeners;
  for (const auto& each : listeners_) {
    auto open = each.lock();
    if (open && open->requested_port == 0) listeners.push_back(std::move(open));
  }
  return listeners;
}

void Doorway::close() noexcept {
  local_.close();
  callers_.clear();
}

// The oldest that has not signed a Hello.
std::list<Doorway::Caller>::const_iterator Doorway::first_to_give_way() const noexcept {
  return std::find_if(callers_.begin(), callers_.end(),
                      [](const Caller& caller) { return !caller.handshake.has_recognised_peer(); });
}

bool Doorway::has_room() const noexcept {
  if (callers_.size() < max_callers_) return true;
  const auto caller = first_to_give_way();
  return caller != callers_.end() && seconds_since(caller->since) > kCrowdedHelloSeconds;
}

void Doorway::add_to(PollSet& set) {
  for (const Caller& caller : callers_) set.add(caller.handshake.socket().fd());
  std::erase_if(listeners_, [](const auto& each) { return each.expired(); });
  if (!local_ || !has_room() || ControlClock::now() < paused_until_) return;
  set.add(local_.fd());
  for (const auto& each : listeners_) set.add(each.lock()->socket.fd());
}

void Doorway::advance(const PollSet& set) {
  callers_.remove_if([&](Caller& caller) {
    if (set.ready(caller.handshake.socket().fd()) && hear(caller)) return true;
    if (seconds_since(caller.since) < kHelloSeconds) return false;
    turn_away(caller);
    return true;
  });
  if (local_ && set.ready(local_.fd())) accept_from(local_);
  for (const auto& each : listeners_) {
    const auto listener = each.lock();
    if (listener && set.ready(listener->socket.fd())) accept_from(listener->socket);
  }
}

void Doorway::accept_from(const Socket& listener) {
  const wire::Addresses own = wire::to_addresses(addresses_of(shared_listeners()));
  for (int turn = 0; turn < kAcceptsPerTurn && has_room(); ++turn) {
    Socket socket = listener.accept();
    if (!socket) {
      const int error = errno;
      // With no descriptor free, accept fails even if nobody is calling.
      if (turn > 0 || !is_local_failure(error)) return;
      paused_until_ = ControlClock::now() + kControlTick;
      if (const auto caller = first_to_give_way(); caller != callers_.end())
        callers_.erase(caller);
      else if (callers_.empty())
        callbacks_.out_of_descriptors(Error(
            ncclSystemError, describe_errno("accepting a connection from another rank", error)));
      return;
    }
    if (callbacks_.on_accepted && !callbacks_.on_accepted(socket)) continue;
    Caller caller{Handshake::as_listener(std::move(socket), own)};
    if (hear(caller)) continue;
    if (const auto oldest = first_to_give_way();
        callers_.size() >= max_callers_ && oldest != callers_.end()) {
      turn_away(*oldest);
      callers_.erase(oldest);
    }
    callers_.push_back(std::move(caller));
  }
}

bool Doorway::hear(Caller& caller) {
  Handshake& handshake = caller.handshake;
  Handshake::Outcome outcome{};
  try {
    outcome = handshake.advance(callbacks_.find);
  } catch (const Error& error) {  // The caller would try again for ever, and nobody would say why.
    if (callbacks_.on_dropped) callbacks_.on_dropped(error);
    return true;
  }
  if (outcome == Handshake::Outcome::Pending) return false;
  if (outcome == Handshake::Outcome::Proved) {
    callbacks_.admit(handshake);
  } else if (is_local_failure(handshake.error())) {
    const Error error(ncclSystemError, describe_errno("greeting another rank", handshake.error()));
    if (callbacks_.on_dropped) callbacks_.on_dropped(error);
  } else {
    if (const auto foreigner = handshake.foreigner(); foreigner && callbacks_.on_foreigner) {
      callbacks_.on_foreigner(*foreigner, handshake.socket());
    } else if (handshake.has_wrong_secret() && callbacks_.on_wrong_secret) {
      callbacks_.on_wrong_secret(handshake.token(), handshake.socket());
    } else if (handshake.has_recognised_peer() && callbacks_.on_hung_up) {
      callbacks_.on_hung_up(handshake);
    }
    turn_away(caller);
  }
  return true;
}

void Doorway::turn_away(const Caller& caller) {
  // Ranks wake each other by calling on the Unix socket and hanging up.
  const auto address = caller.handshake.socket().peer_address();
  // Unread bytes would reset the connection, which a dialler takes for another program's answer.
  std::array<std::byte, kMostBytesAfterHello> rest;
  caller.handshake.socket().receive(rest);
  if (!address) return;
  ++strangers_;
  if (ControlClock::now() < next_log_) return;
  next_log_ = ControlClock::now() + kStrangerLogInterval;
  log::info(log::Subsystem::Bootstrap,
            "Closed a connection from {} that did not prove the secret ({} so far)",
            to_string(*address), strangers_);
}

}  // namespace tutti
