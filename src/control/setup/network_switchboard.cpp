#include "control/setup/network_switchboard.h"

namespace tutti {
namespace {

constexpr std::byte kCallKept{1};
constexpr std::byte kCallCrossed{2};

}  // namespace

Switchboard::Switchboard(RankSession& session)
    : session_(session), hub_(session.site().hub()), verdicts_(session) {
  const ControlLock lock = lock_control();
  hub_.annexes().push_back(this);
}

Switchboard::~Switchboard() {
  if (generation_ != fork_generation()) return;
  const ControlLock lock = lock_control();
  std::erase(hub_.annexes(), static_cast<Annex*>(this));
  std::erase_if(session_.seat().connections,
                [this](const auto& each) { return each.opener == this; });
}

void Switchboard::need(Route route, Direction direction, MessageHeader message) {
  const RouteKey key{route.peer, route.lane};
  const ControlLock lock = lock_control();
  if (connected_.contains(key)) return;
  awaited_.insert(key);
  if (direction == Direction::Receive) return;
  Endpoint endpoint = session_.roster().card(route.peer).endpoint;
  endpoint.token = tokens_[size_t(route.peer)];
  outgoing_.push_back({route, message, Dialler(endpoint, session_.site().origin()), {}});
  dialled_.insert(key);
  hub_.wake();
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
  for (const Incoming& call : incoming_) set.add(call.socket.fd());
  for (const Outgoing& call : outgoing_) {
    if (call.socket) {
      set.add(call.socket.fd());
    } else {
      call.dialler.add_to(set);
    }
  }
}

void Switchboard::advance(const PollSet& set) {
  try {
    incoming_.remove_if([&](Incoming& call) { return set.ready(call.socket.fd()) && hear(call); });
    outgoing_.remove_if([&](Outgoing& call) { return pursue(call); });
    verdicts_.deliberate();
  } catch (const std::exception& error) {
    verdicts_.blame_self(ncclSystemError, error.what());
  }
}

bool Switchboard::pursue(Outgoing& call) {
  Transfer step;
  if (!call.socket) {
    call.socket = call.dialler.advance();
    if (const auto& failure = call.dialler.failure()) {
      give_up(call, *failure);
      return true;
    }
    if (!call.socket) return false;
    // An empty socket takes so few bytes whole.
    const RouteGreeting greeting{session_.rank(), call.route.lane};
    step = call.socket.send(std::as_bytes(std::span(&greeting, 1)));
    if (step.bytes != sizeof greeting && step.error == 0) step.error = ENOBUFS;
  }
  std::byte answer = kCallKept;
  if (step.error == 0 && session_.rank() > call.route.peer) {
    step = call.socket.receive({&answer, 1});
    if (step.bytes == 0 && step.error == 0) return false;
  }
  if (step.error != 0) {
    give_up(call, LinkEnd::from_errno(step.error, call.dialler.address()));
  } else if (answer == kCallKept) {
    hand_over(call.route, std::move(call.socket));
  }
  return true;
}

bool Switchboard::hear(Incoming& call) {
  const auto greeting = std::as_writable_bytes(std::span(&call.greeting, 1));
  const Transfer step = call.socket.receive(greeting.subspan(call.received));
  call.received += step.bytes;
  if (call.received < greeting.size()) return step.error != 0;
  const auto route = call.greeting.route(session_.rank(), session_.size());
  if (!route) return true;
  const RouteKey key{route->peer, route->lane};
  if (route->peer > session_.rank()) {
    const std::byte answer = dialled_.contains(key) ? kCallCrossed : kCallKept;
    if (call.socket.send({&answer, 1}).bytes == 0 || answer == kCallCrossed) return true;
  }
  hand_over(*route, std::move(call.socket));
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

void Switchboard::hand_over(Route route, Socket socket) {
  const RouteKey key{route.peer, route.lane};
  if (!connected_.insert(key).second) return;
  awaited_.erase(key);
  socket.prepare_for_data(session_.site().origin().unreachable_seconds > 0);
  session_.seat().connections.push_back({this, route.peer, socket.fd()});
  opened_.push_back({route, std::move(socket)});
  set_has_opened(true);
  bell().ring();
}

}  // namespace tutti
