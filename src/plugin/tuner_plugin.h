// NCCL's tuner plugins, versions 3 to 6.
#pragma once

#include <memory>

#include "tuning/advice.h"

namespace tutti {

// One communicator's context in the plugin. Null if there is no plugin, or none that works, which
// warns if NCCL_TUNER_PLUGIN asked for one.
std::unique_ptr<Advisor> open_tuner_plugin(const Settings& settings, const Cluster& cluster,
                                           uint64_t communicator_id);

// While it lives, the plugin's INFO lines on this thread are dropped.
class QuietTunerPlugin {
 public:
  QuietTunerPlugin() noexcept;
  QuietTunerPlugin(const QuietTunerPlugin&) = delete;
  QuietTunerPlugin& operator=(const QuietTunerPlugin&) = delete;
  ~QuietTunerPlugin();
};

}  // namespace tutti
