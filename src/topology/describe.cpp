#include "topology/describe.h"

#include <fmt/core.h>

#include <algorithm>

namespace tutti::topology {
namespace {

// By NUMA node and parent.
using DeviceFamilies = std::map<std::pair<int, std::string>, std::vector<std::string>>;

void outline_children(const Machine& machine, DeviceFamilies& families, int node,
                      const std::string& parent, const std::string& indent,
                      std::vector<std::string>& lines) {
  for (const std::string& id : families[{node, parent}]) {
    const Device& device = *machine.find(id);
    lines.push_back(fmt::format("{}+ {}/{}{}{}{}", indent, tag_of(device.kind), id,
                                device.name.empty() ? "" : " ", device.name,
                                device.is_rdma ? " (RDMA)" : ""));
    for (const auto& [end, rate] : device.nvlinks) {
      const bool is_gpu = end != kNvSwitches && end != kCpuEnd;
      lines.push_back(fmt::format("{}  + {}[{:.1f}] - {}{}", indent,
                                  machine.has_xgmi ? "XGMI" : "NVL", rate / 1e9,
                                  is_gpu ? "GPU/" : "", end));
    }
    outline_children(machine, families, node, id, indent + "  ", lines);
  }
}

}  // namespace

const char* tag_of(Device::Kind kind) noexcept {
  constexpr const char* kTags[] = {"DEV", "PCI", "GPU", "NIC", "NVS"};
  return kTags[size_t(kind)];
}

std::string summary_of(const Machine& machine) {
  const auto counted = [](size_t count, const char* one, const char* many) {
    return fmt::format("{} {}", count, count == 1 ? one : many);
  };
  const std::vector<std::string> gpus = machine.all_of(Device::Kind::Gpu);
  const char* links = "";
  for (const std::string& gpu : gpus) {
    const auto& nvlinks = machine.find(gpu)->nvlinks;
    if (!nvlinks.empty()) links = nvlinks.contains(kNvSwitches) ? " with NVSwitch" : " with NVLink";
  }
  if (machine.has_xgmi && *links != '\0') links = " with XGMI";
  std::string text = fmt::format(
      "{}{}, {}, {}, {}, from ", counted(gpus.size(), "GPU", "GPUs"), links,
      counted(machine.all_of(Device::Kind::Nic).size(), "NIC", "NICs"),
      counted(machine.all_of(Device::Kind::PciSwitch).size(), "PCIe switch", "PCIe switches"),
      counted(machine.numa_nodes.size(), "NUMA node", "NUMA nodes"));
  for (const std::string& source : machine.sources) {
    text += (&source == machine.sources.data() ? "" : " and ") + source;
  }
  return text;
}

std::vector<std::string> outline_of(const Machine& machine) {
  DeviceFamilies families;
  for (const auto& [id, device] : machine.devices) {
    families[{machine.numa_node_of(id), device.parent}].push_back(id);
  }
  std::vector<std::string> lines;
  for (const int node : machine.numa_nodes) {
    lines.push_back(fmt::format("CPU/{}", node));
    outline_children(machine, families, node, "", "", lines);
  }
  if (families.contains({kNoNumaNode, ""})) {
    lines.emplace_back("On no one CPU");
    outline_children(machine, families, kNoNumaNode, "", "", lines);
  }
  return lines;
}

std::vector<std::string> describe_uneven_nvlinks(const Machine& machine) {
  if (machine.has_xgmi) return {};  // Its meshes may be uneven by design.
  std::map<std::string, double> totals;
  double most = 0;
  for (const std::string& gpu : machine.all_of(Device::Kind::Gpu)) {
    double& total = totals[gpu];
    for (const auto& [end, rate] : machine.find(gpu)->nvlinks) total += rate;
    most = std::max(most, total);
  }
  std::vector<std::string> lines;
  for (const auto& [gpu, total] : totals) {
    if (total >= most) continue;
    lines.push_back(fmt::format(
        "GPU {} has {}, where another has {:.0f} GB/s; check it with `nvidia-smi nvlink --status`",
        gpu, total == 0 ? "no NVLink" : fmt::format("{:.0f} GB/s of NVLink", total / 1e9),
        most / 1e9));
  }
  return lines;
}

}  // namespace tutti::topology
