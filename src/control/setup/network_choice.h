// Which network one rank would use, and what the log says about it.
#pragma once

#include "control/session/rank_session.h"
#include "transport/plugin_network.h"

namespace tutti {

// Its plugin is null for sockets. Throws if NCCL_NET cannot be met.
PluginUse choose_network(const RankSession& session, const Settings& settings,
                         std::string_view gpu_bus_id);

}  // namespace tutti
