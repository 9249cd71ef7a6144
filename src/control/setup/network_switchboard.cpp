#include "control/setup/network_switchboard.h"

#include "control/messages/secret.h"

namespace tutti {
namespace {

constexpr std::byte kCallKept{1};
constexpr std::byte kCallCrossed{2};

void close_if_any(const std::shared_ptr<Stream>& stream) noexcept {
  if (stream) stream->close();
}

}  // namespace

Switchboard::Switchboard(RankSession& session, const Settings& settings)
    : session_(session),
      hub_(session.site().hub()),
      encryption_(encrypts_data(settings) ? Encryption::ForData : Encryption::None),
      verdicts_(session) {
  const ControlLock lock = lock_control();
  hub_.annexes().push_back(this);
}

Switchboard::~Switchboard() {
  if (generation_ != fork_generation()) return;
  const ControlLock lock = lock_control();
  std::erase(hub_.annexes(), static_cast<Annex*>(this));
  std::erase_if(session_.seat().connections, [this](const auto& each) {
    if (each.opener == this) each.stream->close();
    return each.opener == this;
  });
  for (const Incoming& call : incoming_) close_if_any(call.stream);
  for (const Outgoing& call : outgoing_) close_if_any(call.stream);
}

void Switchboard::need(Route route, Direction direction, MessageHeader message) {
  const RouteKey key{route.peer, route.lane};
  const ControlLock lock = lock_control();
  if (connected_.contains(key)) return;
  awaited_.insert(key);
  if (direction == Direction::Receive) return;
  outgoing_.push_back({route, message, dialler_for(route)});
  dialled_.insert(key);
  hub_.wake();
}

Dialler Switchboard::dialler_for(Route route) const {
  Endpoint endpoint = session_.roster().card(route.peer).endpoint;
  endpoint.token = tokens_[size_t(route.peer)];
  return hub_.reconnector().dialler(endpoint, session_.site().origin());
}

std::shared_ptr<Stream> Switchboard::open(Connection connection) {
  connection.socket.prepare_for_data();
  const auto stream = hub_.reconnector().open(std::move(connection), encryption_);
  // There may be thousands, and only one that has something to send needs to notice silence soon.
  const double seconds = session_.site().origin().unreachable_seconds;
  stream->watch_peer(seconds, seconds);
  return stream;
}

std::vector<Connector::Opened> Switchboard::take_opened() {
  const ControlLock lock = lock_control();
  set_has_opened(false);
  return std::exchange(opened_, {});
}

void Switchboard::out_of_descriptors(const Error& error) {
  if (!awaited_.empty()) verdicts_.blame_self(error.code(), error.what());
}

void Switchboard::add_to(PollSet& set) {
  for (const Incoming& call : incoming_) set.add(call.stream->fd());
  for (const Outgoing& call : outgoing_) {
    if (call.stream) {
      set.add(call.stream->fd());
    } else {
      call.dialler.add_to(set);
    }
  }
}

void Switchboard::advance(const PollSet& /*set*/) {
  try {
    // A stream that a call still holds when it is over was not handed over.
    const auto ends = [](auto& call, bool is_over) {
      if (is_over) close_if_any(call.stream);
      return is_over;
    };
    incoming_.remove_if([&](Incoming& call) { return ends(call, hear(call)); });
    outgoing_.remove_if([&](Outgoing& call) { return ends(call, pursue(call)); });
    verdicts_.deliberate();
  } catch (const std::exception& error) {
    verdicts_.blame_self(ncclSystemError, error.what());
  }
}

bool Switchboard::pursue(Outgoing& call) {
  if (!call.stream) {
    Connection connection = call.dialler.advance();
    if (const auto& failure = call.dialler.failure()) {
      give_up(call, *failure);
      return true;
    }
    if (!connection) return false;
    call.stream = open(std::move(connection));
  }
  Transfer step;
  if (!call.has_greeted) {
    // An empty stream takes so few bytes whole, or while it is broken none.
    const RouteGreeting greeting{session_.rank(), call.route.lane};
    step = call.stream->send(std::as_bytes(std::span(&greeting, 1)));
    call.has_greeted = step.bytes > 0;
  }
  std::byte answer = kCallKept;
  if (call.has_greeted && session_.rank() > call.route.peer) {
    step = call.stream->receive(std::span(&answer, 1));
  }
  if (step.error != 0) {
    const LinkEnd end = LinkEnd::from_errno(step.error, call.dialler.address());
    if (end.cause != LinkEnd::Cause::Closed) {
      give_up(call, end);
      return true;
    }
    // The answer that the calls have crossed may have been lost, so the next call asks again.
    call.stream->close();
    call = {call.route, call.message, dialler_for(call.route)};
  }
  if (step.bytes == 0) return false;
  if (answer == kCallKept) hand_over(call.route, std::move(call.stream));
  return true;
}

bool Switchboard::hear(Incoming& call) {
  const auto greeting = std::as_writable_bytes(std::span(&call.greeting, 1));
  if (call.received < greeting.size()) {
    const Transfer step = call.stream->receive(greeting.subspan(call.received));
    call.received += step.bytes;
    if (call.received < greeting.size()) return step.error != 0;
  }
  const auto route = call.greeting.route(session_.rank(), session_.size());
  if (!route) return true;
  if (route->peer > session_.rank()) {
    const std::byte answer =
        dialled_.contains({route->peer, route->lane}) ? kCallCrossed : kCallKept;
    const Transfer step = call.stream->send(std::span(&answer, 1));
    if (step.bytes == 0) return step.error != 0;
    if (answer == kCallCrossed) return true;
  }
  hand_over(*route, std::move(call.stream));
  return true;
}

void Switchboard::give_up(const Outgoing& call, const LinkEnd& end) {
  if (connected_.contains({call.route.peer, call.route.lane})) return;
  if (end.cause == LinkEnd::Cause::Local) return verdicts_.blame_self(ncclSystemError, end.detail);
  const Roster& roster = session_.roster();
  verdicts_.suspect(
      call.route, Direction::Send, call.message,
      fmt::format("{} cannot connect to {}{}: {}; check NCCL_SOCKET_IFNAME and firewalls",
                  roster.name(session_.rank()), roster.name(call.route.peer),
                  end.cause == LinkEnd::Cause::Unreachable ? ", which is unreachable" : "",
                  end.detail));
}

void Switchboard::hand_over(Route route, std::shared_ptr<Stream> stream) {
  const RouteKey key{route.peer, route.lane};
  if (!connected_.insert(key).second) return stream->close();
  awaited_.erase(key);
  const auto ring = [this] {
    set_has_opened(true);
    bell().ring();
  };
  session_.seat().connections.push_back({this, route.peer, stream});
  stream->on_change(ring);
  opened_.push_back({route, std::move(stream)});
  ring();
}

}  // namespace tutti
