#include "control/setup/network_choice.h"

#include "base/log.h"
#include "base/settings_forms.h"
#include "control/messages/secret.h"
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
void warn_for_host(const RankSession& session, const std::string& text) {
  if (session.roster().ranks_on_host_of(session.rank()).front() != session.rank()) return;
  static std::atomic_flag has_warned;
  if (has_warned.test_and_set()) return;
  log::alert("host {} {}", session.member(session.rank()).host_name, text);
}

void warn_of_unused_ports(const RankSession& session, const std::string& why) {
  warn_for_host(session, fmt::format("has RDMA devices but uses TCP, which is slower: {}; set "
                                     "NCCL_NET=Socket to keep TCP without this warning",
                                     why));
}

void explain_sockets(const RankSession& session, const Settings& settings,
                     const NetPluginChoice& plugin, const std::string& why_no_verbs) {
  if (int(session.roster().ranks_on_host_of(session.rank()).size()) == session.size()) {
    return log::info(
        kNetworkLines,
        "NET/Socket : Using Unix sockets within this host, as NCCL_SHM_DISABLE is set");
  }
  log::info(kNetworkLines, "NET/Plugin: Using TCP, as {}",
            plugin.sockets_were_asked_for ? plugin.why_not : "no plugin works");
  if (!why_no_verbs.empty()) log::info(kNetworkLines, "NET/IB : Not used: {}", why_no_verbs);
  log_sockets(session);
  const std::vector<RdmaPort> ports = list_rdma_ports();
  if (!why_no_verbs.empty() && !ports.empty()) {
    warn_of_unused_ports(session, has_active_efa(ports) ? kEfaAdvice : why_no_verbs);
  } else if (!plugin.sockets_were_asked_for && !settings.net_plugin.empty()) {
    warn_for_host(session, fmt::format("uses TCP, as no plugin in NCCL_NET_PLUGIN works ({})",
                                       plugin.why_not));
  }
}

void explain_verbs(const VerbsCards& choice, std::string_view gpu_bus_id) {
  std::string near;
  std::string spare;
  for (const verbs::CardChoice& card : choice.cards) {
    const verbs::Port& port = card.port;
    (card.is_near ? near : spare) +=
        fmt::format(" [{}]{}/{}", port.rail, port.name(), port.is_roce() ? "RoCE" : "IB");
    log::info(log::Subsystem::Net, "NET/IB : {}: {}", port.name(), port.describe());
  }
  log::info(kNetworkLines, "NET/IB : Using{}{}", near, spare.empty() ? "" : "; spare" + spare);
  if (gpu_bus_id.empty()) return;
  const std::string& obstacle = choice.why_no_gpu_direct;
  log::info(kNetworkLines, "NET/IB : GPU Direct RDMA {} for GPU {}{}",
            obstacle.empty() ? "Enabled" : "Disabled", gpu_bus_id,
            !obstacle.empty()                  ? ", as " + obstacle
            : choice.cards.front().needs_flush ? ", with flushes"
                                               : "");
}

bool asks_for_verbs(const Settings& settings) {
  return upper_case(settings.net) == verbs::kNetworkName;
}

}  // namespace

std::string_view NetworkChoice::name() const noexcept {
  return plugin.plugin ? plugin.plugin->name() : uses_verbs() ? verbs::kNetworkName : "Socket";
}

bool NetworkChoice::reaches_gpu_memory() const noexcept {
  return uses_verbs() ? verbs::reach_gpu_memory(verbs.cards) : plugin.reaches_gpu_memory;
}

NetworkChoice choose_network(const RankSession& session, const Settings& settings,
                             std::string_view gpu_bus_id) {
  NetPluginChoice plugin;
  if (!asks_for_verbs(settings)) plugin = choose_net_plugin(settings, session.id());
  if (plugin.plugin)
    return {choose_plugin_cards(std::move(plugin.plugin), settings, gpu_bus_id), {}};

  NetworkChoice choice;
  const bool may_use_verbs = settings.net.empty() && !settings.ib_disable;
  if (may_use_verbs && encrypts_data(settings)) {
    choice.verbs.why_none =
        "encryption is asked for, which covers only TCP (NCCL_NET=IB does without)";
  } else if (may_use_verbs || asks_for_verbs(settings)) {
    const std::vector<int> here = session.roster().ranks_on_host_of(session.rank());
    const auto place = std::find(here.begin(), here.end(), session.rank()) - here.begin();
    choice.verbs = choose_verbs_cards(settings, gpu_bus_id, int(place));
  }
  if (choice.uses_verbs()) {
    explain_verbs(choice.verbs, gpu_bus_id);
    if (!plugin.sockets_were_asked_for && !plugin.why_not.empty() && !settings.net_plugin.empty()) {
      warn_for_host(session, fmt::format("uses the built-in IB, as no plugin in NCCL_NET_PLUGIN "
                                         "works ({})",
                                         plugin.why_not));
    }
  } else if (asks_for_verbs(settings)) {
    fail(ncclInvalidUsage,
         "NCCL_NET or config.netName asks for the network {}, which cannot be used: {}; run tutti "
         "doctor, or unset NCCL_NET",
         settings.net, choice.verbs.why_none);
  } else {
    explain_sockets(session, settings, plugin, choice.verbs.why_none);
  }
  return choice;
}

void settle_for_sockets(NetworkChoice& choice, const RankSession& session, const Settings& settings,
                        int other_rank) {
  if (asks_for_verbs(settings)) return;
  choice.verbs = {};
  const std::string why = fmt::format("{} uses no RDMA port, and NCCL_DEBUG=INFO there says why",
                                      session.roster().name(other_rank));
  log::info(kNetworkLines, "NET/IB : Not used: {}", why);
  log_sockets(session);
  warn_of_unused_ports(session, why);
}

}  // namespace tutti
