// Made-up machines, as NCCL topology files.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>

namespace tutti::topology::made_up {

inline std::string gpu_id(int gpu) { return fmt::format("0000:{:02x}:00.0", 0x10 + gpu); }
inline std::string nic_id(int pair) { return fmt::format("0000:{:02x}:00.0", 0x80 + pair); }

// Eight GPUs. Each two share a PCIe switch with a NIC, and each four a CPU. `links` counts the
// NVLinks between two GPUs.
inline std::string eight_gpus(const std::function<int(int, int)>& links) {
  std::string text = "<system version=\"1\">\n";
  for (int gpu = 0; gpu < 8; ++gpu) {
    if (gpu % 4 == 0) text += fmt::format("<cpu numaid=\"{}\">\n", gpu / 4);
    if (gpu % 2 == 0) text += fmt::format("<pci busid=\"ffff:ff:{:02x}.0\">\n", gpu);
    text += fmt::format(R"(<pci busid="{}" class="0x030200"><gpu sm="70">)", gpu_id(gpu));
    for (int peer = 0; peer < 8; ++peer) {
      if (peer == gpu || links(gpu, peer) == 0) continue;
      text += fmt::format(R"(<nvlink target="{}" count="{}" tclass="0x030200"/>)", gpu_id(peer),
                          links(gpu, peer));
    }
    text += "</gpu></pci>\n";
    if (gpu % 2 == 1)
      text += fmt::format("<pci busid=\"{}\" class=\"0x020700\"/></pci>\n", nic_id(gpu / 2));
    if (gpu % 4 == 3) text += "</cpu>\n";
  }
  return text + "</system>\n";
}

inline int no_links(int /*a*/, int /*b*/) { return 0; }

// Six links each: two fully joined squares, and double links from corner to corner.
inline int cube_mesh(int a, int b) {
  const int difference = a ^ b;
  if (difference == 3 || difference == 4) return 2;
  return difference < 3 ? 1 : 0;
}

}  // namespace tutti::topology::made_up
