// Which of this host's addresses other hosts should try.
#pragma once

#include <string>
#include <vector>

#include "transport/socket_address.h"

namespace tutti {

inline constexpr size_t kMaxCandidateAddresses = 4;

struct Interface {
  std::string name;
  SocketAddress address;
  bool has_carrier = true;
  SocketAddress netmask = {};
};

struct InterfaceChoice {
  std::vector<Interface> interfaces;  // The best first; never empty.
  std::string reason;
};

// One entry for each address of each interface that is up.
std::vector<Interface> list_interfaces();

// Applies NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. Container bridges and loopback mean something
// else on every host, so they are chosen only where nothing better is allowed. Of the others,
// InfiniBand comes first, and then NCCL_COMM_ID's subnet, as in NCCL.
InterfaceChoice choose_interfaces(std::vector<Interface> interfaces, const Settings& settings);

}  // namespace tutti
