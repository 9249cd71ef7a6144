#include "control/launch/id_desk.h"

#include <list>
#include <set>

#include "base/log.h"
#include "base/thread.h"
#include "control/launch/id_desk_place.h"
#include "control/messages/clock.h"
#include "control/messages/secret.h"
#include "control/session/attendance.h"
#include "transport/poll_set.h"

namespace tutti {
namespace desk {
namespace {

constexpr double kRequestSeconds = 5;
constexpr double kNameSeconds = 10;
constexpr std::chrono::milliseconds kClerkTick{10};
// A crowded desk drops a rank that is slow to speak, just as it drops a wrong secret.
constexpr int kMostDismissals = 4;

// Each message is far smaller than the buffer of a new connection.
template <typename Channel, typename Message>
bool say(Channel& channel, const Message& message) noexcept {
  return channel.send(std::as_bytes(std::span(&message, 1))).bytes == sizeof message;
}

template <typename Message>
struct Incoming {
  Message message{};
  size_t received = 0;

  bool is_whole() const noexcept { return received == sizeof message; }
  // False once the connection has ended.
  template <typename Channel>
  bool read_from(Channel& channel) noexcept {
    const auto bytes = std::as_writable_bytes(std::span(&message, 1));
    const Transfer step = channel.receive(bytes.subspan(received));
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
        doorway_(open_doorway()) {
    if (!launch.is_on_one_host) listeners_ = open_listeners(doorway_, launch, settings);
  }

  void serve(const std::atomic<bool>& is_closing) {
    while (!has_served_all() && !is_closing) {
      PollSet set;
      doorway_.add_to(set);
      for (const Visitor& visitor : visitors_) set.add(visitor.stream.fd());
      set.wait(kClerkTick);
      doorway_.advance(set);
      visitors_.remove_if([this](Visitor& visitor) { return is_done_with(visitor); });
    }
    doorway_.close();
    listeners_.clear();
  }

 private:
  struct Visitor {
    explicit Visitor(Connection connection)
        : stream(std::move(connection), Encryption::ForControl) {}

    Stream stream;
    Moment since = ControlClock::now();
    Incoming<Request> request;
    bool has_reply = false;
  };

  Doorway open_doorway() try {
    return {
        launch_.is_on_one_host ? job_key_of(launch_) : random_key(),
        {.find = [this](uint64_t /*name*/) { return token_; },
         .admit =
             [this](Handshake& handshake) { visitors_.emplace_back(handshake.take_connection()); },
         .out_of_descriptors = [](const Error& /*error*/) {},  // The rank calls again.
         .on_wrong_secret =
             [this](const Token& /*token*/, const Socket& socket) {
               if (!std::exchange(has_warned_, true)) warn_of_wrong_secret(socket);
             },
         .on_accepted =
             [this](const Socket& socket) {
               return !socket.is_with_another_user() && say(socket, Banner{job_key_of(launch_)});
             }}};
  } catch (const Error&) {
    if (!launch_.is_on_one_host || !Socket::connect_locally(job_key_of(launch_))) throw;
    fail(ncclInvalidUsage,
         "rank 0: another process on this host is rank 0 of the same job; give each process its "
         "own rank, and each job its own MASTER_PORT");
  }

  bool has_served_all() const noexcept { return served_.size() + 1 == size_t(launch_.size); }

  // A rank whose reply is lost calls again, so it counts as served only once its kernel has that.
  bool is_done_with(Visitor& visitor) {
    if (visitor.has_reply && visitor.stream.unacknowledged_bytes() == 0) {
      const int64_t rank = visitor.request.message.rank;
      if (rank > 0 && rank < launch_.size) served_.insert(rank);
      return true;
    }
    if (visitor.has_reply) {
      Incoming<std::byte> end;
      if (!end.read_from(visitor.stream)) return true;
    } else if (!visitor.request.read_from(visitor.stream)) {
      return true;
    } else if (visitor.request.is_whole()) {
      visitor.has_reply = say(visitor.stream, reply_);
      return !visitor.has_reply || is_done_with(visitor);
    }
    return seconds_since(visitor.since) > kRequestSeconds;
  }

  const Launch launch_;
  const Token token_;
  const Reply reply_;
  Doorway doorway_;
  Listeners listeners_;
  std::list<Visitor> visitors_;
  std::set<int64_t> served_;
  bool has_warned_ = false;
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
        token_(token_for(launch, settings)),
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
      Socket socket = Socket::connect_locally(job_key_of(launch_));
      return socket && !socket.is_with_another_user() ? ask(std::move(socket)) : std::nullopt;
    }
    if (addresses_.empty()) addresses_ = addresses_to_try(launch_, settings_);
    if (addresses_.empty() && seconds_since(since_) > kNameSeconds) {
      fail(ncclInvalidUsage,
           "rank {}: rank 0 should be {}, but that name is unknown; check MASTER_ADDR",
           launch_.rank, describe_place(launch_));
    }
    for (const SocketAddress& address : addresses_) {
      Socket socket = Socket::connect_to(address);
      if (const auto reply = socket ? ask(std::move(socket)) : std::nullopt) return reply;
    }
    return std::nullopt;
  }

  std::optional<Reply> ask(Socket socket) {
    // Another program on the port may never speak, and a distant desk may be slow to.
    const double patience = std::clamp(seconds_since(since_) / 4, 0.5, 5.0);
    const auto banner = hear<Banner>(socket, patience);
    if (!banner || banner->job_key != job_key_of(launch_)) return std::nullopt;
    Connection connection = prove_secret(std::move(socket), patience);
    if (!connection) return std::nullopt;
    Stream stream(std::move(connection), Encryption::ForControl);
    if (!say(stream, Request{is_glance_ ? 0 : launch_.rank})) return std::nullopt;
    return hear<Reply>(stream, std::max(kRequestSeconds, settings_.unreachable_seconds));
  }

  Connection prove_secret(Socket socket, double seconds) {
    Handshake handshake = Handshake::as_caller(std::move(socket), token_);
    auto outcome = Handshake::Outcome::Pending;
    wait_on(handshake.socket().fd(), seconds,
            [&] { return (outcome = handshake.advance()) != Handshake::Outcome::Pending; });
    const bool was_dismissed = outcome == Handshake::Outcome::Failed &&
                               !handshake.has_recognised_peer() &&
                               !handshake.socket().state().is_broken;
    dismissals_ = was_dismissed ? dismissals_ + 1 : 0;
    if (dismissals_ == kMostDismissals) {
      fail(ncclInvalidUsage,
           "rank {}: TUTTI_SECRET differs from that of rank 0, or the user's key does; {}",
           launch_.rank, kSecretAdvice);
    }
    return outcome == Handshake::Outcome::Proved ? handshake.take_connection() : Connection{};
  }

  template <typename Message, typename Channel>
  std::optional<Message> hear(Channel& channel, double seconds) {
    Incoming<Message> incoming;
    wait_on(channel.fd(), seconds,
            [&] { return !incoming.read_from(channel) || incoming.is_whole(); });
    return incoming.is_whole() ? std::optional(incoming.message) : std::nullopt;
  }

  void wait_on(int fd, double seconds, const std::function<bool()>& is_over) {
    for (const Moment start = ControlClock::now(); !is_over() && seconds_since(start) < seconds;) {
      keep_time();
      PollSet set;
      set.add(fd);
      set.wait(kControlTick);
    }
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
  const Token token_;
  const PauseWatch pause_watch_;
  const Moment since_ = ControlClock::now();
  double next_report_seconds_;
  std::vector<SocketAddress> addresses_;
  int dismissals_ = 0;
  bool is_glance_ = false;
};

}  // namespace
}  // namespace desk

IdDesk::IdDesk(const Launch& launch, const Settings& settings, const ncclUniqueId& id)
    : IdDesk(launch, settings, desk::Reply{desk::Reply::Kind::Granted, id}) {}

IdDesk::IdDesk(const Launch& launch, const Settings& settings, const Error& error)
    : IdDesk(launch, settings, desk::reply_for(error)) {}

IdDesk::IdDesk(const Launch& launch, const Settings& settings, const desk::Reply& reply)
    : clerk_(start_thread([this, clerk = std::make_shared<desk::Clerk>(launch, settings, reply)] {
        try {
          const ReserveAccess reserve;
          clerk->serve(is_closing_);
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
