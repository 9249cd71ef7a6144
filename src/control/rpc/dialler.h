#pragma once

#include "control/rpc/handshake.h"
#include "control/rpc/link.h"

namespace tutti {

// How this rank reaches others.
struct Origin {
  uint64_t host_key = 0;
  double unreachable_seconds = 0;  // 0 is for ever.
  wire::Knock knock = {};
};

// How often a silent address gets a new connection. The kernel would wait ever longer.
double redial_seconds(double unreachable_seconds) noexcept;
// True once a host that has been silent since then has missed a call made after its time was up.
bool is_unreachable(Moment silent_since, double unreachable_seconds) noexcept;

// Finds the first of an endpoint's addresses that knows its token. Later addresses are tried
// while earlier ones are still silent, so one that drops packets costs only a moment.
class Dialler {
 public:
  Dialler(const Endpoint& endpoint, const Origin& origin,
          const std::vector<SocketAddress>& own_listeners = {});

  void add_to(PollSet& set) const;
  // Gives the connection once there is one. After that, or a failure, the dialler is spent.
  Connection advance();
  const std::optional<LinkEnd>& failure() const noexcept { return failure_; }
  const std::string& address() const noexcept { return winner_; }

  // When a kernel last answered, as that of a stopped process does too.
  std::optional<Moment> answered_at() const noexcept { return answered_at_; }
  bool is_being_answered() const noexcept;
  std::optional<LinkEnd::Cause> failure_at_first_address() const noexcept;

 private:
  struct Attempt {
    std::optional<SocketAddress> address;  // None for the Unix socket.
    std::optional<Handshake> handshake;
    // Hanging up on a listener that has heard a knock would tell it that this rank has died.
    std::vector<Handshake> unanswered;
    Moment quiet_since;
    int refusals = 0;
    int foreign_answers = 0;
    std::optional<LinkEnd> failure;
  };

  static std::string name_of_address(const Attempt& attempt);
  bool pursue(Attempt& attempt);
  void open(Attempt& attempt) const;
  void watch_for_silence(Attempt& attempt);
  static void retry_or_fail(Attempt& attempt);
  void sum_up_failures();
  void outlast_outage();

  Token token_;
  wire::Addresses own_listeners_;
  wire::Knock knock_;
  uint64_t hub_key_;
  double unreachable_seconds_;
  Moment started_ = ControlClock::now();
  Moment round_starts_ = started_;
  std::optional<Moment> answered_at_;
  std::vector<Attempt> attempts_;
  std::string winner_;
  std::optional<LinkEnd> failure_;
};

}  // namespace tutti
