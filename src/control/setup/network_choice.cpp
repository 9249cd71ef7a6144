#include "control/setup/network_choice.h"

#include "base/log.h"
#include "control/setup/plugin_cards.h"
#include "transport/interfaces.h"
#include "transport/rdma_ports.h"

namespace tutti {
namespace {

constexpr log::Subsystem kNetworkLines = log::Subsystem::Init | log::Subsystem::Net;

void log_sockets(const RankSession& session) {
  if (!log::enabled(kNetworkLines)) return;
  const std::vector<Interface> interfaces = list_interfaces();
  std::string names;
  int number = 0;
  for (SocketAddress address : session.roster().card(session.rank()).endpoint.addresses) {
    const uint16_t port = std::exchange(address.port, 0);
    const auto found = std::find_if(interfaces.begin(), interfaces.end(),
                                    [&](const Interface& each) { return each.address == address; });
    names += fmt::format(" [{}]{}:{}<{}>", number++, found != interfaces.end() ? found->name : "?",
                         ip_text(address), port);
  }
  log::info(kNetworkLines, "NET/Socket : Using{}", names);
}

// One rank speaks for its host, once.
void warn_of_sockets(const std::string& host, const Settings& settings, const std::string& why) {
  const std::vector<RdmaPort> ports =
      settings.ib_disable ? std::vector<RdmaPort>{} : list_rdma_ports();
  const std::string active = describe_active_ports(ports);
  static std::atomic_flag has_warned;
  if ((active.empty() && settings.net_plugin.empty()) || has_warned.test_and_set()) return;
  if (active.empty()) {
    return log::alert("host {} uses TCP, as no plugin in NCCL_NET_PLUGIN works ({})", host, why);
  }
  log::alert(
      "host {} has active RDMA ports ({}) but uses TCP, which is slower ({}); {}, or set "
      "NCCL_NET=Socket to keep TCP without this warning",
      host, active, why, advise_on_plugin(ports));
}

void explain_sockets(const RankSession& session, const Settings& settings,
                     const NetPluginChoice& choice) {
  const std::vector<int> here = session.roster().ranks_on_host_of(session.rank());
  if (int(here.size()) == session.size()) {
    return log::info(
        kNetworkLines,
        "NET/Socket : Using Unix sockets within this host, as NCCL_SHM_DISABLE is set");
  }
  log::info(kNetworkLines, "NET/Plugin: Using TCP, as {}",
            choice.sockets_were_asked_for ? choice.why_not : "no plugin works");
  log_sockets(session);
  if (!choice.sockets_were_asked_for && here.front() == session.rank()) {
    warn_of_sockets(session.member(session.rank()).host_name, settings, choice.why_not);
  }
}

}  // namespace

PluginUse choose_network(const RankSession& session, const Settings& settings,
                         std::string_view gpu_bus_id) {
  NetPluginChoice choice = choose_net_plugin(settings, session.id());
  if (!choice.plugin) {
    explain_sockets(session, settings, choice);
    return {};
  }
  return choose_plugin_cards(std::move(choice.plugin), settings, gpu_bus_id);
}

}  // namespace tutti
