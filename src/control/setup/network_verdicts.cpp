#include "control/setup/network_verdicts.h"

#include "base/log.h"
#include "control/messages/wording.h"

namespace tutti {
namespace {

// For the ranks' journals to be compared, which shows the first call that differed.
constexpr double kPatienceWithMismatchSeconds = 0.5;
// For news to cross a large and busy job.
constexpr double kPatienceWithLossSeconds = 3;
// For the manner of a departure to become known.
constexpr double kPatienceWithDepartureSeconds = 0.2;

CallRecord call_of(Route route, Direction direction, MessageHeader message) noexcept {
  if (route.lane == kSetupLane) return {kSetupCallNumber, Collective::Barrier, route.peer, Stamp{}};
  const Collective kind = fields_of(message.stamp).kind;
  const bool receives = is_point_to_point(kind) && direction == Direction::Receive;
  return {message.call_number, receives ? Collective::Recv : kind, route.peer, message.stamp};
}

}  // namespace

void NetworkVerdicts::mismatch(Route route, MessageHeader expected, MessageHeader arrived) noexcept
    try {
  const int rank = session_.rank();
  const bool same_call = expected.call_number == arrived.call_number;
  if (same_call && !session_.agree_or_raise(
                       {expected.call_number, route.peer, arrived.stamp, rank, expected.stamp})) {
    return;
  }
  const std::string text = fmt::format(
      "mismatch in call {}: rank {} sent {} bytes for its call {}, where rank {} expected {} bytes "
      "for {}; all ranks must make the same calls in the same order",
      std::min(expected.call_number, arrived.call_number), route.peer, arrived.bytes,
      arrived.call_number, rank, expected.bytes,
      describe_call(call_of(route, Direction::Receive, expected)));
  const ControlLock lock = lock_control();
  suspicions_.push_back({{ncclInvalidUsage, -1, text}, kPatienceWithMismatchSeconds, {}});
} catch (const std::exception&) {
  fail_here();
}

void NetworkVerdicts::lose(Route route, Direction direction, MessageHeader message,
                           std::string_view detail) noexcept try {
  const Roster& roster = session_.roster();
  const auto& addresses = roster.card(route.peer).endpoint.addresses;
  const bool is_near = addresses.empty() || roster.same_host(route.peer, session_.rank());
  const ControlLock lock = lock_control();
  suspect(route, direction, message,
          fmt::format("rank {} lost its connection to {}{}: {}", session_.rank(),
                      roster.name(route.peer), is_near ? "" : " at " + ip_text(addresses.front()),
                      detail));
} catch (const std::exception&) {
  fail_here();
}

bool NetworkVerdicts::blame_lost_notes(Route route, Direction direction, MessageHeader message) {
  const ControlLock lock = lock_control();
  const auto loss = lost_notes_.find(route.peer);
  if (loss != lost_notes_.end()) suspect(route, direction, message, loss->second);
  return loss != lost_notes_.end();
}

void NetworkVerdicts::fail_here() noexcept try {
  const ControlLock lock = lock_control();
  try {
    throw;
  } catch (const Error& error) {
    blame_self(error.code(), error.what());
  } catch (const std::exception& error) {
    blame_self(ncclSystemError, error.what());
  }
} catch (const std::exception& error) {
  log::warn("rank {}: {}", session_.rank(), error.what());
}

void NetworkVerdicts::suspect(Route route, Direction direction, MessageHeader message,
                              std::string text) {
  if (route.lane == kNoteLane) {
    lost_notes_.try_emplace(route.peer, std::move(text));
    return;
  }
  log::info(log::Subsystem::Net, "NET : {}", text);
  suspicions_.push_back({{ncclRemoteError, route.peer, std::move(text)},
                         kPatienceWithLossSeconds,
                         call_of(route, direction, message)});
}

void NetworkVerdicts::blame_self(ncclResult_t code, std::string_view cause) {
  const int rank = session_.rank();
  if (failed()) return;
  session_.site().raise({code, rank, fmt::format("{}: {}", session_.roster().name(rank), cause)});
}

void NetworkVerdicts::deliberate() {
  Site& site = session_.site();
  for (const Suspicion& suspicion : suspicions_) {
    if (failed()) break;
    const int peer = suspicion.fault.culprit;
    const double waited = seconds_since(suspicion.since);
    if (peer >= 0 && waited > kPatienceWithDepartureSeconds) site.inquiries().probe(peer);
    if (peer >= 0 && waited > kPatienceWithDepartureSeconds &&
        site.block().standing(peer).presence != Presence::Present) {
      site.blame_departure(peer, suspicion.missed);
    } else if (waited > suspicion.patience_seconds && !site.blame_the_dead()) {
      site.raise(suspicion.fault);
    }
  }
  if (failed()) suspicions_.clear();
}

}  // namespace tutti
