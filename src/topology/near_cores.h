#pragma once

#include <sched.h>

#include <string>
#include <string_view>

namespace tutti::topology {

// Whether the thread may run on the NUMA node of the PCI device that has this folder under /sys.
bool has_cores_near(const std::string& pci_folder);

// For a scope, keeps the thread to those of its cores that are on a PCI device's NUMA node. It does
// nothing where it has none there.
class NearCores {
 public:
  explicit NearCores(std::string_view bus_id);
  NearCores(const NearCores&) = delete;
  NearCores& operator=(const NearCores&) = delete;
  ~NearCores();

 private:
  cpu_set_t before_{};
  bool has_moved_ = false;
};

}  // namespace tutti::topology
