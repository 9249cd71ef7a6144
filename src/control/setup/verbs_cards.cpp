#include "control/setup/verbs_cards.h"

#include <algorithm>

#include "base/error.h"
#include "driver/probe.h"
#include "topology/gpu_direct.h"
#include "topology/near_cores.h"

namespace tutti {
namespace {

std::string pci_folder_of(const verbs::Port& port) { return port.device->folder + "/device"; }

// Positions in `ports`, in the order of preference.
std::vector<int> nearest_ports(const std::vector<verbs::Port>& ports, const Settings& settings,
                               std::string_view gpu_bus_id, int place_on_host) {
  std::vector<int> usable;
  std::vector<std::string> places;
  for (int index = 0; index < std::ssize(ports); ++index) {
    if (!ports[size_t(index)].is_usable()) continue;
    usable.push_back(index);
    places.push_back(pci_folder_of(ports[size_t(index)]));
  }
  std::vector<int> nearest = topology::nearest_nics(gpu_bus_id, places, settings).indices;
  for (int& index : nearest) index = usable[size_t(index)];

  // Beside its fabric a host often has a slower network, for storage and logins.
  const auto merit = [&](int index) {
    const verbs::Port& port = ports[size_t(index)];
    return std::tuple(port.megabits_per_second(), !port.is_roce(),
                      gpu_bus_id.empty() && topology::has_cores_near(pci_folder_of(port)));
  };
  const auto best = merit(*std::max_element(nearest.begin(), nearest.end(),
                                            [&](int a, int b) { return merit(a) < merit(b); }));
  std::erase_if(nearest, [&](int index) { return merit(index) != best; });
  if (gpu_bus_id.empty()) {
    std::rotate(nearest.begin(), nearest.begin() + place_on_host % std::ssize(nearest),
                nearest.end());
  }
  return nearest;
}

topology::GpuDirect judge_port(const verbs::Port& port, const Settings& settings,
                               std::string_view gpu_bus_id) {
  const std::string place = pci_folder_of(port);
  topology::GpuDirect verdict = topology::judge_gpu_direct(
      gpu_bus_id, topology::nearest_nics(gpu_bus_id, {&place, 1}, settings), settings);
  if (!verdict.obstacle.empty() || verbs::has_peer_memory_module()) return verdict;
  if (!settings.dma_buffers) return {"NCCL_DMABUF_ENABLE is 0, and nvidia-peermem is not loaded"};
  const std::optional<driver::GpuTraits> gpu = driver::traits_of_gpu(gpu_bus_id);
  const bool has_no_export = gpu && !gpu->exports_dma_buffers;
  if (has_no_export || !port.device->takes_dma_buffers()) {
    verdict.obstacle = fmt::format("{} has no dma-buf support, and nvidia-peermem is not loaded",
                                   has_no_export ? "the GPU's driver" : port.device->name);
  }
  return verdict;
}

// A spare card counts only if it can use the memory as the near ones have it mapped.
void settle_gpu_reach(VerbsCards& choice, const Settings& settings, std::string_view gpu_bus_id) {
  for (verbs::CardChoice& card : choice.cards) {
    const topology::GpuDirect verdict = judge_port(card.port, settings, gpu_bus_id);
    if (card.is_near) {
      if (choice.why_no_gpu_direct.empty()) choice.why_no_gpu_direct = verdict.obstacle;
      choice.needs_pcie_mapping |= verdict.needs_pcie_mapping;
    }
    card.needs_flush = verdict.needs_flush;
    card.reaches_gpu_memory =
        verdict.obstacle.empty() && verdict.needs_pcie_mapping == choice.needs_pcie_mapping;
  }
}

}  // namespace

std::string VerbsCards::describe_gpu_use() const {
  std::string names;
  for (const verbs::CardChoice& card : cards) {
    if (card.is_near) names += (names.empty() ? "" : ", ") + card.port.name();
  }
  if (why_no_gpu_direct.empty()) return names + ", with GPUDirect";
  return names + ", through host memory, as " + why_no_gpu_direct;
}

VerbsCards choose_verbs_cards(const Settings& settings, std::string_view gpu_bus_id,
                              int place_on_host) {
  if (settings.ib_disable) return {{}, "NCCL_IB_DISABLE is set", {}};
  VerbsCards choice;
  const verbs::FoundPorts found = verbs::find_ports(settings);
  choice.why_none = found.why_none;
  if (!choice.why_none.empty()) return choice;

  const std::vector<int> nearest = nearest_ports(found.ports, settings, gpu_bus_id, place_on_host);
  for (const int index : nearest) choice.cards.push_back({found.ports[size_t(index)], true});
  for (int index = 0; index < std::ssize(found.ports); ++index) {
    if (std::count(nearest.begin(), nearest.end(), index) != 0) continue;
    choice.cards.push_back({found.ports[size_t(index)], false});
  }
  try {
    verbs::try_card(choice.cards.front());
  } catch (const Error& error) {
    return {{}, fmt::format("it has failed in {}", error.what()), {}};
  }
  if (!gpu_bus_id.empty()) settle_gpu_reach(choice, settings, gpu_bus_id);
  // Spares are tried in this order.
  const auto merit = [](const verbs::CardChoice& card) {
    return std::pair(card.reaches_gpu_memory, card.port.megabits_per_second());
  };
  std::stable_sort(choice.cards.begin() + std::ssize(nearest), choice.cards.end(),
                   [&](const auto& a, const auto& b) { return merit(a) > merit(b); });
  return choice;
}

}  // namespace tutti
