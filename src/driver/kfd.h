// What AMD's kernel driver, KFD, says in sysfs about the GPUs and their XGMI links.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace tutti::driver {

struct KfdGpu {
  std::string bus_id;                        // As "0000:3b:00.0".
  std::string architecture;                  // As "gfx942".
  std::map<std::string, double> xgmi_links;  // Bytes per second each way, by the far GPU's bus id.

  // Whether Tutti has kernels for it.
  bool is_supported() const;
};

// KFD's own, or the one that HSA_MODEL_TOPOLOGY names for ROCm.
std::string kfd_topology_folder();

// Leaves out the GPUs that this process may not read, as in a container that was given some.
std::vector<KfdGpu> survey_kfd(const std::string& folder = kfd_topology_folder());
bool has_supported_amd_gpu();

}  // namespace tutti::driver
