#pragma once

#include <sched.h>

#include <string_view>

namespace tutti::topology {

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
