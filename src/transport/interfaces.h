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

bool is_own(const SocketAddress& address, const std::vector<Interface>& interfaces) noexcept;

// Where to listen for peers that call this host by a name, which here resolves to `resolved`. The
// name may mean loopback to the host itself, or an address that is translated on the way. Then the
// chosen interfaces are listed too. The ports are 0.
std::vector<SocketAddress> addresses_behind_name(const std::vector<SocketAddress>& resolved,
                                                 const Settings& settings);

}  // namespace tutti
