// Opens a rank's data connections on the control thread, so that neither end need be in a call.
//
// A caller proves the token that the rank drew for this communicator, and then names itself and the
// lane. Where both ends call at once, the lower rank's call is kept: so the higher one waits for a
// byte that says whether its own is.
#pragma once

#include <list>
#include <set>

#include "control/setup/network_verdicts.h"

namespace tutti {

struct RouteGreeting {
  int32_t rank = 0;
  int32_t lane = 0;

  // The route to the caller, if that can be one of `own_rank`'s.
  std::optional<Route> route(int own_rank, int ranks) const noexcept {
    if (rank < 0 || rank >= ranks || rank == own_rank || lane < 0 || lane >= kLaneCount) return {};
    return Route{rank, lane};
  }
};

class Switchboard final : public Connector, private Annex {
 public:
  Switchboard(RankSession& session, const Settings& settings);
  ~Switchboard() override;

  const Token& token() const noexcept override { return token_; }
  // Each rank's token. Give them before the first need().
  void learn_tokens(std::vector<Token> tokens) { tokens_ = std::move(tokens); }

  NetworkFaults& faults() noexcept override { return verdicts_; }
  void need(Route route, Direction direction, MessageHeader message) override;
  std::vector<Opened> take_opened() override;

 private:
  using RouteKey = std::pair<int, int>;

  struct Outgoing {
    Route route;
    MessageHeader message;
    Dialler dialler;
    std::shared_ptr<Stream> stream = nullptr;  // Once it has been welcomed.
    bool has_greeted = false;
  };

  struct Incoming {
    std::shared_ptr<Stream> stream;
    RouteGreeting greeting = {};
    size_t received = 0;
  };

  void admit(Connection connection) override { incoming_.push_back({open(std::move(connection))}); }
  void out_of_descriptors(const Error& error) override;
  void add_to(PollSet& set) override;
  void advance(const PollSet& set) override;

  Dialler dialler_for(Route route) const;
  std::shared_ptr<Stream> open(Connection connection);
  // Both give true once the call is over.
  bool pursue(Outgoing& call);
  bool hear(Incoming& call);
  void give_up(const Outgoing& call, const LinkEnd& end);
  void hand_over(Route route, std::shared_ptr<Stream> stream);

  RankSession& session_;
  Hub& hub_;
  const unsigned generation_ = fork_generation();
  const Encryption encryption_;
  const Token token_ = random_token();
  std::vector<Token> tokens_;
  NetworkVerdicts verdicts_;

  // These need the control mutex.
  std::list<Outgoing> outgoing_;
  std::list<Incoming> incoming_;
  std::set<RouteKey> dialled_;
  std::set<RouteKey> awaited_;
  std::set<RouteKey> connected_;
  std::vector<Opened> opened_;
};

}  // namespace tutti
