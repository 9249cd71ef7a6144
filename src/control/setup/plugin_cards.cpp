#include "control/setup/plugin_cards.h"

#include <algorithm>

#include "base/log.h"
#include "topology/gpu_direct.h"

namespace tutti {
namespace {

constexpr log::Subsystem kPluginLines = log::Subsystem::Init | log::Subsystem::Net;

// A cloud's plugin, such as aws-ofi-nccl, sets these two when it starts.
Settings with_plugins_wishes(Settings settings) {
  const Settings now = read_settings();
  if (settings.topology_file.empty()) settings.topology_file = now.topology_file;
  settings.force_flush |= now.force_flush;
  return settings;
}

topology::GpuDirect judge_card(const NetDevice& card, const Settings& settings,
                               std::string_view gpu_bus_id) {
  if ((card.memory_kinds & (NCCL_PTR_CUDA | NCCL_PTR_DMABUF)) == 0) {
    return {"the plugin cannot register GPU memory"};
  }
  topology::GpuDirect verdict = topology::judge_gpu_direct(
      gpu_bus_id, topology::nearest_nics(gpu_bus_id, {&card.pci_path, 1}, settings), settings);
  verdict.needs_flush |= card.demands_flush;
  return verdict;
}

void settle_gpu_direct(PluginUse& use, const Settings& settings, std::string_view gpu_bus_id) {
  std::string obstacle;
  for (const int device : use.devices) {
    const auto verdict = judge_card(use.plugin->devices()[size_t(device)], settings, gpu_bus_id);
    if (obstacle.empty()) obstacle = verdict.obstacle;
    use.needs_flush |= verdict.needs_flush;
    use.needs_pcie_mapping |= verdict.needs_pcie_mapping;
  }
  use.reaches_gpu_memory = obstacle.empty();
  log::info(kPluginLines, "NET/{} : GPU Direct RDMA {} for GPU {}{}", use.plugin->name(),
            obstacle.empty() ? "Enabled" : "Disabled", gpu_bus_id,
            !obstacle.empty() ? ", as " + obstacle
            : use.needs_flush ? ", with flushes"
                              : "");
}

// A card that is not among the nearest will do only if it can reach the memory that they do.
std::vector<int> cards_for_other_rails(const PluginUse& use, const Settings& settings,
                                       std::string_view gpu_bus_id) {
  if (settings.cross_nic == CrossNic::Freely) return {};
  std::vector<int> cards = use.devices;
  if (settings.cross_nic == CrossNic::Rarely) return cards;
  for (int device = 0; device < std::ssize(use.plugin->devices()); ++device) {
    if (std::count(cards.begin(), cards.end(), device) != 0) continue;
    if (use.reaches_gpu_memory) {
      const auto verdict = judge_card(use.plugin->devices()[size_t(device)], settings, gpu_bus_id);
      if (!verdict.obstacle.empty() || verdict.needs_pcie_mapping != use.needs_pcie_mapping)
        continue;
    }
    cards.push_back(device);
  }
  return cards;
}

}  // namespace

PluginUse choose_plugin_cards(std::unique_ptr<NetPlugin> plugin, const Settings& given,
                              std::string_view gpu_bus_id) {
  const Settings settings = with_plugins_wishes(given);
  std::vector<std::string> places;
  for (const NetDevice& device : plugin->devices()) places.push_back(device.pci_path);
  PluginUse use{.plugin = std::move(plugin),
                .devices = topology::nearest_nics(gpu_bus_id, places, settings).indices,
                .serves_gpu = !gpu_bus_id.empty()};
  std::string names;
  for (const int index : use.devices) {
    const NetDevice& device = use.plugin->devices()[size_t(index)];
    names += fmt::format(" [{}]{}:{}Mb/s", index, device.name, device.megabits_per_second);
  }
  log::info(kPluginLines, "NET/{} : Using{}", use.plugin->name(), names);
  if (use.serves_gpu) settle_gpu_direct(use, settings, gpu_bus_id);
  use.rail_devices = cards_for_other_rails(use, settings, gpu_bus_id);
  return use;
}

}  // namespace tutti
