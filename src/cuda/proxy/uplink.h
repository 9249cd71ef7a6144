// What a rank needs beyond one host: its network, the memory for that, and its proxy.
#pragma once

#include "cuda/memory/resources.h"
#include "cuda/proxy/proxy.h"
#include "tuning/fabric.h"

namespace tutti::cuda {

// All ranks call this together. It gives `fabric` the network's measured costs.
std::unique_ptr<Network> open_gpu_network(Island& island, Fabric& fabric, const Settings& settings,
                                          std::string_view gpu_bus_id);

class Uplink {
 public:
  // The context must be current, and the rank's State clear.
  Uplink(Island& island, std::unique_ptr<Network> network, Resources& resources, const View& view,
         const Placement& placement, PlanSite site, const Settings& settings,
         std::string_view gpu_bus_id, Statistics& statistics,
         std::function<void(const Wait*)> tick);

  Proxy& proxy() noexcept { return *proxy_; }

 private:
  std::unique_ptr<Network> network_;
  std::optional<Proxy> proxy_;
};

}  // namespace tutti::cuda
