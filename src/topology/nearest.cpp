#include "topology/nearest.h"

#include <numeric>

namespace tutti::topology {

NearestNics nearest_nics(std::string_view /*gpu_bus_id*/, std::span<const std::string> nics,
                         const Settings& /*settings*/) {
  NearestNics nearest{std::vector<int>(nics.size())};
  std::iota(nearest.indices.begin(), nearest.indices.end(), 0);
  return nearest;
}

}  // namespace tutti::topology
