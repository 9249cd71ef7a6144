// Which ports of two ranks talk to each other. Both ranks work that out from the same facts.
#pragma once

#include <span>
#include <vector>

#include "transport/verbs/gid.h"

namespace tutti::verbs {

inline constexpr size_t kMostRails = 4;

// What a rank tells a peer about one of its ports. It lists them in its order of preference.
struct PortOffer {
  Gid gid;
  std::array<char, 32> name{};
  uint32_t failed_with = 0;  // A bit for each of the peer's ports.
  int32_t rail = 0;
  uint16_t lid = 0;
  uint8_t mtu = 0;  // An ibv_mtu.
  uint8_t is_roce = 0;
  uint8_t is_usable = 0;
  uint8_t is_near = 0;  // The others are spares.
  std::array<uint8_t, 2> padding{};

  // "mlx5_0:1 (GID ::ffff:10.0.0.1)"
  std::string describe() const;
};

struct PortPair {
  size_t lower;  // Among the ports of the lower rank.
  size_t higher;

  bool operator==(const PortPair&) const = default;
};

struct PairingRules {
  size_t most_rails = kMostRails;
  bool may_cross_rails = true;
};

// Pairs that share no port, and are as near as any. None means TCP.
std::vector<PortPair> pair_ports(std::span<const PortOffer> lower,
                                 std::span<const PortOffer> higher, PairingRules rules);

}  // namespace tutti::verbs
