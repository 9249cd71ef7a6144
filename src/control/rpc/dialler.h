#pragma once

#include "control/rpc/link.h"
#include "transport/socket.h"

namespace tutti {

// How this rank reaches others.
struct Origin {
  uint64_t host_key = 0;
  double unreachable_seconds = 0;
};

// Finds the first of an endpoint's addresses that welcomes its token. Later addresses are tried
// while earlier ones are still silent, so one that drops packets costs only a moment.
class Dialler {
 public:
  // Every attempt sends `first_frame` with its hello.
  Dialler(const Endpoint& endpoint, const Origin& origin, const ByteString& first_frame = {});

  void add_to(PollSet& set) const;
  // Gives the socket once there is one. After that, or a failure, the dialler is spent.
  Socket advance();
  const std::optional<LinkEnd>& failure() const noexcept { return failure_; }
  const std::string& address() const noexcept { return winner_; }

 private:
  struct Attempt {
    std::optional<SocketAddress> address;  // None for the Unix socket.
    Socket socket;
    size_t sent = 0;
    size_t received = 0;
    wire::Welcome welcome;
    int tries = 0;
    int foreign_answers = 0;
    std::optional<LinkEnd> failure;
  };

  static std::string name_of_address(const Attempt& attempt);
  void open(Attempt& attempt) const;
  bool shake_hands(Attempt& attempt) const;
  static void retry_or_fail(Attempt& attempt, int error);
  void sum_up_failures();
  void outlast_outage();

  ByteString opening_;
  uint64_t hub_key_;
  double unreachable_seconds_;
  Moment started_ = ControlClock::now();
  Moment round_starts_ = started_;
  std::vector<Attempt> attempts_;
  std::string winner_;
  std::optional<LinkEnd> failure_;
};

}  // namespace tutti
