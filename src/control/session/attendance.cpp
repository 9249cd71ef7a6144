#include "control/session/attendance.h"

namespace tutti {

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
  return {key, seat_of(rank, ranks), int(ranks.size()), rank, member, std::move(purpose)};
}

Attendance::Attendance(Hub& hub, Venue venue, const Origin& origin, wire::Attend ticket)
    : hub_(hub), may_open_late_(venue.may_open_late), ticket_(std::move(ticket)) {
  const auto dial = [this, origin](const wire::Node& node, bool is_first_contact) {
    // At any other meeting, the guests already watch each other.
    Origin own = origin;
    if (is_first_contact && node.key.occasion == Occasion::Init) {
      own.knock = {ticket_.rank, ticket_.member.pid};
      ticket_.member.host_name.copy(own.knock.host_name.data(), own.knock.host_name.size());
    }
    return hub_.dial(node.endpoint, own);
  };
  parent_.emplace(dial, std::move(venue.path),
                  [this](wire::Message& message, const SharedFd& fd) { on_message(message, fd); });
}

Attendance::~Attendance() {
  const ControlLock lock = lock_control();
  parent_.reset();
}

void Attendance::on_message(wire::Message& message, const SharedFd& fd) {
  if (auto* gathered = std::get_if<wire::Gathered>(&message)) {
    gathering_ = {gathered->nonce, std::move(gathered->contributions), fd};
    lacks_descriptor_ = gathered->has_descriptor && !fd;
  } else if (auto* absent = std::get_if<wire::Absent>(&message)) {
    absent_ = std::move(*absent);
  } else if (auto* failure = std::get_if<wire::Failure>(&message)) {
    failure_ = std::move(failure->fault);
  } else if (auto* loss = std::get_if<wire::NodeLost>(&message)) {
    loss_ = std::move(*loss);
  }
  changed_.notify_one();
}

Gathering Attendance::round(Vigil& vigil, ByteString contribution, bool last_round, SharedFd fd) {
  ControlLock lock = lock_control();
  wire::Attend attend = ticket_;
  attend.parts.push_back({ticket_.seat, std::move(contribution)});
  attend.last_round = last_round;
  attend.has_descriptor = fd != nullptr;
  parent_->hand_in(std::move(attend), std::move(fd));
  wait_for_round(lock, vigil);
  // If this process runs a node, its program may exit as soon as this returns.
  if (last_round) hub_.wait_until_drained(lock);
  if (lacks_descriptor_) fail_for_lost_descriptor();
  return *std::exchange(gathering_, std::nullopt);
}

void Attendance::wait_for_round(ControlLock& lock, Vigil& vigil) {
  absent_.reset();
  for (;;) {
    changed_.wait_for(lock, kControlTick,
                      [this] { return gathering_ || absent_ || failure_ || loss_; });
    if (gathering_) return;
    if (came_early()) {
      loss_.reset();
      changed_.wait_for(lock, parent_->pause_between(std::chrono::milliseconds(1), kControlTick));
      parent_->connect();
    }
    keep_vigil(lock, vigil);
  }
}

bool Attendance::came_early() const noexcept {
  if (!may_open_late_ || parent_->has_been_answered() || !loss_) return false;
  const auto cause = LinkEnd::Cause(loss_->cause);
  return cause == LinkEnd::Cause::Refused || cause == LinkEnd::Cause::Unreachable;
}

void Attendance::keep_vigil(ControlLock& lock, Vigil& vigil) {
  auto absent = std::exchange(absent_, std::nullopt);
  if (!parent_->ask_who_is_absent()) absent = wire::Absent{.silent = parent_->node()};
  lock.unlock();
  vigil.check();
  throw_if_called_off(vigil);
  if (absent) absent->silent ? vigil.still_silent(*absent->silent) : vigil.still_absent(*absent);
  lock.lock();
}

void Attendance::throw_if_called_off(Vigil& vigil) {
  ControlLock lock = lock_control();
  if (gathering_) return;
  if (failure_) throw FaultError(*failure_);
  if (!loss_ || came_early()) return;
  const wire::Node node = loss_->node;
  const LinkEnd end{LinkEnd::Cause(loss_->cause), loss_->detail};
  if (end.cause == LinkEnd::Cause::Local) throw Error(ncclSystemError, end.detail);
  lock.unlock();
  throw FaultError(vigil.explain_loss_of(node, end));
}

void Attendance::call_off(const Fault& fault) noexcept {
  try {
    ControlLock lock = lock_control();
    const std::vector<wire::Node> path = parent_->path();
    if (parent_->is_open()) parent_->call_off(ticket_, fault);
    // Only a guest with relays is surely part of the meeting that this process may have.
    bool has_told_guests = false;
    if (path.size() > 1) {
      for (const wire::Node& node : path)
        has_told_guests |= hub_.meetings().call_off_if_here(node.key, fault);
    }
    // An answer shows that the reason has arrived, even over a link that was still dialling.
    const auto has_been_heard = [&] {
      return !parent_->is_open() && std::none_of(path.begin(), path.end(), [&](const auto& node) {
        return hub_.meetings().is_relaying(node.key);
      });
    };
    hub_.wait_until(lock, 2 * kControlTick, has_been_heard);
    if (parent_->turn_to_root()) hub_.wait_until(lock, 2 * kControlTick, has_been_heard);
    if (has_told_guests) hub_.wait_until_drained(lock);
  } catch (const std::exception&) {  // The others then learn only that this guest has left.
  }
}

}  // namespace tutti
