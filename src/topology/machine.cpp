#include "topology/machine.h"

#include <algorithm>
#include <charconv>
#include <tuple>

#include "base/error.h"
#include "driver/vendor.h"

namespace tutti::topology {
namespace {

bool has_nvlink_to(const Device& device, const std::string& end) {
  return device.nvlinks.contains(end);
}

bool has_link_among(const Machine& machine, const std::vector<std::string>& switches,
                    const std::vector<std::string>& others) {
  return std::any_of(switches.begin(), switches.end(), [&](const std::string& id) {
    const std::set<std::string>& linked = machine.find(id)->linked_switches;
    return std::find_first_of(others.begin(), others.end(), linked.begin(), linked.end()) !=
           others.end();
  });
}

}  // namespace

const Device* Machine::find(const std::string& id) const {
  const auto found = devices.find(id);
  return found == devices.end() ? nullptr : &found->second;
}

std::vector<std::string> Machine::all_of(Device::Kind kind) const {
  std::vector<std::pair<int, std::vector<std::string>>> places;
  for (const auto& [id, device] : devices) {
    if (device.kind != kind) continue;
    places.emplace_back(numa_node_of(id), switches_above(id)).second.push_back(id);
  }
  std::sort(places.begin(), places.end());
  std::vector<std::string> ids;
  ids.reserve(places.size());
  for (const auto& place : places) ids.push_back(place.second.back());
  return ids;
}

std::vector<std::string> Machine::switches_above(const std::string& id) const {
  std::vector<std::string> switches;
  for (const Device* device = find(id); device != nullptr && !device->parent.empty();
       device = find(device->parent)) {
    switches.insert(switches.begin(), device->parent);
  }
  return switches;
}

int Machine::numa_node_of(const std::string& id) const {
  const Device* top = find(id);
  while (top != nullptr && !top->parent.empty()) top = find(top->parent);
  return top == nullptr ? kNoNumaNode : top->numa_node;
}

Device& Machine::place(const std::string& id, const std::string& parent, int numa_node) {
  if (devices.size() >= kMostDevices) {
    fail(ncclInvalidArgument, "it has more than the limit of {} devices", kMostDevices);
  }
  if (!parent.empty()) devices.at(parent).kind = Device::Kind::PciSwitch;
  if (numa_node != kNoNumaNode) numa_nodes.insert(numa_node);
  // A parent is always older than its children, so there are no cycles.
  return devices.try_emplace(id, Device{.parent = parent, .numa_node = numa_node}).first->second;
}

Device& Machine::place_behind(std::span<const std::string> bridges, const std::string& id,
                              int numa_node) {
  // A switch is two bridges in a row: its upstream port, and one of its downstream ports.
  std::string parent;
  for (size_t upstream = bridges.size() % 2; upstream + 1 < bridges.size(); upstream += 2) {
    place(bridges[upstream], parent, numa_node);
    parent = bridges[upstream];
  }
  return place(id, parent, numa_node);
}

std::optional<std::string> parse_bus_id(std::string_view text) {
  const auto take = [&](char separator) -> std::optional<unsigned> {
    const size_t end = std::min(text.find(separator), text.size());
    unsigned value = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + end, value, 16);
    const bool is_whole = error == std::errc() && stop == text.data() + end;
    text.remove_prefix(std::min(end + 1, text.size()));
    return is_whole ? std::optional(value) : std::nullopt;
  };
  const auto domain = std::count(text.begin(), text.end(), ':') == 2 ? take(':') : 0U;
  const auto bus = take(':');
  const auto device = take('.');
  const auto function = take('\0');
  if (!domain || !bus || !device || !function || std::max(*bus, *device) > 0xff ||
      *function > 0xf) {
    return std::nullopt;
  }
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", *domain, *bus, *device, *function);
}

Device::Kind kind_of_pci_device(unsigned pci_class, unsigned vendor) {
  using enum Device::Kind;
  const bool may_be_nvidia = vendor == 0 || vendor == 0x10de;
  if (pci_class >> 8 == 0x03 && may_be_nvidia) return Gpu;
  // Elsewhere such a device is a CPU's own graphics.
  if (vendor == 0x1002 && driver::vendor() == driver::Vendor::Amd &&
      (pci_class == 0x0380 || pci_class == 0x1200)) {
    return Gpu;
  }
  if (pci_class == 0x0680 && may_be_nvidia) return NvSwitch;
  if (pci_class >> 8 == 0x02 || pci_class == 0x0c06) return Nic;
  return pci_class == 0x0604 ? PciSwitch : Unknown;
}

double nvlink_rate(int compute_capability) {
  if (compute_capability >= 100) return 50e9;
  if (compute_capability == 86) return 14e9;
  return compute_capability / 10 == 6 ? 20e9 : 25e9;
}

Path pci_path(const Machine& machine, const std::string& a, const std::string& b) {
  if (a == b) return Path::Loc;
  if (machine.find(a) == nullptr || machine.find(b) == nullptr) return Path::Sys;
  const std::vector<std::string> above_a = machine.switches_above(a);
  const std::vector<std::string> above_b = machine.switches_above(b);
  if (!above_a.empty() && !above_b.empty() && above_a[0] == above_b[0]) {
    return above_a == above_b ? Path::Pix : Path::Pxb;
  }
  if (has_link_among(machine, above_a, above_b) || has_link_among(machine, above_b, above_a)) {
    return Path::Pxb;
  }
  const int node_a = machine.numa_node_of(a), node_b = machine.numa_node_of(b);
  const bool share_cpu = node_a == node_b || node_a == kNoNumaNode || node_b == kNoNumaNode;
  return share_cpu ? Path::Phb : Path::Sys;
}

Path path_between(const Machine& machine, const std::string& a, const std::string& b) {
  const Device* first = machine.find(a);
  const Device* second = machine.find(b);
  const bool is_linked =
      a != b && first != nullptr && second != nullptr &&
      (has_nvlink_to(*first, b) || has_nvlink_to(*second, a) ||
       (has_nvlink_to(*first, kNvSwitches) && has_nvlink_to(*second, kNvSwitches)));
  return is_linked ? Path::Nvl : pci_path(machine, a, b);
}

void overlay(Machine& machine, const Machine& description) {
  for (const auto& [id, described] : description.devices) {
    Device& device = machine.devices[id];
    device.parent = described.parent;
    device.numa_node = described.numa_node;
    device.is_rdma |= described.is_rdma;
    device.has_c2c |= described.has_c2c;
    device.linked_switches = described.linked_switches;
    if (described.kind != Device::Kind::Unknown) device.kind = described.kind;
    if (device.name.empty()) device.name = described.name;
    if (!described.nvlinks.empty()) device.nvlinks = described.nvlinks;
  }
  machine.numa_nodes.insert(description.numa_nodes.begin(), description.numa_nodes.end());
  machine.knows_nvlinks |= description.knows_nvlinks;
  if (!description.cpu_vendor.empty()) machine.cpu_vendor = description.cpu_vendor;
  machine.notes.insert(machine.notes.end(), description.notes.begin(), description.notes.end());
}

}  // namespace tutti::topology
