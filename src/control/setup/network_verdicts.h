// Decides whom to blame for a network's trouble. A broken connection is mostly the echo of a fault
// elsewhere, so the control plane gets time to name the cause first.
#pragma once

#include <map>

#include "control/session/rank_session.h"
#include "transport/network_control.h"

namespace tutti {

class NetworkVerdicts final : public NetworkFaults {
 public:
  explicit NetworkVerdicts(RankSession& session) : session_(session) {}

  void mismatch(Route route, MessageHeader expected, MessageHeader arrived) noexcept override;
  void lose(Route route, Direction direction, MessageHeader message,
            std::string_view detail) noexcept override;
  bool blame_lost_notes(Route route, Direction direction, MessageHeader message) override;
  void fail_here() noexcept override;
  bool failed() const noexcept override { return session_.failed(); }

  // These need the control mutex.
  void suspect(Route route, Direction direction, MessageHeader message, std::string text);
  void blame_self(ncclResult_t code, std::string_view cause);
  void deliberate();

 private:
  struct Suspicion {
    Fault fault;  // What is raised if nothing better turns up in time.
    double patience_seconds;
    CallRecord missed;
    Moment since = ControlClock::now();
  };

  RankSession& session_;
  std::vector<Suspicion> suspicions_;
  std::map<int, std::string> lost_notes_;  // By peer.
};

}  // namespace tutti
