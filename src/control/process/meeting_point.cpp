#include "control/process/meeting_point.h"

#include <sys/resource.h>

#include "base/log.h"
#include "control/rendezvous.h"

namespace tutti {
namespace {

constexpr double kFailureMemorySeconds = 30;
constexpr double kSecondsToCorrectCall = 0.5;
constexpr size_t kMaxAbsentSeatsListed = 256;

std::string name_of_guest(const wire::Attend& attend) {
  return introduce(attend.rank, attend.member);
}

// A guest needs two descriptors during init, and a big meeting may not fit the soft limit.
void make_room_for_guests(int seats) noexcept {
  constexpr int kSeatsOfSmallMeeting = 64;
  const rlim_t wanted = 4 * rlim_t(seats);
  rlimit limit{};
  if (seats <= kSeatsOfSmallMeeting || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::clamp(wanted, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

void refuse_guest(Link& link, const Fault& fault) { link.reply_and_close({wire::Failure{fault}}); }

}  // namespace

void MeetingPoint::announce(const Token& id_token, Listeners listeners, Access access) {
  Meeting& meeting = meetings_[meeting_key_of(id_token)];
  if (meeting.failure) meeting = {};  // NCCL_COMM_ID gives every attempt the same id.
  meeting.id_token = id_token;
  meeting.access = access;
  meeting.listeners = std::move(listeners);
}

bool MeetingPoint::expects(const Token& id_token) const noexcept {
  const auto found = meetings_.find(meeting_key_of(id_token));
  return found != meetings_.end() && found->second.id_token &&
         same_token(*found->second.id_token, id_token);
}

bool MeetingPoint::has_announced_meetings() const noexcept {
  return std::any_of(meetings_.begin(), meetings_.end(),
                     [](const auto& entry) { return entry.second.id_token.has_value(); });
}

void MeetingPoint::note_knock(const std::shared_ptr<Link>& link, wire::Knock knock) {
  const auto found = meetings_.find(knock.key);
  if (found == meetings_.end() || found->second.under_way || found->second.failure) return;
  Knocker& knocker = found->second.knockers[knock.rank];
  knocker.member = std::move(knock.member);
  knocker.links.push_back(link);
}

std::optional<Fault> MeetingPoint::find_lost_knocker(Meeting& meeting) {
  for (auto& [rank, knocker] : meeting.knockers) {
    const bool is_gone = std::all_of(knocker.links.begin(), knocker.links.end(), [](auto& each) {
      const auto link = each.lock();
      return !link || link->closed();
    });
    // The knock on the link that it has kept may not have been read at first.
    if (std::exchange(knocker.was_gone_at_last_tick, is_gone) && is_gone) {
      return Fault{ncclRemoteError, rank,
                   introduce(rank, knocker.member) + " died or exited during init"};
    }
  }
  return std::nullopt;
}

void MeetingPoint::note_excuse(const wire::Attend& attend) {
  const auto found = meetings_.find(attend.key);
  if (found == meetings_.end()) return;
  Meeting& meeting = found->second;
  if (meeting.under_way || meeting.failure || meeting.guests.contains(attend.rank)) return;
  meeting.excuses.insert_or_assign(attend.rank, Excuse{*attend.excuse, attend.member.process_key});
}

std::optional<Fault> MeetingPoint::find_lasting_excuse(const Meeting& meeting) {
  if (meeting.guests.empty()) return std::nullopt;  // It has kept nobody waiting.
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
  const int seat = attend.seat;
  if (attend.excuse && !attend.last_round) {
    note_excuse(attend);
    return link->close();
  }
  if (seat < 0 || seat >= attend.seats || attend.seats > kMaxRanks) return link->close();
  const auto found = meetings_.find(key);
  if (found == meetings_.end() ? key.occasion == Occasion::Init : found->second.under_way) {
    return refuse_guest(*link, {ncclInvalidUsage, attend.rank,
                                "the unique id has been used already; each communicator needs a "
                                "new one from ncclGetUniqueId"});
  }
  Meeting& meeting = meetings_[key];
  if (meeting.seats == 0) {
    make_room_for_guests(attend.seats);
    meeting.first_arrival = ControlClock::now();
  }
  meeting.seats = std::max(meeting.seats, attend.seats);
  std::erase_if(meeting.excuses, [&](const auto& entry) {
    const bool had_no_seat = entry.first < 0 || entry.first >= attend.seats;
    return had_no_seat ? entry.second.process_key == attend.member.process_key
                       : entry.first == attend.rank;
  });
  if (const auto fault = meeting.failure ? meeting.failure : find_conflict(meeting, attend)) {
    refuse_guest(*link, *fault);
    ++meeting.arrivals;
    return call_off(key, *fault);
  }
  link->listen([this, key, seat](wire::Message& message,
                                 const SharedFd& each) { on_message(key, seat, message, each); },
               [this, key, seat](const LinkEnd& end) { on_end(key, seat, end); });
  arrive(key, meeting.guests[seat] = {link, std::move(attend)}, fd);
}

std::optional<Fault> MeetingPoint::find_conflict(const Meeting& meeting,
                                                 const wire::Attend& attend) {
  if (attend.excuse || meeting.guests.empty()) return attend.excuse;
  const wire::Attend& first = meeting.guests.begin()->second.attend;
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
  const auto taken = meeting.guests.find(attend.seat);
  if (taken == meeting.guests.end()) return std::nullopt;
  return Fault{
      ncclInvalidUsage, attend.rank,
      fmt::format("duplicate rank: both {} and {} joined; give each caller its own rank "
                  "from 0 to {}",
                  name_of_guest(taken->second.attend), name_of_guest(attend), attend.seats - 1)};
}

void MeetingPoint::on_message(const MeetingKey& key, int seat, wire::Message& message,
                              const SharedFd& fd) {
  Meeting& meeting = meetings_.at(key);
  Guest& guest = meeting.guests.at(seat);
  if (const auto* failure = std::get_if<wire::Failure>(&message)) {
    call_off(key, failure->fault);
  } else if (auto* attend = std::get_if<wire::Attend>(&message); attend && !guest.arrived) {
    guest.attend = std::move(*attend);
    arrive(key, guest, fd);
  } else if (std::holds_alternative<wire::AskAbsent>(message) && guest.arrived) {
    if (!meeting.absent) meeting.absent.emplace(list_absent(meeting));
    guest.link->send_packet(*meeting.absent);
  }
}

void MeetingPoint::on_end(const MeetingKey& key, int seat, const LinkEnd& end) {
  if (end.cause == LinkEnd::Cause::Local) return fail_here(key, Error(ncclSystemError, end.detail));
  const wire::Attend& attend = meetings_.at(key).guests.at(seat).attend;
  const std::string fate = end.cause == LinkEnd::Cause::Closed
                               ? "died or exited"
                               : fmt::format("was lost ({})", end.detail);
  call_off(key, {ncclRemoteError, attend.rank,
                 fmt::format("{} {} during {}", name_of_guest(attend), fate, attend.purpose)});
}

void MeetingPoint::arrive(const MeetingKey& key, Guest& guest, const SharedFd& fd) {
  Meeting& meeting = meetings_.at(key);
  guest.arrived = true;
  meeting.absent.reset();
  if (fd) meeting.fd = fd;
  if (++meeting.arrivals < meeting.seats) return;
  try {
    with_errors_only([&] { finish_round(key); });
  } catch (const Error& error) {
    fail_here(key, error);
  }
}

void MeetingPoint::fail_here(const MeetingKey& key, const Error& error) {
  for (const auto& [seat, guest] : meetings_.at(key).guests) {
    if (!guest.link->in_process()) continue;
    return call_off(key, {error.code(), guest.attend.rank,
                          fmt::format("{}: {}", name_of_guest(guest.attend), error.what())});
  }
  call_off(key, {error.code(), -1, fmt::format("pid {}: {}", getpid(), error.what())});
}

void MeetingPoint::finish_round(const MeetingKey& key) {
  Meeting& meeting = meetings_.at(key);
  wire::Gathered gathered{random_key(), false, {}};
  for (const auto& [seat, guest] : meeting.guests) {
    const ByteString& part = guest.attend.contribution;
    gathered.contributions.insert(gathered.contributions.end(), part.begin(), part.end());
    gathered.has_descriptor |= guest.attend.has_descriptor;
  }
  const Packet packet(std::move(gathered), std::move(meeting.fd));
  const bool last_round = meeting.guests.begin()->second.attend.last_round;
  // With NCCL_COMM_ID, a quick guest's next init must not find this listener.
  if (last_round) meeting.listeners.clear();
  for (auto& [seat, guest] : meeting.guests) {
    guest.arrived = false;
    guest.link->send_packet(packet);
    if (last_round) guest.link->close();
  }
  meeting.arrivals = 0;
  meeting.under_way = true;
  meeting.excuses.clear();
  meeting.knockers.clear();
  if (last_round) meetings_.erase(key);
}

void MeetingPoint::call_off(const MeetingKey& key, const Fault& fault) {
  Meeting& meeting = meetings_.at(key);
  if (!meeting.failure) meeting.failed_at = ControlClock::now();
  meeting.failure = fault;
  meeting.fd = nullptr;
  meeting.knockers.clear();
  for (const auto& [seat, guest] : std::exchange(meeting.guests, {})) {
    refuse_guest(*guest.link, fault);
  }
  const bool all_are_told = meeting.seats > 0 && meeting.arrivals >= meeting.seats;
  if (meeting.under_way || all_are_told) meetings_.erase(key);
}

void MeetingPoint::refuse(const Foreigner& foreigner, const Socket& socket) {
  const auto door = socket.own_address();
  const auto is_invited_to = [&](const auto& entry) {
    const Meeting& meeting = entry.second;
    if (!meeting.id_token || meeting.under_way || meeting.failure) return false;
    if (foreigner.token_word) return (*meeting.id_token)[0] == *foreigner.token_word;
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

void MeetingPoint::report(std::vector<FoundingReport>& reports) const {
  for (const auto& [key, meeting] : meetings_) {
    const uint64_t name = public_name_of(key);
    const auto is_this = [name](const FoundingReport& each) { return each.meeting == name; };
    if (!meeting.id_token || meeting.guests.empty() ||
        std::any_of(reports.begin(), reports.end(), is_this)) {
      continue;
    }
    wire::Absent absent = list_absent(meeting);
    reports.push_back({name, 0, meeting.guests.begin()->second.attend.purpose, -1, meeting.seats,
                       milliseconds_since(meeting.first_arrival), absent.count,
                       std::move(absent.seats), ""});
  }
}

void MeetingPoint::fail_all(const Error& error, bool even_without_guests) {
  std::vector<MeetingKey> open;
  for (const auto& [key, meeting] : meetings_) {
    if (!meeting.guests.empty() || (even_without_guests && !meeting.failure)) open.push_back(key);
  }
  for (const MeetingKey& key : open) fail_here(key, error);
}

void MeetingPoint::take_tick() {
  for (auto next = meetings_.begin(); next != meetings_.end();) {
    auto& [key, meeting] = *next++;
    auto fault = find_lost_knocker(meeting);
    if (!fault) fault = find_lasting_excuse(meeting);
    if (fault) {
      ++meeting.arrivals;  // It need not be told.
      call_off(MeetingKey(key), *fault);
    }
  }
  std::erase_if(meetings_, [](const auto& entry) {
    return entry.second.failure && seconds_since(entry.second.failed_at) > kFailureMemorySeconds;
  });
}

wire::Absent MeetingPoint::list_absent(const Meeting& meeting) {
  wire::Absent absent{-1, -1, meeting.seats - meeting.arrivals, {}};
  for (int seat = 0; seat < meeting.seats; ++seat) {
    const auto guest = meeting.guests.find(seat);
    if (guest != meeting.guests.end() && guest->second.arrived) {
      const int rank = guest->second.attend.rank;
      if (absent.first_present_rank < 0) absent.first_present_rank = rank;
      if (absent.host_rank < 0 && guest->second.link->in_process()) absent.host_rank = rank;
    } else if (absent.seats.size() < kMaxAbsentSeatsListed) {
      absent.seats.push_back(seat);
    }
  }
  return absent;
}

}  // namespace tutti
