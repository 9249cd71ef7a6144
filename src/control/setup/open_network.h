// How a communicator of several islands gets its network. All ranks call each function together,
// with the whole session, and both throw.
#pragma once

#include <memory>
#include <string_view>

#include "base/settings.h"
#include "control/session.h"
#include "schedule/schedule.h"
#include "transport/network.h"
#include "tuning/cluster.h"

namespace tutti {

// Routes name ranks of the whole session. `gpu_bus_id` is empty for a host communicator. Destroy
// the network before the session, which then tells peers that this rank has left.
std::unique_ptr<Network> open_network(Session& session, const Layout& layout,
                                      const Settings& settings, std::string_view gpu_bus_id);

// Where the executor's messages lie. An RDMA network copies those in unregistered memory.
enum class ProbeMemory { Unregistered, Registered };

// Equal on all ranks. It uses only kSetupLane, and nothing where the parent of a Split or Shrink
// has measured the same network.
LinkCosts measure_network(Session& session, Network& network, const Layout& layout,
                          ProbeMemory memory = ProbeMemory::Unregistered);

}  // namespace tutti
