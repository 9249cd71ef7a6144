#include "control/setup/network_choice.h"

#include "base/log.h"
#include "topology/nearest.h"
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

// Gives the reason if it cannot.
std::string why_gpu_is_out_of_reach(const NetPlugin& plugin, const topology::NearestNics& nearest,
                                    const Settings& settings) {
  for (const int device : nearest.indices) {
    if ((plugin.devices()[size_t(device)].memory_kinds & (NCCL_PTR_CUDA | NCCL_PTR_DMABUF)) == 0) {
      return "the plugin cannot register GPU memory";
    }
  }
  const topology::Path farthest = topology::farthest_path(settings.gdr_level);
  if (farthest != topology::Path::Loc && nearest.path <= farthest) return "";
  return fmt::format("the path to the card is {} and NCCL_NET_GDR_LEVEL is {}",
                     name_of(nearest.path), name_of(farthest));
}

// A cloud's plugin, such as aws-ofi-nccl, sets NCCL_TOPO_FILE when it starts.
Settings with_plugins_topology(Settings settings) {
  if (settings.topology_file.empty()) settings.topology_file = read_settings().topology_file;
  return settings;
}

}  // namespace

PluginUse choose_network(const RankSession& session, const Settings& settings,
                         std::string_view gpu_bus_id) {
  NetPluginChoice choice = choose_net_plugin(settings, session.id());
  if (!choice.plugin) {
    explain_sockets(session, settings, choice);
    return {};
  }
  const NetPlugin& plugin = *choice.plugin;
  std::vector<std::string> places;
  for (const NetDevice& device : plugin.devices()) places.push_back(device.pci_path);
  const topology::NearestNics nearest =
      topology::nearest_nics(gpu_bus_id, places, with_plugins_topology(settings));
  std::string names;
  for (const int index : nearest.indices) {
    const NetDevice& device = plugin.devices()[size_t(index)];
    names += fmt::format(" [{}]{}:{}Mb/s", index, device.name, device.megabits_per_second);
  }
  log::info(kNetworkLines, "NET/{} : Using{}", plugin.name(), names);

  PluginUse use{std::move(choice.plugin), nearest.indices};
  if (gpu_bus_id.empty()) return use;
  const std::string obstacle = why_gpu_is_out_of_reach(plugin, nearest, settings);
  use.reaches_gpu_memory = obstacle.empty();
  log::info(kNetworkLines, "NET/{} : GPU Direct RDMA {} for GPU {}{}", plugin.name(),
            obstacle.empty() ? "Enabled" : "Disabled", gpu_bus_id,
            obstacle.empty() ? "" : ", as " + obstacle);
  return use;
}

}  // namespace tutti
