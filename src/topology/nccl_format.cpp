#include <algorithm>

#include "base/error.h"
#include "topology/formats.h"

namespace tutti::topology {
namespace {

// Without the programming interface in its last byte.
unsigned class_in(const XmlElement& element, std::string_view attribute) {
  return unsigned(number_in(element, attribute, element[attribute], 16) >> 8);
}

std::string far_end_of(const XmlElement& link) {
  constexpr int64_t kIbmNpuClass = 0x068001;
  if (number_in(link, "tclass", link["tclass"], 16) == kIbmNpuClass) return kCpuEnd;
  const unsigned target_class = class_in(link, "tclass");
  // A switch that a virtual machine hides has a made-up target.
  const bool is_gpu = target_class == 0 ? parse_bus_id(link["target"]).has_value()
                                        : kind_of_pci_device(target_class, 0) == Device::Kind::Gpu;
  return is_gpu ? bus_id_in(link, "target") : kNvSwitches;
}

class NcclReader {
 public:
  Machine read(const XmlElement& system) {
    const XmlElement* first = nullptr;
    for (const XmlElement& cpu : system.children) {
      if (cpu.name != "cpu") continue;
      if (first == nullptr) first = &cpu;
      // A dump from a rack with one NVLink domain lists all of its hosts.
      if (cpu["host_hash"] == (*first)["host_hash"]) read_cpu(cpu);
    }
    if (first == nullptr) system.reject("it holds no <cpu>");
    for (auto& [id, device] : machine_.devices) gather_switch_links(device);
    return std::move(machine_);
  }

 private:
  void read_cpu(const XmlElement& cpu) {
    constexpr int64_t kLastNode = 1 << 16;
    const int node =
        int(std::clamp<int64_t>(number_in(cpu, "numaid", cpu["numaid"]), 0, kLastNode));
    machine_.numa_nodes.insert(node);
    for (const XmlElement& child : cpu.children) {
      if (child.name == "pci") read_pci(child, "", node);
      if (child.name != "nic") continue;
      for (const XmlElement& net : child.children) {
        if (!net["name"].empty()) read_net(net, machine_.place(std::string(net["name"]), "", node));
      }
    }
  }

  void read_pci(const XmlElement& pci, const std::string& parent, int node) {
    const std::string id = bus_id_in(pci, "busid");
    Device& device = machine_.place(id, parent, node);
    if (device.kind == Device::Kind::Unknown) {
      device.kind = kind_of_pci_device(class_in(pci, "class"), 0);
    }
    for (const XmlElement& child : pci.children) {
      if (child.name == "pci") read_pci(child, id, node);
      if (child.name == "gpu") read_gpu(child, device);
      if (child.name != "nic") continue;
      device.kind = Device::Kind::Nic;
      for (const XmlElement& net : child.children) read_net(net, device);
    }
  }

  void read_gpu(const XmlElement& gpu, Device& device) {
    device.kind = Device::Kind::Gpu;
    device.nvlinks.clear();  // Ranks that share a GPU each list it.
    const auto capability = int(number_in(gpu, "sm", gpu["sm"]));
    if (capability > 0) device.name = fmt::format("sm_{}", capability);
    for (const XmlElement& link : gpu.children) {
      if (link.name != "nvlink") continue;
      const int64_t count = link["count"].empty() ? 1 : number_in(link, "count", link["count"]);
      if (count > 0) device.nvlinks[far_end_of(link)] += double(count) * nvlink_rate(capability);
      machine_.knows_nvlinks = true;
    }
  }

  static void read_net(const XmlElement& net, Device& device) {
    if (net.name != "net") return;
    device.kind = Device::Kind::Nic;
    if (device.name.empty()) device.name = net["name"];
    device.is_rdma |= net["gdr"] == "1";
  }

  // A link without a class may lead to a switch that the file lists.
  void gather_switch_links(Device& device) const {
    double to_switches = 0;
    std::erase_if(device.nvlinks, [&](const auto& link) {
      const Device* end = machine_.find(link.first);
      const bool is_switch = end != nullptr && end->kind == Device::Kind::NvSwitch;
      if (is_switch) to_switches += link.second;
      return is_switch;
    });
    if (to_switches > 0) device.nvlinks[kNvSwitches] += to_switches;
  }

  Machine machine_;
};

}  // namespace

Machine machine_from_nccl(const XmlElement& system) { return NcclReader().read(system); }

}  // namespace tutti::topology
