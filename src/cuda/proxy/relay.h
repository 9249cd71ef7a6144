// What a rank needs beyond one host: its network, the memory for that, and its proxy.
#pragma once

#include "cuda/memory/resources.h"
#include "cuda/proxy/planner.h"
#include "cuda/proxy/proxy.h"
#include "cuda/submit/launch.h"

namespace tutti::cuda {

class Relay {
 public:
  // All ranks construct theirs together. `fabric` lacks only the network's costs.
  Relay(Island& island, Resources& resources, const View& view, Fabric fabric,
        const Settings& settings, std::string_view gpu_bus_id);

  Proxy& proxy() noexcept { return proxy_; }
  const Tuner& tuner() const noexcept { return planner_.tuner(); }
  size_t gpu_bytes() const noexcept;

  // One launch for the calls of ranks that share a context and an island.
  struct Share {
    Relay* relay;
    std::span<const Call* const> calls;
  };
  static void launch(std::span<const Share> shares, CUstream stream,
                     const driver::Capture& capture);

 private:
  int add_network_threads(const Layout& layout, Settings settings, std::string_view gpu_bus_id);
  Planner make_planner(Fabric fabric, const Settings& settings, std::string_view gpu_bus_id);
  ProxySetup prepare_proxy();
  bool provide_on_gpu(PostMemory& memory, size_t bytes);

  Island& island_;
  Resources& resources_;
  View view_;
  std::unique_ptr<Network> network_;
  Planner planner_;
  Proxy proxy_;
};

}  // namespace tutti::cuda
