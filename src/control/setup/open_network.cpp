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
  std::array<char, 46> name{};
  bool reaches_gpu_memory = false;
  bool uses_verbs = false;  // A plugin may have the same name.
};

NetworkOffer offer_of(const NetworkChoice& choice, const Token& token) {
  NetworkOffer offer{token, {}, choice.reaches_gpu_memory(), choice.uses_verbs()};
  choice.name().copy(offer.name.data(), offer.name.size() - 1);
  return offer;
}

void insist_on_one_network(const Roster& roster, const std::vector<NetworkOffer>& offers) {
  for (int rank = 1; rank < roster.size(); ++rank) {
    const auto& name = offers[size_t(rank)].name;
    if (name == offers[0].name && offers[size_t(rank)].uses_verbs == offers[0].uses_verbs) continue;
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
  NetworkChoice choice;
  std::unique_ptr<Switchboard> switchboard;
  try {
    choice = choose_network(session, settings, gpu_bus_id);
    switchboard = std::make_unique<Switchboard>(session, settings);
  } catch (const Error& error) {
    const int rank = session.rank();
    session.raise(Fault{error.code(), rank,
                        fmt::format("{}: {}", session.roster().name(rank), error.what())});
    session.throw_if_failed();
    throw;
  }

  std::vector<NetworkOffer> offers = session.all_gather(offer_of(choice, switchboard->token()));
  // Verbs are chosen unasked, so a rank that lacks them must not cost the job.
  const auto on_sockets = std::find_if(offers.begin(), offers.end(), [](const NetworkOffer& offer) {
    return offer.name.data() == std::string_view("Socket");
  });
  if (on_sockets != offers.end() &&
      std::any_of(offers.begin(), offers.end(), std::mem_fn(&NetworkOffer::uses_verbs))) {
    if (choice.uses_verbs()) {
      settle_for_sockets(choice, session, settings, int(on_sockets - offers.begin()));
    }
    offers = session.all_gather(offer_of(choice, switchboard->token()));
  }
  insist_on_one_network(session.roster(), offers);
  log::info(log::Subsystem::Init, "Using network {}", choice.name());

  PluginUse& use = choice.plugin;
  std::vector<Token> tokens;
  for (const NetworkOffer& offer : offers) {
    tokens.push_back(offer.token);
    use.any_rank_reaches_gpu_memory |= offer.reaches_gpu_memory;
  }
  switchboard->learn_tokens(std::move(tokens));
  NetworkFaults& faults = switchboard->faults();
  auto sockets = make_tcp_network(std::move(switchboard), session.rank(), session.size(),
                                  settings.unreachable_seconds);
  if (choice.uses_verbs()) {
    return verbs::make_network({settings, session.rank(), session.size(),
                                [&session](int rank) { return session.roster().name(rank); },
                                std::move(choice.verbs.cards), choice.verbs.needs_pcie_mapping,
                                use.any_rank_reaches_gpu_memory},
                               std::move(sockets), faults);
  }
  if (!use.plugin) return sockets;
  use.key = random_key();
  return make_plugin_network(std::move(use), std::move(sockets), faults, session.rank(),
                             session.size());
}

}  // namespace tutti
