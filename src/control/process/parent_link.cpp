#include "control/process/parent_link.h"

#include "base/error.h"

namespace tutti {
namespace {

constexpr double kSilentNodeSeconds = 0.5;

}  // namespace

Fault loss_fault(int rank, const std::string& name, const LinkEnd& end,
                 const std::string& purpose) {
  const bool has_ended =
      end.cause == LinkEnd::Cause::Closed || end.cause == LinkEnd::Cause::Refused;
  return {ncclRemoteError, rank,
          fmt::format("{} {} during {}", name,
                      has_ended ? "died or exited" : fmt::format("was lost ({})", end.detail),
                      purpose)};
}

void fail_for_lost_descriptor() {
  errno = EMFILE;  // The only reason for which the kernel drops one.
  fail_with_errno("passing a descriptor between ranks");
}

ParentLink::ParentLink(DialNode dial, std::vector<wire::Node> path, Link::OnMessage on_message)
    : dial_(std::move(dial)), on_message_(std::move(on_message)), path_(std::move(path)) {}

ParentLink::~ParentLink() {
  if (link_) link_->close();
  if (link_to_root_) link_to_root_->close();
}

void ParentLink::hand_in(wire::Attend attend, SharedFd fd) {
  if (ticket_.parts.empty()) {
    round_began_ = ControlClock::now();
    put_off_next_question();
  }
  if (fd) fd_ = fd;
  if (!link_) {
    ticket_ = std::move(attend);
    return connect();
  }
  attend.offer.reset();
  attend.relay.reset();
  link_->send_packet({attend, std::move(fd)});
  ticket_.last_round = attend.last_round;
  ticket_.has_descriptor = fd_ != nullptr;
  std::move(attend.parts.begin(), attend.parts.end(), std::back_inserter(ticket_.parts));
}

void ParentLink::call_off(wire::Attend ticket, const Fault& fault) {
  if (ticket_.excuse) return;
  if (!link_) ticket_ = std::move(ticket);
  excuse_with(fault);
  link_ ? link_->send(wire::Failure{fault}) : connect();
}

bool ParentLink::turn_to_root() {
  if (!is_open() || has_reached_node_ || path_.size() == 1) return false;
  path_.erase(path_.begin(), path_.end() - 1);
  may_have_handed_in_ = true;
  connect();
  return true;
}

// From now on, this child comes to a node only to give the reason why the meeting is over.
void ParentLink::excuse_with(const Fault& fault) {
  if (!ticket_.excuse) ticket_.excuse = fault;
  ticket_.last_round = true;
}

void ParentLink::connect() {
  if (link_) link_->close();
  has_reached_node_ = false;
  link_ = dial_(node(), !ticket_.was_referred);
  link_->listen([this](wire::Message& message, const SharedFd& fd) { receive(message, fd); },
                [this](const LinkEnd& end) { lose(end); });
  wire::Attend attend = ticket_;
  attend.key = node().key;
  attend.path = path_;
  if (may_have_handed_in_) attend.parts.clear();
  link_->send_packet({std::move(attend), fd_});
  if (asked_at_) link_->send(wire::AskAbsent{});
}

void ParentLink::receive(wire::Message& message, const SharedFd& fd) {
  has_reached_node_ = true;
  asked_at_.reset();
  put_off_next_question();
  if (std::holds_alternative<wire::AskAbsent>(message)) return;
  if (const auto* referral = std::get_if<wire::Referral>(&message)) {
    path_.insert(path_.begin(), referral->path.begin(), referral->path.end());
    ticket_.offer.reset();
    ticket_.was_referred = true;
    return connect();
  }
  if (std::holds_alternative<wire::Gathered>(message)) {
    ticket_.parts.clear();
    fd_ = nullptr;
    if (ticket_.last_round && !ticket_.excuse) link_->close();
  } else if (!std::holds_alternative<wire::Absent>(message)) {
    link_->close();
  }
  const Link::OnMessage callback = on_message_;  // A copy, since it may destroy this object.
  callback(message, fd);
}

void ParentLink::lose(const LinkEnd& end) {
  // The next node up takes the place of a relay that was not there. After any other loss the
  // meeting is over. That node must hear of it, and knows if the relay has left over an earlier
  // failure.
  using enum LinkEnd::Cause;
  if (!has_reached_node_ && path_.size() > 1 && end.cause != Local && end.cause != Incompatible) {
    if (end.cause == Closed) {
      excuse_with(loss_fault(node().rank, node().name, end, ticket_.purpose));
    } else if (end.cause == Unreachable) {
      excuse_with({ncclRemoteError, node().rank,
                   fmt::format("{} cannot reach {} during {}: {}; check NCCL_SOCKET_IFNAME and "
                               "firewalls",
                               ticket_.relay ? ticket_.relay->name
                                             : introduce(ticket_.rank, ticket_.member),
                               node().name, ticket_.purpose, end.detail)});
    }
    may_have_handed_in_ |= end.cause == Closed || end.cause == Unreachable;
    path_.erase(path_.begin());
    return connect();
  }
  wire::Message loss = wire::NodeLost{node(), int(end.cause), end.detail};
  const Link::OnMessage callback = on_message_;
  callback(loss, nullptr);
}

ControlClock::duration ParentLink::pause_between(ControlClock::duration shortest,
                                                 ControlClock::duration longest) const noexcept {
  return std::clamp((ControlClock::now() - round_began_) / 4, shortest, longest);
}

void ParentLink::put_off_next_question() noexcept {
  next_question_ = ControlClock::now() + pause_between(kControlTick, 4 * kControlTick);
}

bool ParentLink::ask_who_is_absent() {
  if (ticket_.parts.empty()) return true;
  if (!asked_at_) {
    if (ControlClock::now() < next_question_) return true;
    asked_at_ = ControlClock::now();
    tell_root_after_seconds_ =
        std::max(kSilentNodeSeconds, ticket_.stranded_after_milliseconds / 1e3);
    link_->send(wire::AskAbsent{});
  }
  const double waited = seconds_since(*asked_at_);
  if (waited > tell_root_after_seconds_ && node().seat >= 0 && path_.size() > 1) {
    tell_root_after_seconds_ = 2 * waited;
    tell_root_of_silence();
  }
  return waited <= kSilentNodeSeconds;
}

// The root would otherwise report the guests behind a stopped relay as absent.
void ParentLink::tell_root_of_silence() {
  wire::Stranded stranded{path_.back().key, node().seat, {}};
  for (const wire::Part& part : ticket_.parts) stranded.seats.push_back(part.seat);
  if (link_to_root_) link_to_root_->close();
  link_to_root_ = dial_(path_.back(), false);
  link_to_root_->send(stranded);
}

}  // namespace tutti
