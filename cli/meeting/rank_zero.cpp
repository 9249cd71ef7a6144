#include "meeting/rank_zero.h"

#include <thread>

#include "common/input_error.h"
#include "control/messages/secret.h"
#include "control/rpc/dialler.h"
#include "meeting/channel.h"
#include "transport/interfaces.h"

namespace tutti::cli {
namespace {

constexpr double kSilenceSeconds = 10;  // After which a call on rank 0 is made afresh.
constexpr std::chrono::milliseconds kFirstPause{2};

SocketAddress address_of_point(const MeetingPoint& point) {
  try {
    return resolve_comm_id(fmt::format("[{}]:{}", point.host, point.port), SocketFamily::Any);
  } catch (const Error&) {
    refuse("cannot find the address of host {}", point.host);
  }
}

std::vector<SocketAddress> addresses_to_listen_on(const MeetingPoint& point,
                                                  const Settings& settings) {
  const SocketAddress named = address_of_point(point);
  if (point.host == ip_text(named) || point.host == "localhost") return {named};
  std::vector<SocketAddress> addresses = addresses_behind_name({named}, settings);
  for (SocketAddress& address : addresses) address.port = named.port;
  return addresses;
}

// The Unix socket's name, where all processes are on one host.
uint64_t local_name_of(const MeetingPoint& point) {
  return point.host.empty() ? hash_text(point.port, geteuid()) : random_key();
}

Endpoint endpoint_of(const MeetingPoint& point, const Token& token) {
  // A Dialler takes the Unix socket of an endpoint whose host key is its own, here 0.
  if (point.host.empty()) return {0, local_name_of(point), token, {}};
  return {1, 0, token, {address_of_point(point)}};
}

// Empty if the dialler fails, or the time is up.
Socket dial(Dialler& dialler, Moment deadline) {
  for (;;) {
    if (Socket socket = dialler.advance().socket) return socket;
    if (dialler.failure() || ControlClock::now() >= deadline) return {};
    PollSet set;
    dialler.add_to(set);
    set.wait(kControlTick);
  }
}

}  // namespace

std::unique_ptr<Entrance> open_entrance(const MeetingPoint& point, const Token& token,
                                        const Settings& settings) {
  auto entrance = std::make_unique<Entrance>(local_name_of(point),
                                             [token](uint64_t /*name*/) { return token; });
  if (!point.host.empty()) entrance->listen_on(addresses_to_listen_on(point, settings));
  return entrance;
}

Socket call_on_rank_zero(const MeetingPoint& point, const Token& token, double seconds,
                         IfRejected if_rejected) {
  const Endpoint endpoint = endpoint_of(point, token);
  const Moment deadline = deadline_in(seconds);
  std::string trouble = "no answer";
  bool was_rejected = false;
  for (auto pause = kFirstPause; ControlClock::now() < deadline;
       pause = std::min(2 * pause, kControlTick)) {
    Dialler dialler(endpoint, {0, kSilenceSeconds});
    if (Socket socket = dial(dialler, deadline)) {
      if (!socket.is_with_another_user()) return socket;
      fail(ncclInvalidUsage, "another user's process has taken its Unix socket");
    }
    // That rank 0 has left since says less than that it turned this process away.
    if (const auto& failure = dialler.failure(); failure && !was_rejected) {
      trouble = failure->detail;
      was_rejected = failure->cause == LinkEnd::Cause::Rejected;
    }
    if (was_rejected && if_rejected == IfRejected::GiveUp) {
      fail(ncclInvalidUsage, "{}; {}", trouble, kSecretAdvice);
    }
    std::this_thread::sleep_for(pause);
  }
  fail(ncclTimeout, "not reached within {} s ({})", seconds, trouble);
}

std::string describe_place(const MeetingPoint& point) {
  return point.host.empty() ? "on this host" : fmt::format("at {}:{}", point.host, point.port);
}

}  // namespace tutti::cli
