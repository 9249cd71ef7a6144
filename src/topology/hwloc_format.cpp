#include <algorithm>
#include <bit>

#include "base/error.h"
#include "topology/formats.h"

namespace tutti::topology {
namespace {

std::vector<std::string_view> words_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (size_t start = 0; (start = text.find_first_not_of(separators, start)) != text.npos;) {
    words.push_back(text.substr(start, text.find_first_of(separators, start) - start));
    start += words.back().size();
  }
  return words;
}

// A set is written as 32-bit words, the highest first; a word of zeros may be left empty.
std::optional<int> first_node_of(const XmlElement& object) {
  std::string_view set = object["nodeset"];
  for (int offset = 0; !set.empty(); offset += 32) {
    const size_t comma = set.rfind(',');
    const std::string_view word = set.substr(comma + 1);
    if (word.find("...") != word.npos) return offset;
    if (const int64_t bits = number_in(object, "nodeset", word, 16); bits != 0) {
      return offset + std::countr_zero(uint64_t(bits));
    }
    set = set.substr(0, comma == set.npos ? 0 : comma);
  }
  return std::nullopt;
}

std::string_view info_of(const XmlElement& object, std::string_view name) {
  for (const XmlElement& child : object.children) {
    if (child.name == "info" && child["name"] == name) return child["value"];
  }
  return {};
}

class HwlocReader {
 public:
  Machine read(const XmlElement& topology) {
    for (const XmlElement& child : topology.children) {
      if (child.name == "object") read_object(child, 0);
    }
    if (!has_objects_) topology.reject("it holds no <object>");
    for (const XmlElement& child : topology.children) {
      if (child.name.starts_with("distances2") && child["name"] == "NVLinkBandwidth") {
        read_nvlinks(child);
      }
    }
    return std::move(machine_);
  }

 private:
  void read_object(const XmlElement& object, int numa_node) {
    has_objects_ = true;
    const std::string_view type = object["type"];
    numa_node = first_node_of(object).value_or(numa_node);
    if (type == "NUMANode") machine_.numa_nodes.insert(numa_node);
    if (type == "PCIDev") return read_device(object, numa_node);
    if (machine_.cpu_vendor.empty()) machine_.cpu_vendor = info_of(object, "CPUVendor");
    if (type == "Package") name_end(object, kCpuEnd);
    const bool is_pci_bridge = type == "Bridge" && !object["pci_busid"].empty();
    if (is_pci_bridge) bridges_.push_back(bus_id_in(object, "pci_busid"));
    for (const XmlElement& child : object.children) {
      if (child.name == "object") read_object(child, numa_node);
    }
    if (is_pci_bridge) bridges_.pop_back();
  }

  void read_device(const XmlElement& object, int numa_node) {
    // "0302 [10de:1db8] ...": the class, then the vendor.
    std::vector<std::string_view> codes = words_of(object["pci_type"], " []:");
    codes.resize(2);
    Device found{kind_of_pci_device(unsigned(number_in(object, "pci_type", codes[0], 16)),
                                    unsigned(number_in(object, "pci_type", codes[1], 16)))};
    if (object["subtype"] == "NVSwitch") found.kind = Device::Kind::NvSwitch;
    found.name = info_of(object, "PCIDevice");
    const std::string id = bus_id_in(object, "pci_busid");
    for (const XmlElement& child : object.children) {
      if (child["type"] == "OSDev") read_os_device(child, id, found);
    }
    if (found.kind == Device::Kind::Unknown) return;
    name_end(object, found.kind == Device::Kind::NvSwitch ? kNvSwitches : id);
    Device& device = machine_.place_behind(bridges_, id, numa_node);
    device.kind = found.kind;
    device.name = found.name;
    device.is_rdma = found.is_rdma;
  }

  void read_os_device(const XmlElement& object, const std::string& id, Device& device) {
    const std::string_view name = object["name"];
    name_end(object, id);
    if (name.starts_with("nvml") || name.starts_with("cuda")) {
      device.kind = Device::Kind::Gpu;
      if (const auto model = info_of(object, "GPUModel"); !model.empty()) device.name = model;
    } else if (device.kind == Device::Kind::Nic && !device.is_rdma) {
      // The types for OpenFabrics: a number in version 2, a set of bits in version 3.
      const std::string_view type = object["osdev_type"];
      device.is_rdma = type == "3" || type == "32" || type == "48";
      device.name = name;
    }
  }

  void name_end(const XmlElement& object, std::string end) {
    ends_[std::string(object["gp_index"])] = std::move(end);
  }

  // A square matrix in MB/s, over objects written as "OSDev:802" or "802".
  void read_nvlinks(const XmlElement& matrix) {
    std::vector<std::string> ends;
    std::vector<std::string_view> rates;
    for (const XmlElement& child : matrix.children) {
      for (const std::string_view word : words_of(child.text, " \t\r\n")) {
        if (child.name == "u64values") rates.push_back(word);
        if (child.name == "indexes")
          ends.push_back(ends_[std::string(word.substr(word.find(':') + 1))]);
      }
    }
    if (rates.size() != ends.size() * ends.size()) {
      matrix.reject(fmt::format("it has {} values for {} objects", rates.size(), ends.size()));
    }
    machine_.knows_nvlinks = true;
    for (size_t cell = 0; cell < rates.size(); ++cell) {
      const auto from = machine_.devices.find(ends[cell / ends.size()]);
      const std::string& to = ends[cell % ends.size()];
      const double rate = 1e6 * double(number_in(matrix, "a value", rates[cell]));
      if (from == machine_.devices.end() || to.empty() || to == from->first || rate <= 0) continue;
      from->second.nvlinks[to] += rate;
    }
  }

  Machine machine_;
  bool has_objects_ = false;
  std::vector<std::string> bridges_;         // Above the present object.
  std::map<std::string, std::string> ends_;  // What each gp_index is to an NVLink.
};

}  // namespace

Machine machine_from_hwloc(const XmlElement& topology) { return HwlocReader().read(topology); }

}  // namespace tutti::topology
