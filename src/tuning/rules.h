// What the fabric and the settings leave to the cost model.
#pragma once

#include <string>

#include "base/settings.h"
#include "tuning/call_class.h"
#include "tuning/cost_model.h"
#include "tuning/fabric.h"

namespace tutti {

struct CallRules {
  AlgorithmSet allowed;        // A tuner plugin may pick any of these.
  AlgorithmSet bulk;           // These compete at every size.
  size_t one_shot_always = 0;  // OneShot wins up to this size,
  size_t one_shot_limit = 0;   // and competes up to this one.
  Freedom freedom;
  size_t one_shot_capacity = 0;  // A measured table may pick OneShot up to this size.
  bool keeps_order = false;      // Only algorithms that keep the order of a sum are allowed.
};

struct Rules {
  PerCallClass<CallRules> calls;
  std::vector<std::string> reasons;  // Why something that might be faster is not used.
};

// The log's words for a source of choices that would have changed the order of a sum.
std::string overruling(std::string_view source, std::string_view collectives);

// Warns about settings that it cannot follow, and throws for those that it cannot understand.
Rules make_rules(const Fabric& fabric, const Cluster& cluster, const Settings& settings);

}  // namespace tutti
