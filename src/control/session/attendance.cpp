#include "control/session/attendance.h"

namespace tutti {
namespace {

constexpr double kSilentHostSeconds = 0.5;

// Pauses grow with the time waited, so a long wait costs little and a short one is not drawn out.
ControlClock::duration pause_after(Moment start, ControlClock::duration shortest,
                                   ControlClock::duration longest) {
  return std::clamp((ControlClock::now() - start) / 4, shortest, longest);
}

}  // namespace

Fault fault_for_peers(const Error& error, int rank, const Member& member,
                      std::string_view purpose) {
  if (const auto* shared = dynamic_cast<const FaultError*>(&error)) return shared->fault();
  return {ncclRemoteError, rank,
          fmt::format("{} gave up during {}: {}", introduce(rank, member), purpose, error.what())};
}

int seat_of(int rank, const std::vector<int>& ranks) noexcept {
  return int(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin());
}

std::vector<int> ranks_in_seats(const wire::Absent& absent, const std::vector<int>& ranks) {
  std::vector<int> seated;
  for (const int seat : absent.seats) {
    if (size_t(seat) < ranks.size()) seated.push_back(ranks[size_t(seat)]);
  }
  std::sort(seated.begin(), seated.end());
  return seated;
}

wire::Attend make_ticket(const MeetingKey& key, const std::vector<int>& ranks, int rank,
                         const Member& member, std::string purpose) {
  return {
      key, seat_of(rank, ranks), int(ranks.size()), rank, member, std::move(purpose), true, false,
      {}};
}

Attendance::Attendance(Hub& hub, Venue venue, const Origin& origin, wire::Attend ticket)
    : hub_(hub), venue_(std::move(venue)), origin_(origin), ticket_(std::move(ticket)) {}

Attendance::~Attendance() {
  const ControlLock lock = lock_control();
  if (link_) link_->close();
}

void Attendance::dial() {
  // At any other meeting, the guests already watch each other.
  std::optional<wire::Knock> knock;
  if (ticket_.key.occasion == Occasion::Init) knock = {ticket_.key, ticket_.rank, ticket_.member};
  link_ = hub_.dial(venue_.endpoint, origin_, knock);
  link_->listen([this](wire::Message& message, const SharedFd& fd) { on_message(message, fd); },
                [this](const LinkEnd& end) {
                  end_ = end;
                  changed_.notify_one();
                });
}

void Attendance::on_message(wire::Message& message, const SharedFd& fd) {
  heard_from_host_ = true;
  if (auto* gathered = std::get_if<wire::Gathered>(&message)) {
    gathering_ = {gathered->nonce, std::move(gathered->contributions), fd};
    lacks_descriptor_ = gathered->has_descriptor && !fd;
    if (ticket_.last_round) link_->close();
  } else if (auto* absent = std::get_if<wire::Absent>(&message)) {
    absent_ = std::move(*absent);
  } else if (auto* failure = std::get_if<wire::Failure>(&message)) {
    failure_ = std::move(failure->fault);
    link_->close();
  }
  changed_.notify_one();
}

Gathering Attendance::round(Vigil& vigil, ByteString contribution, bool last_round, SharedFd fd) {
  ControlLock lock = lock_control();
  ticket_.contribution = std::move(contribution);
  ticket_.last_round = last_round;
  ticket_.has_descriptor = fd != nullptr;
  const Packet packet(ticket_, std::move(fd));
  if (!link_) dial();
  link_->send_packet(packet);
  wait_for_round(lock, vigil, packet);
  // If this process is the host, its program may exit as soon as this returns.
  if (last_round) hub_.wait_until_drained(lock);
  if (lacks_descriptor_) {
    errno = EMFILE;  // The only reason for which the kernel drops one.
    fail_with_errno("passing a descriptor between ranks");
  }
  return *std::exchange(gathering_, std::nullopt);
}

void Attendance::wait_for_round(ControlLock& lock, Vigil& vigil, const Packet& packet) {
  round_began_ = ControlClock::now();
  put_off_next_question();
  asked_at_.reset();
  absent_.reset();
  for (;;) {
    changed_.wait_for(lock, kControlTick,
                      [this] { return gathering_ || absent_ || failure_ || end_; });
    if (gathering_) return;
    redial_if_early(lock, packet);
    keep_vigil(lock, vigil);
  }
}

bool Attendance::came_early() const noexcept {
  return venue_.may_open_late && !heard_from_host_ && end_ &&
         (end_->cause == LinkEnd::Cause::Refused || end_->cause == LinkEnd::Cause::Unreachable);
}

void Attendance::redial_if_early(ControlLock& lock, const Packet& packet) {
  if (!came_early()) return;
  end_.reset();
  changed_.wait_for(lock, pause_after(round_began_, std::chrono::milliseconds(1), kControlTick));
  dial();
  link_->send_packet(packet);
  if (asked_at_) link_->send(wire::AskAbsent{});
}

void Attendance::put_off_next_question() {
  // However many guests there are, the host gets at most 500 questions a second.
  const ControlClock::duration fair_share = ticket_.seats * std::chrono::milliseconds(2);
  next_question_ = ControlClock::now() +
                   std::max(fair_share, pause_after(round_began_, kControlTick, 4 * kControlTick));
}

void Attendance::keep_vigil(ControlLock& lock, Vigil& vigil) {
  const auto absent = std::exchange(absent_, std::nullopt);
  if (absent) {
    asked_at_.reset();
    put_off_next_question();
  } else if (!asked_at_ && ControlClock::now() >= next_question_) {
    asked_at_ = ControlClock::now();
    link_->send(wire::AskAbsent{});
  }
  const bool silent = asked_at_ && seconds_since(*asked_at_) > kSilentHostSeconds;
  lock.unlock();
  vigil.check();
  throw_if_called_off(vigil);
  if (absent || silent) vigil.still_absent(absent ? &*absent : nullptr);
  lock.lock();
}

void Attendance::throw_if_called_off(Vigil& vigil) {
  ControlLock lock = lock_control();
  if (gathering_) return;
  if (failure_) throw FaultError(*failure_);
  if (!end_ || came_early()) return;
  const LinkEnd end = *end_;
  if (end.cause == LinkEnd::Cause::Local) throw Error(ncclSystemError, end.detail);
  lock.unlock();
  throw FaultError(vigil.explain_loss_of_host(end));
}

void Attendance::call_off(const Fault& fault) noexcept {
  try {
    ControlLock lock = lock_control();
    if (!link_ || link_->closed()) return;
    link_->send(wire::Failure{fault});
    // The host's answer shows that the reason has arrived, even over a link that was still
    // dialling.
    changed_.wait_for(lock, 2 * kControlTick, [this] { return link_->closed(); });
  } catch (const std::exception&) {  // The others then learn only that this guest has left.
  }
}

}  // namespace tutti
