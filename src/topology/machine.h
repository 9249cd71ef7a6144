// A machine as a graph: a PCIe tree under each NUMA node, and NVLinks between its GPUs.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topology/path.h"

namespace tutti::topology {

// Far above any real machine.
inline constexpr size_t kMostGpus = 256;
inline constexpr size_t kMostDevices = 16384;

// The far ends of NVLinks that are no GPU. All NVSwitches count as one fabric.
inline constexpr const char* kNvSwitches = "NVSwitch";
inline constexpr const char* kCpuEnd = "CPU";

// Of an interface that is equally near to all CPUs, such as a bridge or a tunnel.
inline constexpr int kNoNumaNode = -1;
inline constexpr std::string_view kAmdVendor = "AuthenticAMD";

struct Device {
  enum class Kind : uint8_t { Unknown, PciSwitch, Gpu, Nic, NvSwitch };

  Kind kind = Kind::Unknown;
  std::string parent = {};  // A PCIe switch, known by its upstream port; "" directly under a CPU.
  int numa_node = 0;        // Only that of a device without a parent counts.
  std::string name = {};
  bool is_rdma = false;
  std::map<std::string, double> nvlinks = {};  // Bytes per second each way, by far end.
  std::set<std::string> refused_peers = {};
  std::set<std::string> linked_switches = {};  // Those that a switch reaches without a CPU.
  bool has_c2c = false;  // A GPU whose link to its CPU is NVLink-C2C, as on Grace.
};

struct Machine {
  std::map<std::string, Device> devices;  // By bus id. A NIC that has none goes by its name.
  std::set<int> numa_nodes;
  std::string cpu_vendor;      // As CPUID spells it, or else the architecture. Empty if unknown.
  std::string host_hash;       // What tells the hosts of an NCCL dump apart.
  bool knows_nvlinks = false;  // If not, GPUs without any may still have some.
  bool has_xgmi = false;       // Its "NVLinks" are AMD's XGMI links.
  std::vector<std::string> sources;
  std::vector<std::string> notes;  // What could not be found out, and why.

  const Device* find(const std::string& id) const;
  // In the order of the PCIe trees.
  std::vector<std::string> all_of(Device::Kind kind) const;
  // The outermost first.
  std::vector<std::string> switches_above(const std::string& id) const;
  int numa_node_of(const std::string& id) const;

  // Gives the device with that id, which keeps its place if it has one. Throws past the limits.
  Device& place(const std::string& id, const std::string& parent, int numa_node);
  // The same, under a row of PCI bridges of which the outermost is a root port.
  Device& place_behind(std::span<const std::string> bridges, const std::string& id, int numa_node);
};

// "0000:3b:00.0", from any case and width, with or without the domain.
std::optional<std::string> parse_bus_id(std::string_view text);
// From a PCI class such as 0x0302. A vendor of 0 is unknown.
Device::Kind kind_of_pci_device(unsigned pci_class, unsigned vendor);
double nvlink_rate(int compute_capability);

Path pci_path(const Machine& machine, const std::string& a, const std::string& b);
Path path_between(const Machine& machine, const std::string& a, const std::string& b);

// Takes whatever `description` says, and keeps the rest.
void overlay(Machine& machine, const Machine& description);

}  // namespace tutti::topology
