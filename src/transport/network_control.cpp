#include "transport/network_control.h"

#include "base/log.h"

namespace tutti {

void log_route(int rank, Route route, Direction direction, std::string_view via) noexcept {
  if (route.lane == kSetupLane || route.lane == kNoteLane) return;
  const bool sends = direction == Direction::Send;
  const bool transfers = route.lane >= kTransferLane;
  log::info(log::Subsystem::Init | log::Subsystem::Net,
            "Channel {:02}/{} : {}[0] -> {}[0] [{}] via NET/{}", transfers ? 0 : route.lane,
            int(transfers), sends ? rank : route.peer, sends ? route.peer : rank,
            sends ? "send" : "receive", via);
}

}  // namespace tutti
