// Which network cards a GPU should use.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"
#include "topology/machine.h"

namespace tutti::topology {

struct NearestNics {
  // Equally near, and never empty. GPUs that share cards get them in different orders.
  std::vector<int> indices;
  Path path = Path::Sys;
  bool gpu_has_c2c = false;
};

// `nics` must not be empty. Each is a PCI bus id, a path under /sys (a plugin's pciPath), an
// interface's name, or "" if unknown. With an empty bus id all are equally near.
NearestNics nearest_nics(std::string_view gpu_bus_id, std::span<const std::string> nics,
                         const Settings& settings);

// The same on a given machine, whose ids name the GPU and the NICs.
NearestNics nearest_among(const Machine& machine, const std::string& gpu,
                          std::span<const std::string> nics);

// The best sort that the machine has: RDMA cards, other PCI cards, other interfaces, and last those
// of containers.
std::vector<std::string> data_nics(const Machine& machine);

// A bridge or a tunnel for containers or virtual machines, going by its name.
bool is_container_network(std::string_view interface);

}  // namespace tutti::topology
