#include "control/open_network.h"

#include "base/log.h"
#include "control/network_switchboard.h"
#include "transport/interfaces.h"
#include "transport/tcp_network.h"

namespace tutti {
namespace {

constexpr log::Subsystem kNetworkLines = log::Subsystem::Init | log::Subsystem::Net;

void log_sockets(const RankSession& session) {
  if (!log::enabled(kNetworkLines)) return;
  const Roster& roster = session.roster();
  if (int(roster.ranks_on_host_of(session.rank()).size()) == session.size()) {
    return log::info(kNetworkLines, "NET/Socket : Using Unix sockets, as all ranks share a host");
  }
  const std::vector<Interface> interfaces = list_interfaces();
  std::string names;
  int number = 0;
  for (SocketAddress address : roster.card(session.rank()).endpoint.addresses) {
    const uint16_t port = std::exchange(address.port, 0);
    const auto found = std::find_if(interfaces.begin(), interfaces.end(),
                                    [&](const Interface& each) { return each.address == address; });
    names += fmt::format(" [{}]{}:{}<{}>", number++, found != interfaces.end() ? found->name : "?",
                         ip_text(address), port);
  }
  log::info(kNetworkLines, "NET/Socket : Using{}", names);
}

}  // namespace

std::unique_ptr<Network> open_network(Session& session, const Layout& /*layout*/,
                                      const Settings& settings, std::string_view /*gpu_bus_id*/) {
  auto& own = dynamic_cast<RankSession&>(session);
  auto switchboard = std::make_unique<Switchboard>(own);
  switchboard->learn_tokens(session.all_gather(switchboard->token()));
  log_sockets(own);
  log::info(log::Subsystem::Init, "Using network Socket");
  return make_tcp_network(std::move(switchboard), session.rank(), session.size(),
                          settings.unreachable_seconds);
}

}  // namespace tutti
