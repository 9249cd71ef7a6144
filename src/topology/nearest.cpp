#include "topology/nearest.h"

#include <algorithm>
#include <numeric>

#include "topology/discovery.h"

namespace tutti::topology {
namespace {

NearestNics equally_near(const Machine& machine, const std::string& gpu,
                         std::span<const std::string> nics) {
  NearestNics nearest;
  for (int index = 0; index < int(nics.size()); ++index) {
    const Path path = pci_path(machine, gpu, nics[index]);
    if (path < nearest.path) nearest = {{}, path};
    if (path == nearest.path) nearest.indices.push_back(index);
  }
  const Device* device = machine.find(gpu);
  nearest.gpu_has_c2c = device != nullptr && device->has_c2c;
  return nearest;
}

// Empty for what is no PCI device, such as the loopback interface.
std::string bus_id_of_nic(const std::string& nic) {
  if (nic.empty()) return "";
  if (auto id = parse_bus_id(nic)) return *id;
  for (const std::string& path : {nic, "/sys/class/net/" + nic, "/sys/class/infiniband/" + nic}) {
    if (!path.starts_with('/')) continue;
    if (const auto ids = bus_ids_along(path); !ids.empty()) return ids.back();
  }
  return "";
}

}  // namespace

NearestNics nearest_among(const Machine& machine, const std::string& gpu,
                          std::span<const std::string> nics) {
  NearestNics nearest = equally_near(machine, gpu, nics);
  if (nearest.indices.size() < 2) return nearest;
  size_t sharers = 0;
  size_t place = 0;
  for (const std::string& other : machine.all_of(Device::Kind::Gpu)) {
    if (other == gpu) place = sharers;
    if (pci_path(machine, other, nics[nearest.indices[0]]) == nearest.path) ++sharers;
  }
  const size_t first = place * nearest.indices.size() / std::max(sharers, place + 1);
  std::rotate(nearest.indices.begin(), nearest.indices.begin() + ptrdiff_t(first),
              nearest.indices.end());
  return nearest;
}

NearestNics nearest_nics(std::string_view gpu_bus_id, std::span<const std::string> nics,
                         const Settings& settings) {
  const std::optional<std::string> gpu = parse_bus_id(gpu_bus_id);
  std::vector<std::string> ids(nics.size());
  if (gpu) std::transform(nics.begin(), nics.end(), ids.begin(), bus_id_of_nic);
  if (std::count(ids.begin(), ids.end(), "") < std::ssize(ids)) {
    return nearest_among(*this_machine(settings), *gpu, ids);
  }
  NearestNics all{std::vector<int>(nics.size())};
  std::iota(all.indices.begin(), all.indices.end(), 0);
  return all;
}

std::vector<std::string> data_nics(const Machine& machine) {
  std::map<int, std::vector<std::string>> by_preference;
  for (const std::string& id : machine.all_of(Device::Kind::Nic)) {
    const bool is_on_pci = parse_bus_id(id).has_value();
    const int preference = machine.find(id)->is_rdma  ? 0
                           : is_on_pci                ? 1
                           : is_container_network(id) ? 3
                                                      : 2;
    by_preference[preference].push_back(id);
  }
  return by_preference.empty() ? std::vector<std::string>() : by_preference.begin()->second;
}

bool is_container_network(std::string_view interface) {
  constexpr const char* kPrefixes[] = {"docker", "br-",  "virbr", "lxcbr",   "lxdbr", "podman",
                                       "cni",    "cali", "tunl",  "flannel", "cilium"};
  return std::any_of(std::begin(kPrefixes), std::end(kPrefixes),
                     [&](const char* prefix) { return interface.starts_with(prefix); });
}

}  // namespace tutti::topology
