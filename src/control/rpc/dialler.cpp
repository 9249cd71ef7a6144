#include "control/rpc/dialler.h"

#include "base/error.h"

namespace tutti {
namespace {

constexpr double kHeadStartSeconds = 0.1;
constexpr std::chrono::milliseconds kPauseWithoutRoute{200};
// A crowded listener drops a dialler that is slow to speak, just as it drops a wrong token.
constexpr int kMostRefusals = 4;
// A fault of the network resets a connection, just as another program may.
constexpr int kMostForeignAnswers = 16;

}  // namespace

double redial_seconds(double unreachable_seconds) noexcept {
  return unreachable_seconds == 0 ? 1 : std::clamp(unreachable_seconds / 10, 0.25, 1.0);
}

bool is_unreachable(Moment silent_since, double unreachable_seconds) noexcept {
  return unreachable_seconds > 0 &&
         seconds_since(silent_since) >
             unreachable_seconds + 1.2 * redial_seconds(unreachable_seconds);
}

Dialler::Dialler(const Endpoint& endpoint, const Origin& origin,
                 const std::vector<SocketAddress>& own_listeners)
    : token_(endpoint.token),
      own_listeners_(wire::to_addresses(own_listeners)),
      knock_(origin.knock),
      hub_key_(endpoint.hub_key),
      unreachable_seconds_(origin.unreachable_seconds) {
  if (endpoint.host_key == origin.host_key) {
    attempts_.emplace_back();
    return;
  }
  for (const SocketAddress& address : endpoint.addresses) {
    attempts_.emplace_back().address = address;
  }
}

std::string Dialler::name_of_address(const Attempt& attempt) {
  return attempt.address ? to_string(*attempt.address) : "its Unix socket";
}

std::optional<LinkEnd::Cause> Dialler::failure_at_first_address() const noexcept {
  if (attempts_.empty()) return std::nullopt;
  const std::optional<LinkEnd>& failure = attempts_.front().failure;
  return failure ? std::optional(failure->cause) : std::nullopt;
}

bool Dialler::is_being_answered() const noexcept {
  return std::any_of(attempts_.begin(), attempts_.end(), [](const Attempt& attempt) {
    return attempt.handshake && !attempt.handshake->is_connecting();
  });
}

void Dialler::add_to(PollSet& set) const {
  for (const Attempt& attempt : attempts_) {
    const auto& handshake = attempt.handshake;
    if (handshake) set.add(handshake->socket().fd(), handshake->is_connecting());
  }
}

Connection Dialler::advance() {
  if (failure_ || ControlClock::now() < round_starts_) return {};
  int running = 0;
  for (Attempt& attempt : attempts_) {
    if (seconds_since(round_starts_) < running * kHeadStartSeconds) break;
    if (pursue(attempt) && attempt.handshake) {
      winner_ = name_of_address(attempt);
      return attempt.handshake->take_connection();
    }
    if (!attempt.failure) ++running;
  }
  if (running == 0) {
    sum_up_failures();
    outlast_outage();
  }
  return {};
}

// True once the handshake is proved.
bool Dialler::pursue(Attempt& attempt) {
  while (!attempt.failure) {
    if (!attempt.handshake) open(attempt);
    if (!attempt.handshake) return false;
    const Handshake::Outcome outcome = attempt.handshake->advance();
    if (outcome == Handshake::Outcome::Proved) return true;
    outcome == Handshake::Outcome::Failed ? retry_or_fail(attempt) : watch_for_silence(attempt);
    if (attempt.handshake) return false;
  }
  return false;
}

// A link that is down for a moment makes connect() fail at once, where silence would be waited out.
void Dialler::outlast_outage() {
  if (!failure_ || failure_->cause != LinkEnd::Cause::Unreachable || attempts_.empty() ||
      is_unreachable(answered_at_.value_or(started_), unreachable_seconds_)) {
    return;
  }
  failure_.reset();
  for (Attempt& attempt : attempts_) attempt.failure.reset();
  round_starts_ = ControlClock::now() + kPauseWithoutRoute;
}

void Dialler::open(Attempt& attempt) const {
  Socket socket =
      attempt.address ? Socket::connect_to(*attempt.address) : Socket::connect_locally(hub_key_);
  if (socket) {
    socket.keep_alive(redial_seconds(unreachable_seconds_));
    attempt.handshake = Handshake::as_caller(std::move(socket), token_, own_listeners_, knock_);
    attempt.quiet_since = ControlClock::now();
  } else if (const int error = errno; error != EAGAIN) {  // A full backlog is worth a later try.
    attempt.failure = LinkEnd::from_errno(error, name_of_address(attempt));
  }
}

void Dialler::watch_for_silence(Attempt& attempt) {
  if (!attempt.address || !attempt.handshake) return;
  if (!attempt.handshake->is_connecting() &&
      attempt.handshake->socket().state().seconds_unanswered == 0) {
    answered_at_ = attempt.quiet_since = ControlClock::now();
  } else if (seconds_since(attempt.quiet_since) > redial_seconds(unreachable_seconds_)) {
    if (!attempt.handshake->is_connecting())
      attempt.unanswered.push_back(std::move(*attempt.handshake));
    attempt.handshake.reset();
  }
  if (is_unreachable(answered_at_.value_or(started_), unreachable_seconds_)) {
    attempt.handshake.reset();
    attempt.failure = LinkEnd::from_errno(ETIMEDOUT, name_of_address(attempt));
  }
}

void Dialler::retry_or_fail(Attempt& attempt) {
  const std::optional<Handshake> over = std::exchange(attempt.handshake, std::nullopt);
  if (!over) return;
  const std::string name = name_of_address(attempt);
  const LinkEnd end = LinkEnd::from_errno(over->error() != 0 ? over->error() : ECONNRESET, name);
  if (const auto version = over->other_version()) {
    attempt.failure = {LinkEnd::Cause::Incompatible,
                       fmt::format("it runs an incompatible Tutti version, with protocol {} where "
                                   "this one has {}; use one version in every process",
                                   *version, wire::kVersion)};
  } else if (end.cause != LinkEnd::Cause::Closed) {
    attempt.failure = end;
  } else if (over->has_recognised_peer()) {
    attempt.refusals = attempt.foreign_answers = 0;
  } else if (over->has_heard_anything() || over->socket().state().is_broken) {
    // Tutti reads a whole Hello before it hangs up. NCCL reads a part, and its kernel then resets.
    if (++attempt.foreign_answers < kMostForeignAnswers) return;
    attempt.failure = {LinkEnd::Cause::Foreign, name + ": it does not answer as Tutti does"};
  } else if (++attempt.refusals == kMostRefusals) {
    attempt.failure = {LinkEnd::Cause::Rejected, name + ": the secret was not accepted"};
  }
}

void Dialler::sum_up_failures() {
  LinkEnd sum{LinkEnd::Cause::Unreachable, attempts_.empty() ? "it has no address" : ""};
  for (const Attempt& attempt : attempts_) {
    if (!attempt.failure) continue;
    // Any answer says more than silence does.
    if (sum.cause == LinkEnd::Cause::Unreachable) {
      sum.cause = attempt.failure->cause;
      sum.error = attempt.failure->error;
    }
    sum.detail += (sum.detail.empty() ? "" : ", ") + attempt.failure->detail;
  }
  failure_ = std::move(sum);
}

}  // namespace tutti
