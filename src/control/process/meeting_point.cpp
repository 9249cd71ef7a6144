#include "control/process/meeting_point.h"

#include <sys/resource.h>

#include "base/log.h"
#include "control/process/meeting_tree.h"
#include "control/rendezvous.h"

namespace tutti {
namespace {

constexpr double kFailureMemorySeconds = 30;
constexpr double kSecondsToCorrectCall = 0.5;
constexpr size_t kMaxAbsentSeatsListed = 256;

std::string name_of_guest(const wire::Attend& attend) {
  return introduce(attend.rank, attend.member);
}

// All guests of a large init may call its unique id at once, which may not fit the soft limit.
void make_room_for_guests(int seats) noexcept {
  rlimit limit{};
  if (seats <= kMostGuestsOfSmallInit || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::clamp(4 * rlim_t(seats), limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

bool has_valid_seats(const wire::Attend& attend, int seats) noexcept {
  const auto is_valid = [seats](int seat) { return seat >= 0 && seat < seats; };
  return seats <= kMaxRanks && is_valid(attend.seat) &&
         std::all_of(attend.parts.begin(), attend.parts.end(),
                     [&](const wire::Part& part) { return is_valid(part.seat); });
}

Fault duplicate_fault(int rank, const std::string& first, const std::string& second, int seats) {
  return {ncclInvalidUsage, rank,
          fmt::format("duplicate rank: both {} and {} joined; give each caller its own rank from 0 "
                      "to {}",
                      first, second, seats - 1)};
}

void refuse_guest(Link& link, const Fault& fault) { link.reply_and_close({wire::Failure{fault}}); }

}  // namespace

bool MeetingPoint::Meeting::has_heard_from(int seat) const noexcept {
  return parts.contains(seat) || (referrals && referrals->name_of(seat) != nullptr);
}

// Only an init can have two guests in one seat, and there seats are ranks.
std::string MeetingPoint::Meeting::name_of_seat(int seat) const {
  if (const std::string* name = referrals ? referrals->name_of(seat) : nullptr) return *name;
  for (const auto& [link, child] : children) {
    if (child.seat == seat) return child.name;
  }
  return fmt::format("rank {}", seat);
}

void MeetingPoint::announce(const Token& id_token, Listeners listeners, Access access) {
  Meeting& meeting = meetings_[meeting_key_of(id_token)];
  if (meeting.failure) meeting = {};  // NCCL_COMM_ID gives every attempt the same id.
  meeting.id_token = id_token;
  meeting.access = access;
  meeting.listeners = std::move(listeners);
}

std::optional<Token> MeetingPoint::find_token(uint64_t name) const noexcept {
  const auto found = meetings_.find(meeting_key_of({name}));
  return found != meetings_.end() ? found->second.id_token : std::nullopt;
}

bool MeetingPoint::has_announced_meetings() const noexcept {
  return std::any_of(meetings_.begin(), meetings_.end(),
                     [](const auto& entry) { return entry.second.id_token.has_value(); });
}

void MeetingPoint::note_excuse(const wire::Attend& attend, Moment since) {
  const auto found = meetings_.find(attend.key);
  if (found == meetings_.end()) return;
  Meeting& meeting = found->second;
  if (meeting.under_way || meeting.failure || meeting.has_heard_from(attend.rank)) return;
  meeting.excuses.insert_or_assign(attend.rank,
                                   Excuse{*attend.excuse, attend.member.process_key, since});
}

void MeetingPoint::note_lost_knock(const MeetingKey& key, const wire::Knock& knock,
                                   double patience_seconds) {
  const auto found = meetings_.find(key);
  // A fixed address has the same token in every job, so there the knock may be a replay.
  if (knock.rank < 0 || found == meetings_.end() ||
      found->second.access == Access::HoldersOfSecret) {
    return;
  }
  const char* host = knock.host_name.data();
  wire::Attend attend;
  attend.key = key;
  attend.rank = knock.rank;
  attend.member = {0, 0, knock.pid, {host, strnlen(host, knock.host_name.size())}};
  attend.excuse = {ncclRemoteError, knock.rank,
                   name_of_guest(attend) + " died or exited during init"};
  note_excuse(attend, seconds_after(ControlClock::now(), patience_seconds));
}

std::optional<Fault> MeetingPoint::find_lasting_excuse(const Meeting& meeting) {
  if (!meeting.is_waiting()) return std::nullopt;  // It has kept nobody waiting.
  for (const auto& [rank, excuse] : meeting.excuses) {
    if (seconds_since(std::max(excuse.since, meeting.first_arrival)) > kSecondsToCorrectCall) {
      return excuse.fault;
    }
  }
  return std::nullopt;
}

void MeetingPoint::welcome(const std::shared_ptr<Link>& link, wire::Attend& attend,
                           const SharedFd& fd) {
  const MeetingKey key = attend.key;
  if (attend.excuse && !attend.last_round) {
    note_excuse(attend);
    return link->close();
  }
  if (!has_valid_seats(attend, attend.seats)) return link->close();
  const auto found = meetings_.find(key);
  if (found == meetings_.end() ? key.occasion == Occasion::Init : found->second.under_way) {
    if (attend.excuse) return refuse_guest(*link, *attend.excuse);
    return refuse_guest(*link, {ncclInvalidUsage, attend.rank,
                                "the unique id has been used already; each communicator needs a "
                                "new one from ncclGetUniqueId"});
  }
  Meeting& meeting = meetings_[key];
  if (meeting.seats == 0) {
    if (key.occasion == Occasion::Init) make_room_for_guests(attend.seats);
    meeting.first_arrival = ControlClock::now();
  }
  meeting.seats = std::max(meeting.seats, attend.seats);
  std::erase_if(meeting.excuses, [&](const auto& entry) {
    const bool had_no_seat = entry.first < 0 || entry.first >= attend.seats;
    return had_no_seat ? entry.second.process_key == attend.member.process_key
                       : entry.first == attend.rank;
  });
  if (meeting.path.empty()) meeting.path = attend.path;
  if (!meeting.ticket) {
    meeting.ticket = {key, attend.seat, attend.seats, attend.rank, attend.member, attend.purpose};
    meeting.ticket->stranded_after_milliseconds = attend.stranded_after_milliseconds;
  }
  if (const auto fault = meeting.failure ? meeting.failure : find_conflict(meeting, attend)) {
    refuse_guest(*link, *fault);
    meeting.arrivals += attend.path.empty() ? 1 : int(attend.parts.size());
    return call_off(key, *fault);
  }
  if (link->in_process() && !attend.relay) meeting.own_seats.insert(attend.seat);
  if (attend.offer && refer(key, link, attend)) return;

  const Link* const id = link.get();
  link->listen([this, key, id](wire::Message& message,
                               const SharedFd& each) { on_message(key, id, message, each); },
               [this, key, id](const LinkEnd& end) { on_end(key, id, end); });
  Child child = attend.relay ? Child{link, -1, attend.relay->rank, attend.relay->name}
                             : Child{link, attend.seat, attend.rank, name_of_guest(attend)};
  arrive(key, meeting.children.emplace(id, std::move(child)).first->second, attend, fd);
}

std::optional<Fault> MeetingPoint::find_conflict(const Meeting& meeting,
                                                 const wire::Attend& attend) {
  if (attend.excuse) return attend.excuse;
  const wire::Attend& first = *meeting.ticket;
  if (attend.seats != first.seats) {
    return Fault{
        ncclInvalidUsage, -1,
        fmt::format("ranks disagree about the rank count: {} passed {}, and {} passed {}; "
                    "pass the same count on every rank",
                    name_of_guest(first), first.seats, name_of_guest(attend), attend.seats)};
  }
  if (attend.purpose != first.purpose) {
    return Fault{
        ncclInvalidUsage, -1,
        fmt::format("ranks disagree about a call: {} is in {}, and {} is in {}",
                    name_of_guest(first), first.purpose, name_of_guest(attend), attend.purpose)};
  }
  if (attend.relay || attend.was_referred || !meeting.has_heard_from(attend.seat)) return {};
  return duplicate_fault(attend.rank, meeting.name_of_seat(attend.seat), name_of_guest(attend),
                         attend.seats);
}

bool MeetingPoint::refer(const MeetingKey& key, const std::shared_ptr<Link>& link,
                         const wire::Attend& attend) {
  Meeting& meeting = meetings_.at(key);
  if (!meeting.referrals) meeting.referrals = std::make_unique<Referrals>();
  std::vector<wire::Node> path = meeting.referrals->place(attend);
  if (path.empty()) return false;
  link->send(wire::Referral{std::move(path)});
  // A guest that gave up while it was dialling has sent the reason along with its part.
  link->listen([this, key](wire::Message& message, const SharedFd& /*fd*/) {
    const auto* failure = std::get_if<wire::Failure>(&message);
    if (failure != nullptr && meetings_.contains(key)) call_off(key, failure->fault);
  });
  due_to_close_.push_back(link);
  return true;
}

void MeetingPoint::note_stranded(const wire::Stranded& stranded) {
  const auto found = meetings_.find(stranded.key);
  if (found == meetings_.end()) return;
  Meeting& meeting = found->second;
  for (const int seat : stranded.seats) {
    if (seat >= 0 && seat < meeting.seats) meeting.stranded[seat] = stranded.relay_seat;
  }
  meeting.absent.reset();
}

void MeetingPoint::on_message(const MeetingKey& key, const Link* link, wire::Message& message,
                              const SharedFd& fd) {
  Meeting& meeting = meetings_.at(key);
  Child& child = meeting.children.at(link);
  if (const auto* failure = std::get_if<wire::Failure>(&message)) {
    call_off(key, failure->fault);
  } else if (auto* attend = std::get_if<wire::Attend>(&message)) {
    if (has_valid_seats(*attend, meeting.seats)) arrive(key, child, *attend, fd);
  } else if (std::holds_alternative<wire::AskAbsent>(message) && child.arrived) {
    if (meeting.is_relay()) {
      child.awaits_absent = true;
      return child.link->send(message);
    }
    if (!meeting.absent) meeting.absent.emplace(list_absent(meeting));
    child.link->send_packet(*meeting.absent);
  }
}

void MeetingPoint::on_end(const MeetingKey& key, const Link* link, const LinkEnd& end) {
  if (end.cause == LinkEnd::Cause::Local) return fail_here(key, Error(ncclSystemError, end.detail));
  const Meeting& meeting = meetings_.at(key);
  const Child& child = meeting.children.at(link);
  call_off(key, loss_fault(child.rank, child.name, end, meeting.ticket->purpose));
}

void MeetingPoint::arrive(const MeetingKey& key, Child& child, wire::Attend& attend,
                          const SharedFd& fd) try {
  with_errors_only([&] {
    Meeting& meeting = meetings_.at(key);
    child.arrived = true;
    meeting.absent.reset();
    if (fd) meeting.fd = fd;
    meeting.ticket->last_round = attend.last_round;
    meeting.ticket->has_descriptor |= attend.has_descriptor;
    if (attend.has_descriptor && !fd) fail_for_lost_descriptor();
    meeting.arrivals += int(attend.parts.size());
    for (wire::Part& part : attend.parts) {
      const auto [place, is_new] = meeting.parts.try_emplace(part.seat);
      if (!is_new) {
        return call_off(key, duplicate_fault(part.seat, meeting.name_of_seat(part.seat),
                                             "another with that number", meeting.seats));
      }
      meeting.excuses.erase(part.seat);
      if (meeting.referrals) meeting.referrals->note_arrival(part.seat);
      if (meeting.is_relay()) {
        meeting.unsent.push_back(std::move(part));
      } else {
        place->second = std::move(part.bytes);
      }
    }
    if (!meeting.is_relay()) {
      if (meeting.arrivals == meeting.seats) finish_round(key, gather(meeting));
    } else if (meeting.path.front().share == 0) {
      due_to_pass_up_.insert(key);
    } else if (meeting.arrivals >= meeting.path.front().share) {
      pass_up(key);
    }
  });
} catch (const Error& error) {
  fail_here(key, error);
}

void MeetingPoint::fail_here(const MeetingKey& key, const Error& error) {
  const Meeting& meeting = meetings_.at(key);
  const auto blame = [&](int rank, const std::string& name) {
    call_off(key, {error.code(), rank, fmt::format("{}: {}", name, error.what())});
  };
  for (const auto& [link, child] : meeting.children) {
    if (child.seat >= 0 && link->in_process()) return blame(child.rank, child.name);
  }
  if (!meeting.path.empty() && meeting.path.front().rank >= 0) {
    return blame(meeting.path.front().rank, meeting.path.front().name);
  }
  if (meeting.own_seats.empty()) return blame(-1, fmt::format("pid {}", getpid()));
  blame(*meeting.own_seats.begin(), meeting.name_of_seat(*meeting.own_seats.begin()));
}

Packet MeetingPoint::gather(Meeting& meeting) {
  wire::Gathered gathered{random_key(), meeting.ticket->has_descriptor, {}};
  for (const auto& [seat, part] : meeting.parts) {
    gathered.contributions.insert(gathered.contributions.end(), part.begin(), part.end());
  }
  return {std::move(gathered), std::move(meeting.fd)};
}

void MeetingPoint::finish_round(const MeetingKey& key, const Packet& outcome) {
  Meeting& meeting = meetings_.at(key);
  const bool last_round = meeting.ticket->last_round;
  // With NCCL_COMM_ID, a quick guest's next init must not find this listener.
  if (last_round) meeting.listeners.clear();
  for (auto& [link, child] : meeting.children) {
    child.arrived = child.awaits_absent = false;
    child.link->send_packet(outcome);
    if (last_round) child.link->close();
  }
  if (last_round) return void(meetings_.erase(key));
  if (meeting.is_relay()) meeting.path.front().share = meeting.arrivals;
  meeting.arrivals = 0;
  meeting.under_way = true;
  meeting.ticket->has_descriptor = false;
  meeting.parts.clear();
  meeting.stranded.clear();
  meeting.excuses.clear();
  meeting.referrals = nullptr;
}

void MeetingPoint::call_off(const MeetingKey& key, const Fault& fault) {
  Meeting& meeting = meetings_.at(key);
  if (!meeting.failure) meeting.failed_at = ControlClock::now();
  meeting.failure = fault;
  meeting.fd = nullptr;
  meeting.referrals = nullptr;
  for (const auto& [link, child] : std::exchange(meeting.children, {})) {
    refuse_guest(*child.link, fault);
  }
  // A relay stays until its parent has heard.
  if (meeting.is_relay()) return parent_of(key).call_off(take_unsent(meeting), fault);
  const bool all_are_told = meeting.seats > 0 && meeting.arrivals >= meeting.seats;
  if (meeting.under_way || all_are_told) meetings_.erase(key);
}

bool MeetingPoint::call_off_if_here(const MeetingKey& key, const Fault& fault) {
  const auto found = meetings_.find(key);
  if (found == meetings_.end() || found->second.failure) return false;
  call_off(key, fault);
  return true;
}

void MeetingPoint::refuse(const Foreigner& foreigner, const Socket& socket) {
  const auto door = socket.own_address();
  const auto is_invited_to = [&](const auto& entry) {
    const Meeting& meeting = entry.second;
    if (!meeting.id_token || meeting.under_way || meeting.failure) return false;
    if (foreigner.token_word) return (*meeting.id_token)[1] == *foreigner.token_word;
    return meeting.access != Access::HoldersOfId && door && !meeting.listeners.empty() &&
           meeting.listeners.front()->address.port == door->port;
  };
  const auto found = std::find_if(meetings_.begin(), meetings_.end(), is_invited_to);
  if (found == meetings_.end()) return;
  const auto address = socket.peer_address();
  const std::string message = fmt::format(
      "a rank {} {}", address ? "at " + ip_text(*address) : "on the host of the id's maker",
      foreigner.cause);
  if (foreigner.token_word || found->second.access == Access::Anyone) {
    call_off(MeetingKey(found->first), {ncclInvalidUsage, -1, message});
  } else if (!std::exchange(found->second.has_warned, true)) {
    log::alert("{}; it cannot show TUTTI_SECRET, so init goes on waiting", message);
  }
}

void MeetingPoint::note_wrong_secret(const Token& id_token, const Socket& socket) {
  const auto found = meetings_.find(meeting_key_of(id_token));
  if (found != meetings_.end() && !std::exchange(found->second.has_warned, true)) {
    warn_of_wrong_secret(socket);
  }
}

void MeetingPoint::report(std::vector<FoundingReport>& reports) const {
  for (const auto& [key, meeting] : meetings_) {
    const uint64_t name = public_name_of(key);
    const auto is_this = [name](const FoundingReport& each) { return each.meeting == name; };
    if (!meeting.id_token || !meeting.is_waiting() || meeting.is_relay() ||
        std::any_of(reports.begin(), reports.end(), is_this)) {
      continue;
    }
    wire::Absent absent = list_absent(meeting);
    reports.push_back({name, 0, meeting.ticket->purpose, -1, meeting.seats,
                       milliseconds_since(meeting.first_arrival), absent.count,
                       std::move(absent.seats), ""});
  }
}

void MeetingPoint::fail_all(const Error& error, bool even_without_guests) {
  std::vector<MeetingKey> open;
  for (const auto& [key, meeting] : meetings_) {
    if (meeting.is_waiting() || (even_without_guests && !meeting.failure)) open.push_back(key);
  }
  for (const MeetingKey& key : open) fail_here(key, error);
}

void MeetingPoint::take_turn(bool tick) {
  for (const auto& link : std::exchange(due_to_close_, {})) link->close();
  for (const MeetingKey& key : std::exchange(due_to_pass_up_, {})) {
    if (meetings_.contains(key)) pass_up(key);
  }
  if (tick) take_tick();
}

void MeetingPoint::take_tick() {
  for (auto next = meetings_.begin(); next != meetings_.end();) {
    auto& [key, meeting] = *next++;
    auto fault = find_lasting_excuse(meeting);
    if (!fault && meeting.referrals && !meeting.path.empty()) {
      fault = meeting.referrals->find_lost_guest(dial_, meeting.path.front().endpoint.host_key);
    }
    if (fault) {
      ++meeting.arrivals;  // It need not be told.
      call_off(MeetingKey(key), *fault);
    } else if (meeting.is_relay() && meeting.is_waiting()) {
      take_relay_tick(key);
    }
  }
  std::erase_if(meetings_, [this](const auto& entry) {
    const Meeting& meeting = entry.second;
    return meeting.failure && (seconds_since(meeting.failed_at) > kFailureMemorySeconds ||
                               (meeting.under_way && !is_relaying(entry.first)));
  });
}

void MeetingPoint::clear() noexcept {
  meetings_.clear();
  due_to_close_.clear();
}

wire::Absent MeetingPoint::list_absent(const Meeting& meeting) {
  // In place of the guests behind a silent relay, that relay counts as absent.
  std::vector<bool> is_absent(size_t(meeting.seats), true);
  for (const auto& [seat, part] : meeting.parts) is_absent[size_t(seat)] = false;
  std::set<int> silent_relays;
  for (const auto& [seat, relay] : meeting.stranded) {
    if (!is_absent[size_t(seat)] || relay < 0 || relay >= meeting.seats) continue;
    is_absent[size_t(seat)] = false;
    silent_relays.insert(relay);
  }
  for (const int relay : silent_relays) is_absent[size_t(relay)] = true;

  wire::Absent absent;
  for (int seat = 0; seat < meeting.seats; ++seat) {
    if (is_absent[size_t(seat)]) {
      if (size_t(++absent.count) <= kMaxAbsentSeatsListed) absent.seats.push_back(seat);
    } else if (meeting.parts.contains(seat)) {
      if (absent.first_present_seat < 0) absent.first_present_seat = seat;
      const bool is_own = meeting.own_seats.contains(seat) ||
                          (!meeting.path.empty() && meeting.path.front().seat == seat);
      if (absent.host_seat < 0 && is_own) absent.host_seat = seat;
    }
  }
  return absent;
}

}  // namespace tutti
