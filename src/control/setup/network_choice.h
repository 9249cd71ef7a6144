// Which network one rank would use, and what the log says about it.
#pragma once

#include "control/session/rank_session.h"
#include "control/setup/verbs_cards.h"
#include "transport/plugin_network.h"

namespace tutti {

// A plugin if one works, or else the built-in verbs transport, or else sockets.
struct NetworkChoice {
  bool uses_verbs() const noexcept { return !verbs.cards.empty(); }
  std::string_view name() const noexcept;
  bool reaches_gpu_memory() const noexcept;

  PluginUse plugin;
  VerbsCards verbs;
};

// Throws if NCCL_NET cannot be met.
NetworkChoice choose_network(const RankSession& session, const Settings& settings,
                             std::string_view gpu_bus_id);

// For a rank that has chosen verbs, where another can use only sockets.
void settle_for_sockets(NetworkChoice& choice, const RankSession& session, const Settings& settings,
                        int other_rank);

}  // namespace tutti
