#include "driver/kfd.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace tutti::driver {
namespace {

using KfdProperties = std::map<std::string, uint64_t>;

// The folders 0, 1, ... in `parent` each have a file with a name and a number on every line.
std::vector<KfdProperties> read_numbered_folders(const std::string& parent) {
  std::vector<KfdProperties> all;
  while (access(fmt::format("{}/{}", parent, all.size()).c_str(), F_OK) == 0) {
    const std::string path = fmt::format("{}/{}/properties", parent, all.size());
    KfdProperties& properties = all.emplace_back();
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
    char name[64];
    char number[24];
    while (file && std::fscanf(file.get(), "%63s %23s", name, number) == 2) {
      properties[name] = std::strtoull(number, nullptr, 10);
    }
  }
  return all;
}

std::string bus_id_of_node(KfdProperties& node) {
  const uint64_t location = node["location_id"];
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", node["domain"], location >> 8 & 0xff,
                     location >> 3 & 0x1f, location & 7);
}

// 90010 is gfx90a.
std::string architecture_of_node(KfdProperties& node) {
  const uint64_t version = node["gfx_target_version"];
  return fmt::format("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

bool KfdGpu::is_supported() const {
  return architecture == "gfx90a" || architecture == "gfx942" || architecture == "gfx950";
}

std::string kfd_topology_folder() {
  const char* model = std::getenv("HSA_MODEL_TOPOLOGY");
  return model != nullptr ? model : "/sys/class/kfd/kfd/topology";
}

std::vector<KfdGpu> survey_kfd(const std::string& folder) {
  constexpr uint64_t kXgmiType = 11;
  constexpr double kUnstatedRate = 50e9;  // Older kernels give none.
  std::vector<KfdProperties> nodes = read_numbered_folders(folder + "/nodes");
  const auto is_gpu = [&](uint64_t node) {
    return node < nodes.size() && nodes[node]["simd_count"] > 0;
  };
  std::vector<KfdGpu> gpus;
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (!is_gpu(node)) continue;
    KfdGpu gpu{bus_id_of_node(nodes[node]), architecture_of_node(nodes[node]), {}};
    for (KfdProperties& link :
         read_numbered_folders(fmt::format("{}/nodes/{}/io_links", folder, node))) {
      if (link["type"] != kXgmiType || !is_gpu(link["node_to"])) continue;
      const auto megabytes = double(link["max_bandwidth"]);
      gpu.xgmi_links[bus_id_of_node(nodes[link["node_to"]])] =
          megabytes > 0 ? 1e6 * megabytes : kUnstatedRate;
    }
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

bool has_supported_amd_gpu() { return std::ranges::any_of(survey_kfd(), &KfdGpu::is_supported); }

}  // namespace tutti::driver
