// Finds out what this machine is. Nothing here fails: what is missing becomes one of its notes.
#pragma once

#include <memory>

#include "base/settings.h"
#include "driver/kfd.h"
#include "driver/nvml.h"
#include "topology/machine.h"

namespace tutti::topology {

// From hwloc or else sysfs, and NVML or KFD, with NCCL_TOPO_FILE on top. Found once per process.
std::shared_ptr<const Machine> this_machine(const Settings& settings);
// Only what NCCL_TOPO_FILE says; null without a usable one. A bad file warns once.
std::shared_ptr<const Machine> described_machine(const Settings& settings);

// The pieces. This one throws where hwloc is missing or fails.
Machine survey_with_hwloc(const char* library_name = "libhwloc.so.15");
Machine survey_sysfs(const std::string& sysfs = "/sys");
void add_nvml_survey(Machine& machine, const driver::NvmlSurvey& survey);
void add_kfd_survey(Machine& machine, const std::vector<driver::KfdGpu>& gpus);

// The PCI devices on the way to a file under /sys, the outermost first.
std::vector<std::string> bus_ids_along(const std::string& path);

}  // namespace tutti::topology
