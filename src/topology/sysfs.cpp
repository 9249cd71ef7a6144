// The PCIe trees as Linux lists them, for machines without hwloc.
#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "plugin/text_file.h"
#include "topology/discovery.h"

namespace tutti::topology {
namespace {

long number_from_file(const std::string& path) {
  return std::strtol(read_text_file(path).text.c_str(), nullptr, 0);
}

void name_nic(const std::string& folder, Device& nic) {
  for (const char* kind : {"/infiniband/*", "/net/*", "/virtio*/net/*"}) {
    const std::vector<std::string> names = paths_matching(folder + kind);
    if (names.empty()) continue;
    nic.name = names[0].substr(names[0].rfind('/') + 1);
    nic.is_rdma = std::string_view(kind).starts_with("/infiniband");
    return;
  }
}

}  // namespace

std::vector<std::string> bus_ids_along(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  std::string_view rest =
      realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path.c_str();
  std::vector<std::string> ids;
  while (!rest.empty()) {
    const size_t end = std::min(rest.find('/'), rest.size());
    if (auto id = parse_bus_id(rest.substr(0, end))) ids.push_back(std::move(*id));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return ids;
}

Machine survey_sysfs(const std::string& sysfs) {
  Machine machine;
  machine.sources = {"sysfs"};
  machine.numa_nodes = {0};
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) machine.cpu_vendor = kAmdVendor;
#endif
  for (const std::string& folder : paths_matching(sysfs + "/bus/pci/devices/*")) {
    const Device::Kind kind = kind_of_pci_device(unsigned(number_from_file(folder + "/class") >> 8),
                                                 unsigned(number_from_file(folder + "/vendor")));
    if (kind == Device::Kind::Unknown || kind == Device::Kind::PciSwitch) continue;
    const std::vector<std::string> ids = bus_ids_along(folder);
    if (ids.empty() || machine.devices.size() + ids.size() > kMostDevices / 2) continue;
    const int node = int(std::max(number_from_file(folder + "/numa_node"), 0L));
    Device& device = machine.place_behind(std::span(ids).first(ids.size() - 1), ids.back(), node);
    device.kind = kind;
    if (kind == Device::Kind::Nic) name_nic(folder, device);
  }
  return machine;
}

}  // namespace tutti::topology
