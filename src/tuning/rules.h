// What the fabric and the settings leave to the cost model.
#pragma once

#include <array>
#include <string>

#include "base/settings.h"
#include "tuning/cost_model.h"
#include "tuning/fabric.h"

namespace tutti {

struct CollectiveRules {
  AlgorithmSet allowed;        // A tuner plugin may pick any of these.
  AlgorithmSet bulk;           // These compete at every size.
  size_t one_shot_always = 0;  // OneShot wins up to this size,
  size_t one_shot_limit = 0;   // and competes up to this one.
  Freedom freedom;
  size_t one_shot_capacity = 0;  // A measured table may pick OneShot up to this size.
};

struct Rules {
  std::array<CollectiveRules, kScheduledCollectiveCount> collectives;
  std::vector<std::string> reasons;  // Why something that might be faster is not used.
};

// Warns about settings that it cannot follow, and throws for those that it cannot understand.
Rules make_rules(const Fabric& fabric, const Cluster& cluster, const Settings& settings);

// Those whose reductions follow the order that TUTTI_DETERMINISTIC promises.
AlgorithmSet algorithms_that_keep_order(int ranks, int hosts) noexcept;

}  // namespace tutti
