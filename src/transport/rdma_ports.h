// This host's InfiniBand, RoCE and EFA ports, which only a network plugin can use.
#pragma once

#include <string>
#include <vector>

namespace tutti {

struct RdmaPort {
  std::string name;  // "mlx5_0:1"
  bool is_active = false;
  std::string link;  // "InfiniBand, 400 Gb/sec (4X NDR)"
};

// `root` is what stands before /sys.
std::vector<RdmaPort> list_rdma_ports(const std::string& root = "");
// "8 x InfiniBand, 400 Gb/sec (4X NDR)", or nothing if no port is active.
std::string describe_active_ports(const std::vector<RdmaPort>& ports);
// Which plugin to install for the active ports, as a sentence that starts with "install".
std::string advise_on_plugin(const std::vector<RdmaPort>& ports);

}  // namespace tutti
