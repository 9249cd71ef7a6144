#include "topo/picture.h"

namespace tutti::cli {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json device_json(const topology::Machine& machine, const std::string& id,
                 const topology::Device& device) {
  constexpr const char* kKinds[] = {"unknown", "pcie_switch", "gpu", "nic", "nvswitch"};
  const int node = machine.numa_node_of(id);
  Json::Array links;
  for (const auto& [end, rate] : device.nvlinks) {
    links.push_back(Json::object({{"to", end}, {"bandwidth", rate / 1e9}}));
  }
  return Json::object({{"id", id},
                       {"kind", kKinds[size_t(device.kind)]},
                       {"name", text_or_null(device.name)},
                       {"numa_node", node == topology::kNoNumaNode ? Json() : Json(node)},
                       {"parent", text_or_null(device.parent)},
                       {"rdma", device.is_rdma},
                       {"nvlinks", links}});
}

Json gpu_json(const TopologyPicture& picture, size_t gpu) {
  Json::Array paths;
  Json::Array peer_access;
  for (const topology::Access& access : picture.routes.access[gpu]) {
    paths.emplace_back(name_of(access.path));
    peer_access.emplace_back(access.staged_because == nullptr);
  }
  return Json::object({{"id", picture.gpus[gpu]},
                       {"nearest_nic", text_or_null(picture.routes.nic_of_rank[gpu])},
                       {"paths", paths},
                       {"peer_access", peer_access},
                       {"gpu_direct", gpu < picture.rdma_of_gpu.size()
                                          ? Json(picture.rdma_of_gpu[gpu].why_no_gpu_direct.empty())
                                          : Json()}});
}

Json port_json(const verbs::Port& port) {
  const auto if_usable = [&](const Json& value) { return port.is_usable() ? value : Json(); };
  return Json::object({{"name", port.name()},
                       {"link", port.is_roce() ? "roce" : "infiniband"},
                       {"active", port.attributes.state == IBV_PORT_ACTIVE},
                       {"rate", if_usable(port.megabits_per_second() / 1e3)},
                       {"gid_index", if_usable(port.address.index)},
                       {"gid", if_usable(port.address.gid.text())},
                       {"obstacle", text_or_null(port.obstacle)}});
}

}  // namespace

Json topology_json(const TopologyPicture& picture) {
  constexpr const char* kWirings[] = {"full", "partial_mesh", "pcie"};
  const topology::Machine& machine = picture.machine;
  Json::Array devices;
  for (const auto& [id, device] : machine.devices)
    devices.push_back(device_json(machine, id, device));
  Json::Array ports;
  for (const verbs::Port& port : picture.rdma_ports) ports.push_back(port_json(port));
  Json::Array gpus;
  for (size_t gpu = 0; gpu < picture.gpus.size(); ++gpu) gpus.push_back(gpu_json(picture, gpu));
  return Json::object(
      {{"version", 1},
       {"sources", machine.sources},
       {"notes", machine.notes},
       {"numa_nodes", std::vector<int>(machine.numa_nodes.begin(), machine.numa_nodes.end())},
       {"devices", devices},
       {"gpus", gpus},
       {"rdma_ports", ports},
       {"wiring", kWirings[size_t(picture.routes.wiring)]},
       {"hosts", picture.hosts},
       {"rings", picture.layout.rings},
       {"trees", tree_parents(picture)}});
}

}  // namespace tutti::cli
