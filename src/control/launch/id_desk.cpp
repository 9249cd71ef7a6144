#include "control/launch/id_desk.h"

#include <list>
#include <set>

#include "base/log.h"
#include "base/thread.h"
#include "control/launch/id_desk_place.h"
#include "control/messages/clock.h"
#include "control/rpc/doorway.h"
#include "control/session/attendance.h"
#include "transport/poll_set.h"

namespace tutti {
namespace desk {
namespace {

constexpr size_t kMostVisitors = 256;
constexpr double kRequestSeconds = 5;
constexpr double kNameSeconds = 10;
constexpr std::chrono::milliseconds kClerkTick{10};

// Each message is far smaller than the buffer of a new connection.
template <typename Message>
bool say(const Socket& socket, const Message& message) noexcept {
  return socket.send(std::as_bytes(std::span(&message, 1))).bytes == sizeof message;
}

template <typename Message>
struct Incoming {
  Message message{};
  size_t received = 0;

  bool is_whole() const noexcept { return received == sizeof message; }
  // False once the connection has ended.
  bool read_from(const Socket& socket) noexcept {
    const auto bytes = std::as_writable_bytes(std::span(&message, 1));
    const Transfer step = socket.receive(bytes.subspan(received));
    received += step.bytes;
    return step.error == 0;
  }
};

class Clerk {
 public:
  Clerk(const Launch& launch, const Settings& settings, const Reply& reply)
      : launch_(launch),
        token_(token_for(launch, settings)),
        reply_(reply),
        listener_(open_listener(launch, settings)) {}

  void serve(const std::atomic<bool>& is_closing) {
    while (listener_ && !is_closing) {
      PollSet set;
      if (visitors_.size() < kMostVisitors) set.add(listener_.fd());
      for (const Visitor& visitor : visitors_) set.add(visitor.socket.fd());
      set.wait(kClerkTick);
      greet_visitors();
      visitors_.remove_if([this](Visitor& visitor) { return is_done_with(visitor); });
    }
  }

 private:
  struct Visitor {
    Socket socket;
    Moment since = ControlClock::now();
    Incoming<Request> request = {};
  };

  void greet_visitors() {
    while (visitors_.size() < kMostVisitors) {
      Socket socket = listener_.accept();
      if (!socket) return;
      if (launch_.is_on_one_host && is_other_user(socket)) continue;
      if (say(socket, Banner{job_key_of(launch_)})) visitors_.push_back({std::move(socket)});
    }
  }

  bool is_done_with(Visitor& visitor) {
    if (!visitor.request.read_from(visitor.socket)) return true;
    if (!visitor.request.is_whole()) return seconds_since(visitor.since) > kRequestSeconds;
    const Request& request = visitor.request.message;
    const bool is_granted = same_token(request.token, token_);
    if (is_granted && request.rank > 0 && request.rank < launch_.size) served_.insert(request.rank);
    // Before the last reply, so that no rank's next call can find this desk.
    if (served_.size() + 1 == size_t(launch_.size)) listener_.close();
    say(visitor.socket, is_granted ? reply_ : Reply{});
    return true;
  }

  Launch launch_;
  Token token_;
  Reply reply_;
  Socket listener_;
  std::list<Visitor> visitors_;
  std::set<int64_t> served_;
};

// After a failed meeting, a quick rank may find its desk still open.
bool is_new_id(const ncclUniqueId& id) {
  static std::atomic<uint64_t> latest{0};
  const uint64_t mark = hash_bytes(std::as_bytes(std::span(id.internal)));
  return latest.exchange(mark) != mark;
}

// Set while this process's last call failed before it could join. If rank 0 gave up as well, then
// that is about the same call, and no news for the next.
std::atomic<bool> has_failed_itself{false};

Reply reply_for(const Error& error) {
  Reply reply{Reply::Kind::GaveUp, {}};
  std::string_view(error.what()).copy(reply.id.internal, sizeof reply.id.internal - 1);
  return reply;
}

class Applicant {
 public:
  Applicant(const Launch& launch, const Settings& settings, const Cancellation& cancellation)
      : launch_(launch),
        settings_(settings),
        cancellation_(cancellation),
        next_report_seconds_(settings.stall_seconds) {}

  // A glance takes any reply, and leaves the rank's turn at the desk unused.
  Reply fetch(bool is_glance) {
    is_glance_ = is_glance;
    for (;;) {
      if (const auto reply = try_all_places()) {
        const bool is_granted = reply->kind == Reply::Kind::Granted;
        if (is_glance || (is_granted ? is_new_id(reply->id) : !has_failed_itself)) return *reply;
      }
      keep_time();
      std::this_thread::sleep_for(std::clamp<ControlClock::duration>(
          (ControlClock::now() - since_) / 4, std::chrono::milliseconds(1), kControlTick));
    }
  }

 private:
  std::optional<Reply> try_all_places() {
    if (launch_.is_on_one_host) {
      const Socket socket = Socket::connect_locally(job_key_of(launch_));
      return socket && !is_other_user(socket) ? ask(socket) : std::nullopt;
    }
    if (addresses_.empty()) addresses_ = addresses_to_try(launch_, settings_);
    if (addresses_.empty() && seconds_since(since_) > kNameSeconds) {
      fail(ncclInvalidUsage,
           "rank {}: rank 0 should be {}, but that name is unknown; check MASTER_ADDR",
           launch_.rank, describe_place(launch_));
    }
    for (const SocketAddress& address : addresses_) {
      const Socket socket = Socket::connect_to(address);
      if (const auto reply = socket ? ask(socket) : std::nullopt) return reply;
    }
    return std::nullopt;
  }

  std::optional<Reply> ask(const Socket& socket) {
    // Another program on the port may never speak, and a distant desk may be slow to.
    const auto banner = hear<Banner>(socket, std::clamp(seconds_since(since_) / 4, 0.5, 5.0));
    if (!banner || banner->job_key != job_key_of(launch_)) return std::nullopt;
    socket.watch_peer(settings_.unreachable_seconds);
    if (!say(socket, Request{token_for(launch_, settings_), is_glance_ ? 0 : launch_.rank}))
      return std::nullopt;
    const auto reply = hear<Reply>(socket, std::nullopt);
    if (reply && reply->kind == Reply::Kind::Refused) {
      fail(ncclInvalidUsage, "rank {}: TUTTI_SECRET differs from that of rank 0; set one for all",
           launch_.rank);
    }
    return reply;
  }

  template <typename Message>
  std::optional<Message> hear(const Socket& socket, std::optional<double> seconds) {
    Incoming<Message> incoming;
    for (const Moment start = ControlClock::now(); !seconds || seconds_since(start) < *seconds;) {
      PollSet set;
      set.add(socket.fd());
      set.wait(kControlTick);
      if (set.ready(socket.fd()) && !incoming.read_from(socket)) break;
      if (incoming.is_whole()) return incoming.message;
      keep_time();
    }
    return std::nullopt;
  }

  void keep_time() {
    if (cancellation_.cancelled()) fail(ncclInvalidUsage, "init was aborted");
    const double waited = seconds_since(since_);
    const auto stall = [&] {
      return fmt::format("init has waited {:.1f} s on rank {} for rank 0, which does not answer {}",
                         waited, launch_.rank, describe_place(launch_));
    };
    if (settings_.timeout_seconds > 0 && waited >= settings_.timeout_seconds) {
      fail(ncclTimeout, "TUTTI_TIMEOUT of {} s has passed: {}", settings_.timeout_seconds, stall());
    }
    const bool speaks_for_host = launch_.rank == 1 || launch_.local_rank == 0;
    if (speaks_for_host && settings_.stall_seconds > 0 && waited >= next_report_seconds_) {
      next_report_seconds_ = 2 * waited + settings_.stall_seconds;
      log::alert("stall: {}", stall());
    }
  }

  const Launch& launch_;
  const Settings& settings_;
  const Cancellation& cancellation_;
  const PauseWatch pause_watch_;
  const Moment since_ = ControlClock::now();
  double next_report_seconds_;
  std::vector<SocketAddress> addresses_;
  bool is_glance_ = false;
};

}  // namespace
}  // namespace desk

IdDesk::IdDesk(const Launch& launch, const Settings& settings, const ncclUniqueId& id)
    : IdDesk(launch, settings, desk::Reply{desk::Reply::Kind::Granted, id}) {}

IdDesk::IdDesk(const Launch& launch, const Settings& settings, const Error& error)
    : IdDesk(launch, settings, desk::reply_for(error)) {}

IdDesk::IdDesk(const Launch& launch, const Settings& settings, const desk::Reply& reply)
    : clerk_(start_thread([this, clerk = desk::Clerk(launch, settings, reply)]() mutable {
        try {
          const ReserveAccess reserve;
          clerk.serve(is_closing_);
          is_closing_ = true;
        } catch (const std::exception& error) {
          log::alert("rank 0 can no longer hand out the unique id: {}", error.what());
        }
      })) {}

IdDesk::~IdDesk() {
  is_closing_ = true;
  clerk_.join();
}

ncclUniqueId fetch_id_from_desk(const Launch& launch, const Settings& settings,
                                const Cancellation& cancellation) {
  desk::Reply reply = desk::Applicant(launch, settings, cancellation).fetch(false);
  desk::has_failed_itself = false;
  if (reply.kind == desk::Reply::Kind::Granted) return reply.id;
  reply.id.internal[sizeof reply.id.internal - 1] = '\0';
  throw FaultError(
      {ncclRemoteError, 0, fmt::format("rank 0 gave up during init: {}", reply.id.internal)});
}

std::optional<ncclUniqueId> glance_at_desk(const Launch& launch, const Settings& settings) {
  desk::has_failed_itself = true;
  Settings impatient = settings;
  impatient.timeout_seconds = 1;
  impatient.stall_seconds = 0;
  const Cancellation never;
  const desk::Reply reply = desk::Applicant(launch, impatient, never).fetch(true);
  return reply.kind == desk::Reply::Kind::Granted ? std::optional(reply.id) : std::nullopt;
}

}  // namespace tutti
