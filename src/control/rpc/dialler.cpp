#include "control/rpc/dialler.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/error.h"

namespace tutti {
namespace {

constexpr double kHeadStartSeconds = 0.1;
constexpr std::chrono::milliseconds kPauseWithoutRoute{200};
// A crowded listener drops a dialler that is slow to speak, just as it drops a wrong token.
constexpr int kMaxHandshakeTries = 4;

// Tutti reads a whole opening before it hangs up. NCCL reads a part, which makes its kernel reset
// the connection.
bool was_reset(const Socket& socket) noexcept {
  tcp_info info{};
  socklen_t length = sizeof info;
  return getsockopt(socket.fd(), IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
         info.tcpi_state == TCP_CLOSE;
}

ByteString opening_for(const Token& token, const ByteString& first_frame) {
  const wire::Hello hello{.token = token};
  ByteString opening(sizeof hello + first_frame.size());
  std::memcpy(opening.data(), &hello, sizeof hello);
  std::copy(first_frame.begin(), first_frame.end(), opening.begin() + sizeof hello);
  return opening;
}

}  // namespace

Dialler::Dialler(const Endpoint& endpoint, const Origin& origin, const ByteString& first_frame)
    : opening_(opening_for(endpoint.token, first_frame)),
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

void Dialler::add_to(PollSet& set) const {
  for (const Attempt& attempt : attempts_) {
    if (attempt.socket) set.add(attempt.socket.fd(), attempt.sent < opening_.size());
  }
}

Socket Dialler::advance() {
  if (ControlClock::now() < round_starts_) return {};
  int running = 0;
  for (Attempt& attempt : attempts_) {
    if (seconds_since(round_starts_) < running * kHeadStartSeconds) break;
    while (!attempt.failure) {
      if (!attempt.socket) open(attempt);
      if (!attempt.socket) break;
      if (shake_hands(attempt)) {
        winner_ = name_of_address(attempt);
        return std::move(attempt.socket);
      }
      if (attempt.socket) break;
    }
    if (!attempt.failure) ++running;
  }
  if (running == 0) {
    sum_up_failures();
    outlast_outage();
  }
  return {};
}

// A link that is down for a moment makes connect() fail at once, where silence would be waited out.
void Dialler::outlast_outage() {
  const bool patient = unreachable_seconds_ == 0 || seconds_since(started_) < unreachable_seconds_;
  if (failure_->cause != LinkEnd::Cause::Unreachable || attempts_.empty() || !patient) return;
  failure_.reset();
  for (Attempt& attempt : attempts_) attempt.failure.reset();
  round_starts_ = ControlClock::now() + kPauseWithoutRoute;
}

void Dialler::open(Attempt& attempt) const {
  attempt.sent = attempt.received = 0;
  attempt.socket =
      attempt.address ? Socket::connect_to(*attempt.address) : Socket::connect_locally(hub_key_);
  if (attempt.socket) {
    attempt.socket.watch_peer(unreachable_seconds_);
  } else if (const int error = errno; error != EAGAIN) {  // A full backlog is worth a later try.
    attempt.failure = LinkEnd::from_errno(error, name_of_address(attempt));
  }
}

bool Dialler::shake_hands(Attempt& attempt) const {
  Transfer step;
  if (attempt.sent < opening_.size()) {
    step = attempt.socket.send(std::span(opening_).subspan(attempt.sent));
    attempt.sent += step.bytes;
  } else {
    const auto welcome = std::as_writable_bytes(std::span(&attempt.welcome, 1));
    step = attempt.socket.receive(welcome.subspan(attempt.received));
    attempt.received += step.bytes;
  }
  const bool answered = attempt.received == sizeof attempt.welcome;
  if (step.error != 0 || (answered && attempt.welcome.magic != wire::Welcome::kMagic)) {
    retry_or_fail(attempt, answered ? ECONNRESET : step.error);
    return false;
  }
  if (answered && attempt.welcome.version != wire::kVersion) {
    attempt.socket.close();
    attempt.failure = {LinkEnd::Cause::Incompatible,
                       fmt::format("it runs an incompatible Tutti version, with protocol {} where "
                                   "this one has {}; use one version in every process",
                                   attempt.welcome.version, wire::kVersion)};
    return false;
  }
  return answered;
}

void Dialler::retry_or_fail(Attempt& attempt, int error) {
  if (attempt.received > 0 || was_reset(attempt.socket)) ++attempt.foreign_answers;
  attempt.socket.close();
  const LinkEnd end = LinkEnd::from_errno(error, name_of_address(attempt));
  if (end.cause != LinkEnd::Cause::Closed) {
    attempt.failure = end;
  } else if (++attempt.tries == kMaxHandshakeTries) {
    const bool foreign = attempt.foreign_answers == attempt.tries;
    attempt.failure = {foreign ? LinkEnd::Cause::Foreign : LinkEnd::Cause::Rejected,
                       name_of_address(attempt) + (foreign ? ": it does not answer as Tutti does"
                                                           : ": the secret was not accepted")};
  }
}

void Dialler::sum_up_failures() {
  failure_ = {LinkEnd::Cause::Unreachable, attempts_.empty() ? "it has no address" : ""};
  for (const Attempt& attempt : attempts_) {
    if (!attempt.failure) continue;
    // Any answer says more than silence does.
    if (failure_->cause == LinkEnd::Cause::Unreachable) failure_->cause = attempt.failure->cause;
    failure_->detail += (failure_->detail.empty() ? "" : ", ") + attempt.failure->detail;
  }
}

}  // namespace tutti
