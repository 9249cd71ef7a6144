#include "topology/discovery.h"

#include <unistd.h>

#include <mutex>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "base/log.h"
#include "driver/vendor.h"
#include "topology/formats.h"

namespace tutti::topology {
namespace {

// Where NVIDIA's topology daemon describes a virtual machine.
constexpr const char* kDaemonTopologyFile = "/var/run/nvidia-topologyd/virtualTopology.xml";

// By NCCL_TOPO_FILE's value. It is never destroyed, since a thread may use it during exit.
class MachineCache {
 public:
  std::shared_ptr<const Machine> get(const std::string& key, auto&& make) {
    const std::lock_guard guard(lock_);
    const auto found = machines_.find(key);
    return found != machines_.end() ? found->second : machines_[key] = make();
  }

 private:
  ForkSafeLock lock_;
  std::map<std::string, std::shared_ptr<const Machine>> machines_;
};

Machine survey_pci() {
  try {
    return survey_with_hwloc();
  } catch (const Error& error) {
    Machine machine = survey_sysfs();
    machine.notes.push_back(fmt::format("hwloc is not used, as {}", error.what()));
    return machine;
  }
}

}  // namespace

void add_nvml_survey(Machine& machine, const driver::NvmlSurvey& survey) {
  using End = driver::NvmlLink::End;
  if (!survey.failure.empty()) {
    machine.notes.push_back(fmt::format("NVML is not used, as {}", survey.failure));
    return;
  }
  machine.sources.emplace_back("NVML");
  machine.knows_nvlinks = true;
  for (const driver::NvmlGpu& gpu : survey.gpus) {
    Device& device = machine.place(gpu.bus_id, "", 0);
    device.kind = Device::Kind::Gpu;
    device.name = gpu.model;
    device.has_c2c = gpu.has_c2c;
    device.refused_peers = {gpu.refused_peers.begin(), gpu.refused_peers.end()};
    device.nvlinks.clear();
    for (const driver::NvmlLink& link : gpu.links) {
      const char* other = link.end == End::Switch ? kNvSwitches : kCpuEnd;
      device.nvlinks[link.end == End::Gpu ? link.bus_id : other] +=
          nvlink_rate(gpu.compute_capability);
    }
  }
}

void add_kfd_survey(Machine& machine, const std::vector<driver::KfdGpu>& gpus) {
  if (gpus.empty()) {
    machine.notes.emplace_back("KFD lists no GPU");
    return;
  }
  machine.sources.emplace_back("KFD");
  machine.knows_nvlinks = machine.has_xgmi = true;
  for (const driver::KfdGpu& gpu : gpus) {
    Device& device = machine.place(gpu.bus_id, "", 0);
    device.kind = Device::Kind::Gpu;
    device.name = gpu.architecture;
    device.nvlinks = gpu.xgmi_links;
  }
}

std::shared_ptr<const Machine> described_machine(const Settings& settings) {
  static auto* const cache = new MachineCache;
  return cache->get(settings.topology_file, [&]() -> std::shared_ptr<const Machine> {
    const bool is_named = !settings.topology_file.empty();
    if (!is_named && access(kDaemonTopologyFile, F_OK) != 0) return nullptr;
    try {
      return std::make_shared<Machine>(
          read_topology_file(is_named ? settings.topology_file : kDaemonTopologyFile));
    } catch (const Error& error) {
      log::alert("{}{}; going on with the topology that this machine reports",
                 is_named ? "NCCL_TOPO_FILE=" : "", error.what());
      return nullptr;
    }
  });
}

std::shared_ptr<const Machine> this_machine(const Settings& settings) {
  static auto* const cache = new MachineCache;
  return cache->get(settings.topology_file, [&] {
    auto machine = std::make_shared<Machine>(survey_pci());
    if (driver::vendor() == driver::Vendor::Amd) {
      add_kfd_survey(*machine, driver::survey_kfd());
    } else {
      add_nvml_survey(*machine, driver::survey_with_nvml());
    }
    if (const auto description = described_machine(settings)) {
      overlay(*machine, *description);
      machine->sources.push_back(description->sources[0]);
    }
    return machine;
  });
}

}  // namespace tutti::topology
