// What the interpreter runs: a schedule, or one of two plans that read the peers' inputs in place.
#pragma once

#include <unordered_map>
#include <vector>

#include "host/rank/context.h"
#include "schedule/plan.h"

namespace tutti::host {

enum class ReadPlan : uint8_t {
  Whole,  // Each getter reads all that it needs.
  Split,  // For AllReduce and Reduce: each rank reduces one part, and sends it to the getters.
};

// Builds each plan on first use. A reference lasts until the next look-up.
class PlanCache {
 public:
  explicit PlanCache(const Context& context) : context_(context) {}

  // One for each channel.
  std::span<const Plan> scheduled(Algorithm algorithm, Collective kind, int root, int channels);
  const Plan& reading(ReadPlan shape, Collective kind, int root);

 private:
  template <typename Build>
  std::span<const Plan> find_or_build(int variant, Collective kind, int root, int channels,
                                      Build build);

  const Context& context_;
  std::unordered_map<uint64_t, std::vector<Plan>> plans_;
  size_t steps_ = 0;
};

}  // namespace tutti::host
