// The two XML formats that describe a machine. All of these throw ncclInvalidArgument.
#pragma once

#include "topology/machine.h"
#include "topology/xml.h"

namespace tutti::topology {

inline constexpr size_t kMostTopologyBytes = size_t{16} << 20;
inline constexpr size_t kMostTopologyHosts = 1024;

// Either format, with one machine for each host. A dump from a rack with one NVLink domain has
// several, and so have files that were joined. An error from a file starts with its path.
std::vector<Machine> parse_topology_hosts(std::string_view text);
std::vector<Machine> read_topology_hosts(const std::string& path);
// The first host, with a note if there are others.
Machine parse_topology(std::string_view text);
Machine read_topology_file(const std::string& path);

// As `lstopo file.xml` writes it, in any version.
Machine machine_from_hwloc(const XmlElement& topology);
// As NCCL_TOPO_FILE names it. It may describe only some devices, and only their places.
std::vector<Machine> machines_from_nccl(const XmlElement& system);

// Each rejects a malformed value. An absent number is 0, and hexadecimal may start with 0x.
std::string bus_id_in(const XmlElement& element, std::string_view attribute);
int64_t number_in(const XmlElement& element, std::string_view what, std::string_view text,
                  int base = 10);

}  // namespace tutti::topology
