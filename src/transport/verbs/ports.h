// The InfiniBand and RoCE ports that the settings allow.
#pragma once

#include <optional>

#include "transport/verbs/device.h"
#include "transport/verbs/gid.h"

namespace tutti::verbs {

inline constexpr size_t kMostPorts = 32;

struct Port {
  std::string name() const;  // "mlx5_0:1"
  bool is_roce() const noexcept { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  bool is_usable() const noexcept { return obstacle.empty(); }
  int megabits_per_second() const noexcept;
  // "active, RoCE v2, 400 Gb/s, MTU 4096, GID 3 is ::ffff:10.0.0.1", or its obstacle.
  std::string describe() const;
  // Reads its state and chooses its address.
  void refresh(const Settings& settings);

  std::shared_ptr<Device> device;
  uint8_t number = 1;
  // Ports with the same number on different hosts are taken to be wired to each other.
  int rail = 0;
  ibv_port_attr attributes{};
  GidEntry address = {};
  std::string obstacle = {};  // Why it cannot be used now.
};

struct FoundPorts {
  std::vector<Port> ports;  // In the order of their PCI addresses.
  std::string why_none;     // Empty if one of them is usable.
};
FoundPorts find_ports(const Settings& settings);

// NCCL_IB_HCA.
class PortFilter {
 public:
  // Throws.
  explicit PortFilter(std::string_view text);

  bool may_allow(std::string_view device) const noexcept;
  bool allows(std::string_view device, int port) const noexcept;
  std::optional<int> rail_of(std::string_view device, int port) const noexcept;

 private:
  struct Entry {
    std::string name;
    std::optional<int> port, rail;
  };
  const Entry* find(std::string_view device, std::optional<int> port) const noexcept;

  std::vector<Entry> entries_;
  bool excludes_ = false;
  bool is_exact_ = false;
};

}  // namespace tutti::verbs
