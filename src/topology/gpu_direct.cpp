#include "topology/gpu_direct.h"

#include <fmt/core.h>

#include "base/settings_table.h"
#include "driver/probe.h"

namespace tutti::topology {

GpuDirect judge_gpu_direct(std::string_view gpu_bus_id, const NearestNics& cards,
                           const Settings& settings) {
  const std::optional<driver::GpuTraits> gpu = driver::traits_of_gpu(gpu_bus_id);
  if (gpu && !gpu->supports_gpu_direct) return {"the GPU does not support it"};

  const bool over_c2c = cards.gpu_has_c2c && cards.path == Path::Phb && settings.gdr_over_c2c;
  const Path farthest = farthest_path(settings.gdr_level);
  const bool is_near = over_c2c ? settings.gdr_level >= PathLevel::P2c
                                : farthest != Path::Loc && cards.path <= farthest;
  if (!is_near) {
    const SettingRow& level = *find_setting("NCCL_NET_GDR_LEVEL");
    return {fmt::format("the path to the card is {} and {} is {}",
                        over_c2c ? "P2C" : name_of(cards.path), level.name,
                        spell_setting(level.form, *level.field.load(settings)))};
  }

  // From Hopper on, a kernel that has seen the proxy's flag also sees the card's earlier writes,
  // unless the flag comes over C2C and the data over PCIe.
  const bool takes_two_ways = cards.gpu_has_c2c && cards.path <= Path::Pxb;
  const bool keeps_order = gpu && gpu->compute_capability_major >= 9 && !takes_two_ways;
  return {"", settings.force_flush || !keeps_order, takes_two_ways};
}

}  // namespace tutti::topology
