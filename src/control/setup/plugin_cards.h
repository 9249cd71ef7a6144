// Which of a network plugin's cards a rank uses, and whether they touch its GPU's memory.
#pragma once

#include "transport/plugin_network.h"

namespace tutti {

// `gpu_bus_id` is empty for a host communicator. It logs the outcome.
PluginUse choose_plugin_cards(std::unique_ptr<NetPlugin> plugin, const Settings& settings,
                              std::string_view gpu_bus_id);

}  // namespace tutti
