#include "control/setup/open_network.h"

#include "base/log.h"
#include "control/setup/network_choice.h"
#include "control/setup/network_switchboard.h"
#include "transport/tcp_network.h"

namespace tutti {
namespace {

// What each rank tells the others.
struct NetworkOffer {
  Token token{};
  std::array<char, 47> name{};
  bool reaches_gpu_memory = false;
};

void insist_on_one_network(const Roster& roster, const std::vector<NetworkOffer>& offers) {
  for (int rank = 1; rank < roster.size(); ++rank) {
    const auto& name = offers[size_t(rank)].name;
    if (name == offers[0].name) continue;
    fail(ncclInvalidUsage,
         "{} uses the network {}, but {} uses {}; install the same network plugin on every host "
         "(NCCL_DEBUG=INFO says why one is not used), or set NCCL_NET=Socket on all",
         roster.name(0), offers[0].name.data(), roster.name(rank), name.data());
  }
}

}  // namespace

std::unique_ptr<Network> open_network(Session& whole, const Layout& /*layout*/,
                                      const Settings& settings, std::string_view gpu_bus_id) {
  auto& session = dynamic_cast<RankSession&>(whole);
  PluginUse use;
  std::unique_ptr<Switchboard> switchboard;
  try {
    use = choose_network(session, settings, gpu_bus_id);
    switchboard = std::make_unique<Switchboard>(session, settings);
  } catch (const Error& error) {
    const int rank = session.rank();
    session.raise(Fault{error.code(), rank,
                        fmt::format("{}: {}", session.roster().name(rank), error.what())});
    session.throw_if_failed();
    throw;
  }

  const std::string_view name = use.plugin ? use.plugin->name() : "Socket";
  NetworkOffer mine{switchboard->token(), {}, use.reaches_gpu_memory};
  name.copy(mine.name.data(), mine.name.size() - 1);
  const std::vector<NetworkOffer> offers = session.all_gather(mine);
  insist_on_one_network(session.roster(), offers);
  log::info(log::Subsystem::Init, "Using network {}", name);

  std::vector<Token> tokens;
  for (const NetworkOffer& offer : offers) {
    tokens.push_back(offer.token);
    use.any_rank_reaches_gpu_memory |= offer.reaches_gpu_memory;
  }
  switchboard->learn_tokens(std::move(tokens));
  NetworkFaults& faults = switchboard->faults();
  auto sockets = make_tcp_network(std::move(switchboard), session.rank(), session.size(),
                                  settings.unreachable_seconds);
  if (!use.plugin) return sockets;
  use.key = random_key();
  return make_plugin_network(std::move(use), std::move(sockets), faults, session.rank(),
                             session.size());
}

}  // namespace tutti
