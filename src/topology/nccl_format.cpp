#include <algorithm>

#include "base/error.h"
#include "topology/formats.h"

namespace tutti::topology {
namespace {

// The six digits of a PCI class. NCCL compares them as a prefix, so "0x03" stands for any GPU.
unsigned full_class_in(const XmlElement& element, std::string_view attribute) {
  const std::string_view text = element[attribute];
  const size_t digits = text.size() - (text.starts_with("0x") ? 2 : 0);
  const size_t missing = digits == 2 || digits == 4 ? 6 - digits : 0;
  return unsigned(number_in(element, attribute, text, 16)) << (4 * missing);
}

std::string far_end_of(const XmlElement& link) {
  constexpr unsigned kIbmNpuClass = 0x068001;
  const unsigned target_class = full_class_in(link, "tclass");
  if (target_class == kIbmNpuClass) return kCpuEnd;
  // A switch that a virtual machine hides has a made-up target.
  const bool has_real_target =
      parse_bus_id(link["target"]).has_value() && !link["target"].starts_with("fffffff");
  const bool is_gpu = target_class == 0
                          ? has_real_target
                          : kind_of_pci_device(target_class >> 8, 0) == Device::Kind::Gpu;
  return is_gpu ? bus_id_in(link, "target") : kNvSwitches;
}

// Reads the <cpu> elements of one host.
class NcclReader {
 public:
  void read_cpu(const XmlElement& cpu) {
    constexpr int64_t kLastNode = 1 << 16;
    // Linux says -1 for a device whose node it does not know.
    const int64_t stated = std::min(number_in(cpu, "numaid", cpu["numaid"]), kLastNode);
    const int node = int(std::max<int64_t>(stated, 0));
    if (stated >= 0) machine_.numa_nodes.insert(node);
    if (machine_.cpu_vendor.empty()) {
      machine_.cpu_vendor = cpu[cpu["vendor"].empty() ? "arch" : "vendor"];
    }
    for (const XmlElement& child : cpu.children) {
      if (child.name == "pci") read_pci(child, "", node);
      if (child.name == "nic") read_interfaces_off_pci(child, stated < 0 ? kNoNumaNode : node);
    }
  }

  Machine finish() {
    for (auto& [id, device] : machine_.devices) gather_switch_links(device);
    if (!linked_to_themselves_.empty()) {
      machine_.notes.push_back(fmt::format(
          "the file links {} of its GPUs to themselves, {} first; those NVLinks are dropped",
          linked_to_themselves_.size(), *linked_to_themselves_.begin()));
    }
    if (has_xgmi_)
      machine_.notes.emplace_back("the file's XGMI links between AMD GPUs are not used");
    return std::move(machine_);
  }

 private:
  // NCCL lists an interface that is no PCI device under the CPU of each rank that sees it.
  void read_interfaces_off_pci(const XmlElement& nic, int node) {
    for (const XmlElement& net : nic.children) {
      if (net.name != "net" || net["name"].empty()) continue;
      Device& device = machine_.place(std::string(net["name"]), "", node);
      if (device.numa_node != node) device.numa_node = kNoNumaNode;
      read_net(net, device);
    }
  }

  void read_pci(const XmlElement& pci, const std::string& parent, int node) {
    constexpr unsigned kInfiniBandClass = 0x0207, kMadeUpVendor = 0xffff;
    const std::string id = bus_id_in(pci, "busid");
    Device& device = machine_.place(id, parent, node);
    const unsigned pci_class = full_class_in(pci, "class") >> 8;
    const auto vendor = unsigned(number_in(pci, "vendor", pci["vendor"], 16));
    if (device.kind == Device::Kind::Unknown) {
      device.kind = kind_of_pci_device(pci_class, vendor == kMadeUpVendor ? 0 : vendor);
    }
    device.is_rdma |= pci_class == kInfiniBandClass;
    for (const XmlElement& child : pci.children) {
      if (child.name == "pci") read_pci(child, id, node);
      if (child.name == "pcilink") device.linked_switches.insert(bus_id_in(child, "target"));
      if (child.name == "gpu") read_gpu(child, id, device);
      if (child.name != "nic") continue;
      device.kind = Device::Kind::Nic;
      for (const XmlElement& net : child.children) {
        if (net.name == "net") read_net(net, device);
      }
    }
  }

  void read_gpu(const XmlElement& gpu, const std::string& id, Device& device) {
    device.kind = Device::Kind::Gpu;
    // RCCL writes the architecture in `gcn`, and a count of compute units in `sm`.
    const auto capability = gpu["gcn"].empty() ? int(number_in(gpu, "sm", gpu["sm"])) : 0;
    device.name = capability > 0 ? fmt::format("sm_{}", capability) : std::string(gpu["gcn"]);
    if (!device.nvlinks.empty()) return;  // Ranks that share a GPU each list it.
    for (const XmlElement& link : gpu.children) {
      has_xgmi_ |= link.name == "xgmi";
      device.has_c2c |= link.name == "c2c";
      if (link.name != "nvlink") continue;
      const std::string end = far_end_of(link);
      if (end == id) {
        linked_to_themselves_.insert(id);
        continue;
      }
      const int64_t count = link["count"].empty() ? 1 : number_in(link, "count", link["count"]);
      if (count > 0) device.nvlinks[end] += double(count) * nvlink_rate(capability);
      machine_.knows_nvlinks = true;
    }
  }

  // NCCL's sockets all have port 0, and the ports of an RDMA card count from 1.
  static void read_net(const XmlElement& net, Device& device) {
    device.kind = Device::Kind::Nic;
    if (device.name.empty()) device.name = net["name"];
    device.is_rdma |= net["gdr"] == "1" || number_in(net, "port", net["port"]) > 0;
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
  std::set<std::string> linked_to_themselves_;
  bool has_xgmi_ = false;
};

}  // namespace

std::vector<Machine> machines_from_nccl(const XmlElement& system) {
  std::vector<NcclReader> readers;
  std::map<std::string_view, size_t> reader_of_hash;
  // A <cpu> that was added to a dump by hand may have no hash. It belongs to the first host.
  std::string_view first_hash;
  for (const XmlElement& cpu : system.children) {
    if (first_hash.empty()) first_hash = cpu["host_hash"];
  }
  for (const XmlElement& cpu : system.children) {
    if (cpu.name != "cpu") continue;
    const std::string_view hash = cpu["host_hash"].empty() ? first_hash : cpu["host_hash"];
    const auto [entry, is_new] = reader_of_hash.try_emplace(hash, readers.size());
    if (is_new) readers.emplace_back();
    readers[entry->second].read_cpu(cpu);
  }
  if (readers.empty()) system.reject("it holds no <cpu>");
  std::vector<Machine> machines;
  for (NcclReader& reader : readers) machines.push_back(reader.finish());
  for (const auto& [hash, index] : reader_of_hash) machines[index].host_hash = hash;
  return machines;
}

}  // namespace tutti::topology
