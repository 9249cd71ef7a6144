// This host's InfiniBand, RoCE and EFA ports as the kernel lists them, with or without libibverbs.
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

bool has_active_efa(const std::vector<RdmaPort>& ports);
inline constexpr const char* kEfaAdvice =
    "EFA needs the plugin aws-ofi-nccl, with its libnccl-net.so on the library path or in "
    "NCCL_NET_PLUGIN";

}  // namespace tutti
