#include "control/rpc/doorway.h"

#include <sys/resource.h>

#include "base/log.h"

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

bool same_token(const Token& a, const Token& b) noexcept {
  return ((a[0] ^ b[0]) | (a[1] ^ b[1])) == 0;
}

std::vector<SocketAddress> addresses_of(const Listeners& listeners) {
  std::vector<SocketAddress> addresses;
  for (const auto& listener : listeners) addresses.push_back(listener->address);
  return addresses;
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

void Doorway::close() noexcept {
  local_.close();
  callers_.clear();
}

bool Doorway::has_room() const noexcept {
  return callers_.size() < max_callers_ ||
         seconds_since(callers_.front().since) > kCrowdedHelloSeconds;
}

void Doorway::add_to(PollSet& set) {
  for (const Caller& caller : callers_) set.add(caller.socket.fd());
  std::erase_if(listeners_, [](const auto& each) { return each.expired(); });
  if (!local_ || !has_room() || ControlClock::now() < paused_until_) return;
  set.add(local_.fd());
  for (const auto& each : listeners_) set.add(each.lock()->socket.fd());
}

void Doorway::advance(const PollSet& set) {
  callers_.remove_if([&](Caller& caller) {
    if (set.ready(caller.socket.fd()) && hear(caller)) return true;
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
  for (int turn = 0; turn < kAcceptsPerTurn && has_room(); ++turn) {
    Caller caller{listener.accept(), ControlClock::now(), {}, 0};
    if (!caller.socket) {
      const int error = errno;
      // With no descriptor free, accept fails even if nobody is calling.
      if (turn > 0 || !is_local_failure(error)) return;
      paused_until_ = ControlClock::now() + kControlTick;
      if (!callers_.empty()) return callers_.pop_front();
      return callbacks_.out_of_descriptors(Error(
          ncclSystemError, describe_errno("accepting a connection from another rank", error)));
    }
    if (hear(caller)) continue;
    if (callers_.size() >= max_callers_) {
      turn_away(callers_.front());
      callers_.pop_front();
    }
    callers_.push_back(std::move(caller));
  }
}

bool Doorway::hear(Caller& caller) {
  const auto hello = std::as_writable_bytes(std::span(&caller.hello, 1));
  const Transfer step = caller.socket.receive(hello.subspan(caller.received));
  if (drop_if_failed_here(step)) return true;
  caller.received += step.bytes;
  const auto foreigner = recognise_foreigner(caller.hello, caller.received);
  if (!foreigner && step.error == 0 && caller.received < hello.size()) return false;
  const bool is_known = caller.received == hello.size() &&
                        caller.hello.magic == wire::Hello::kMagic &&
                        callbacks_.knows(caller.hello.token);
  if (foreigner && callbacks_.on_foreigner) callbacks_.on_foreigner(*foreigner, caller.socket);
  if (!is_known) {
    turn_away(caller);
    return true;
  }
  const wire::Welcome welcome;
  if (drop_if_failed_here(caller.socket.send(std::as_bytes(std::span(&welcome, 1))))) return true;
  // Even if the caller has gone: what it sent after its hello may say who it was.
  if (caller.hello.version == wire::kVersion) {
    callbacks_.admit(std::move(caller.socket), caller.hello.token);
  }
  return true;
}

bool Doorway::drop_if_failed_here(const Transfer& step) {
  if (!is_local_failure(step.error)) return false;
  if (callbacks_.on_dropped)
    callbacks_.on_dropped(
        Error(ncclSystemError, describe_errno("greeting another rank", step.error)));
  return true;
}

void Doorway::turn_away(Caller& caller) {
  // Ranks wake each other by calling on the Unix socket and hanging up.
  const auto address = caller.socket.peer_address();
  // Unread bytes would reset the connection, which a dialler takes for another program's answer.
  std::array<std::byte, kMostBytesAfterHello> rest;
  caller.socket.receive(rest);
  caller.socket.close();
  if (!address) return;
  ++strangers_;
  if (ControlClock::now() < next_log_) return;
  next_log_ = ControlClock::now() + kStrangerLogInterval;
  log::info(log::Subsystem::Bootstrap,
            "Closed a connection from {} that did not show the secret ({} so far)",
            to_string(*address), strangers_);
}

}  // namespace tutti
