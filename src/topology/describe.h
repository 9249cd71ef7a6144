#pragma once

#include "topology/machine.h"

namespace tutti::topology {

// "GPU", "NIC", "PCI", "NVS" or "DEV".
const char* tag_of(Device::Kind kind) noexcept;

// "8 GPUs with NVSwitch, 4 NICs, 4 PCIe switches, 2 NUMA nodes, from hwloc and NVML".
std::string summary_of(const Machine& machine);

// The PCIe trees with each GPU's NVLinks, indented, in the manner of NCCL's log.
std::vector<std::string> outline_of(const Machine& machine);

// One line for each GPU that has less NVLink than the best connected one.
std::vector<std::string> describe_uneven_nvlinks(const Machine& machine);

}  // namespace tutti::topology
