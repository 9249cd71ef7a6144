#pragma once

#include "plugin/net_plugin.h"
#include "transport/network_control.h"

namespace tutti {

struct PluginUse {
  std::unique_ptr<NetPlugin> plugin;
  std::vector<int> devices{};  // Lanes take them in turn.
  // A sender takes the first of these that is on its receiver's rail, if its lane's card is not.
  std::vector<int> rail_devices{};
  uint64_t key = 0;         // Random.
  bool serves_gpu = false;  // Equal on all ranks.
  bool reaches_gpu_memory = false;
  bool any_rank_reaches_gpu_memory = false;
  bool needs_flush = false;
  bool needs_pcie_mapping = false;
};

// `sockets` carries each receiver's handle to its sender, and keeps `faults` alive.
std::unique_ptr<Network> make_plugin_network(PluginUse use, std::unique_ptr<Network> sockets,
                                             NetworkFaults& faults, int rank, int ranks);

}  // namespace tutti
