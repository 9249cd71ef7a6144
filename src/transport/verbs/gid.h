// Which entry of a port's address table to use.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "base/settings.h"

namespace tutti::verbs {

// A port's global address. On RoCE it is an IPv6 address, or an IPv4 one in that form.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  bool operator==(const Gid&) const = default;
  bool is_ipv4() const noexcept;
  bool is_link_local() const noexcept;
  bool is_set() const noexcept;
  bool shares_prefix(const Gid& other, int bits) const noexcept;
  // On InfiniBand, the LID by which other subnets reach the port, or 0.
  uint16_t floating_lid() const noexcept { return uint16_t(bytes[4] << 8 | bytes[5]); }
  std::string text() const;
};

struct GidEntry {
  int index = 0;
  Gid gid;
  int roce_version = 0;  // 0 if unknown.
};

// `table` holds the entries that are set. Both throw if none will do.
GidEntry choose_roce_gid(std::span<const GidEntry> table, const Settings& settings);
GidEntry choose_infiniband_gid(std::span<const GidEntry> table, const Settings& settings);

}  // namespace tutti::verbs
