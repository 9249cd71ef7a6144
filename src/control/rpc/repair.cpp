#include "control/rpc/repair.h"

#include "base/log.h"

namespace tutti {
namespace {

// Calls that cross arrive closer together than this.
constexpr double kCrossingSeconds = 0.25;
constexpr double kPauseBetweenDialsSeconds = 0.04;
// A refusal may come from the first address alone, or from what reset the connection.
constexpr double kLastingRefusalSeconds = 0.3;
// An orderly close nearly always means that the process has ended, and its host may go with it.
constexpr double kPatienceAfterCloseSeconds = 0.5;
// A peer that does not listen cannot be asked whether it lives.
constexpr double kPatienceWithoutAddressSeconds = 1;
// A repair closes the old connection in order too, which may show this much later.
constexpr double kEchoOfRepairSeconds = 2;
constexpr int kConnectionsThatMustFail = 2;

// Both ends may be in one process.
Token token_of_end(const Connection& connection, bool of_caller) noexcept {
  return token_from(
      derive_key(connection.key, of_caller ? "call the caller" : "call the listener"));
}

bool says_stream_is_unknown(LinkEnd::Cause cause) noexcept {
  return cause != LinkEnd::Cause::Unreachable && cause != LinkEnd::Cause::Local;
}

}  // namespace

Repair::Repair(std::shared_ptr<Stream> stream, const Connection& connection)
    : stream_(std::move(stream)),
      token_(token_of_end(connection, connection.is_caller)),
      peers_token_(token_of_end(connection, !connection.is_caller)),
      picks_(connection.is_caller),
      addresses_(connection.peer_listeners),
      peer_(ip_text(connection.peer)) {
  if (addresses_.empty() && connection.is_caller) addresses_.push_back(connection.peer);
  prefer_address(connection.peer);
}

void Repair::prefer_address(const SocketAddress& peer) {
  const auto found = std::find_if(addresses_.begin(), addresses_.end(),
                                  [&](const SocketAddress& each) { return each.ip == peer.ip; });
  if (found != addresses_.end()) std::rotate(addresses_.begin(), found, found + 1);
}

void Repair::offer(Socket socket) {
  offered_at_ = ControlClock::now();
  if (trouble_) trouble_->refused_since.reset();
  socket.keep_alive(1);
  if (picks_) {
    const bool needs_one = candidates_.empty() && trouble_;
    if (!needs_one && seconds_since(picked_at_) < kCrossingSeconds) return;
    picked_at_ = offered_at_;
    candidates_.clear();
    const Resumption own{++picks_made_, stream_->detach()};
    // An empty socket takes so few bytes whole.
    if (socket.send(std::as_bytes(std::span(&own, 1))).bytes != sizeof own) return;
  }
  candidates_.push_back({std::move(socket)});
}

bool Repair::hear(Candidate& candidate) {
  const auto bytes = std::as_writable_bytes(std::span(&candidate.heard, 1));
  const Transfer step = candidate.socket.receive(bytes.subspan(candidate.heard_bytes));
  candidate.heard_bytes += step.bytes;
  if (candidate.heard_bytes < bytes.size()) {
    const double silence = candidate.socket.state().seconds_unanswered;
    if (silence == 0 && step.error == 0 && trouble_) {
      trouble_->unanswered_since = ControlClock::now();
    }
    return step.error != 0 || silence > kEchoOfRepairSeconds;
  }
  if (!picks_) {
    if (candidate.heard.number <= picks_made_) return true;
    picks_made_ = candidate.heard.number;
    const Resumption own{picks_made_, stream_->detach()};
    if (candidate.socket.send(std::as_bytes(std::span(&own, 1))).bytes != sizeof own) return true;
  }
  if (const auto address = candidate.socket.peer_address()) {
    prefer_address(*address);
    log::info(log::Subsystem::Init | log::Subsystem::Net,
              "NET/Socket : Resumed a connection with {}{}", peer_,
              ip_text(*address) == peer_ ? "" : ", now at " + ip_text(*address));
    peer_ = ip_text(*address);
  }
  stream_->attach(std::move(candidate.socket), candidate.heard.received);
  is_resending_ = true;
  if (stuck_) ++stuck_->connections;
  trouble_.reset();
  return true;
}

void Repair::add_to(PollSet& set) const {
  for (const Candidate& candidate : candidates_) set.add(candidate.socket.fd());
  if (trouble_ && trouble_->dialler) trouble_->dialler->add_to(set);
  if (is_resending_) set.add_for_writing(stream_->fd());
}

Repair::Need Repair::advance() {
  candidates_.remove_if([this](Candidate& candidate) { return hear(candidate); });
  const Stream::Condition condition = stream_->examine();
  if (condition.is_over) return Need::Removal;
  is_resending_ &= stream_->has_backlog();
  if (!condition.is_broken && condition.seconds_unanswered == 0) {
    trouble_.reset();
    return is_resending_ || !candidates_.empty() ? Need::Attention : Need::Nothing;
  }
  Trouble& trouble = trouble_ ? *trouble_ : trouble_.emplace(Trouble{});
  if (!condition.is_broken) {
    // Only a repeat that we have seen counts, as an idle connection is silent too.
    const Moment answered = seconds_after(ControlClock::now(), -condition.seconds_unanswered);
    // Under one-way loss the peer goes on sending, and still acknowledges nothing.
    const auto owed = condition.oldest_unacknowledged;
    if (std::exchange(trouble.oldest_unacknowledged, owed) != owed || !owed) {
      trouble.began = std::max(trouble.began, answered);
    }
    trouble.unanswered_since = std::max(trouble.unanswered_since, answered);
  }
  if (!candidates_.empty()) {
    trouble.dialler.reset();
  } else if (condition.is_broken || trouble.has_dialled ||
             seconds_since(trouble.began) > redial_seconds(condition.patience_seconds)) {
    if (!std::exchange(trouble.has_dialled, true) && loses_large_packets(condition)) {
      stream_->end(kStreamLosesLargePackets);
      return Need::Removal;
    }
    dial(trouble, condition);
  }
  const int error = judge(trouble, condition);
  if (error != 0) stream_->end(error);
  return error != 0 ? Need::Removal : Need::Attention;
}

void Repair::dial(Trouble& trouble, const Stream::Condition& condition) {
  if (addresses_.empty()) return;
  // While the other addresses are silent, the first must be asked whether it still refuses.
  const bool is_stale = trouble.dialler && trouble.refused_since &&
                        trouble.dialler->failure_at_first_address() &&
                        !trouble.dialler->is_being_answered() &&
                        seconds_since(trouble.dialled_at) > kLastingRefusalSeconds / 2;
  if (!trouble.dialler || trouble.dialler->failure() || is_stale) {
    if (seconds_since(trouble.dialled_at) < kPauseBetweenDialsSeconds) return;
    trouble.dialled_at = ControlClock::now();
    trouble.dialler.emplace(Endpoint{1, 0, peers_token_, addresses_},
                            Origin{0, condition.patience_seconds});
  }
  Connection connection = trouble.dialler->advance();
  trouble.unanswered_since = std::max(
      trouble.unanswered_since,
      connection ? ControlClock::now() : trouble.dialler->answered_at().value_or(Moment{}));
  note_refusal(trouble, *trouble.dialler);
  if (!connection) return;
  trouble.dialler.reset();
  offer(std::move(connection.socket));
}

void Repair::note_refusal(Trouble& trouble, const Dialler& dialler) {
  const auto cause = dialler.failure_at_first_address();
  if (cause && says_stream_is_unknown(*cause) && !dialler.is_being_answered()) {
    trouble.refused_at = ControlClock::now();
    if (!trouble.refused_since) trouble.refused_since = trouble.refused_at;
  } else if (seconds_since(trouble.refused_at) > kLastingRefusalSeconds) {
    trouble.refused_since.reset();
  }
}

// A path with a wrong MTU passes handshakes, so it would be repaired for ever.
bool Repair::loses_large_packets(const Stream::Condition& condition) {
  if (condition.is_broken || !condition.oldest_unacknowledged) return false;
  if (!stuck_ || stuck_->offset != *condition.oldest_unacknowledged) {
    stuck_ = Stuck{*condition.oldest_unacknowledged};
  }
  return stuck_->connections >= kConnectionsThatMustFail && condition.patience_seconds > 0 &&
         seconds_since(stuck_->since) > 2 * condition.patience_seconds;
}

int Repair::judge(Trouble& trouble, const Stream::Condition& condition) const {
  if (!candidates_.empty()) return 0;
  const double silence = seconds_since(trouble.unanswered_since);
  const bool was_closed =
      condition.was_closed_by_peer && seconds_since(offered_at_) > kEchoOfRepairSeconds;
  const auto* failure =
      trouble.dialler && trouble.dialler->failure() ? &*trouble.dialler->failure() : nullptr;
  if (condition.is_broken) {
    const bool is_sure =
        failure != nullptr && (was_closed || failure->cause == LinkEnd::Cause::Rejected);
    if (trouble.refused_since &&
        (is_sure ||
         trouble.refused_at > seconds_after(*trouble.refused_since, kLastingRefusalSeconds))) {
      return ECONNRESET;
    }
    if (addresses_.empty() && (was_closed || silence > kPatienceWithoutAddressSeconds)) {
      return ECONNRESET;
    }
    if (was_closed && silence > kPatienceAfterCloseSeconds) return ECONNRESET;
  } else if (trouble.refused_since) {
    // The kernel of a process that has left may still deliver its last words on the old connection.
    return is_unreachable(trouble.began, condition.patience_seconds) ? ECONNRESET : 0;
  }
  if (!is_unreachable(trouble.unanswered_since, condition.patience_seconds)) return 0;
  return failure != nullptr && failure->cause == LinkEnd::Cause::Local ? failure->error : ETIMEDOUT;
}

}  // namespace tutti
