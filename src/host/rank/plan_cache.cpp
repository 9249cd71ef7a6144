#include "host/rank/plan_cache.h"

#include "schedule/pattern.h"

namespace tutti::host {
namespace {

// About 4 MiB. Only hundreds of ranks that each take a turn as the root get there.
constexpr size_t kMaxCachedSteps = 32768;

struct ReadPlanner {
  Pattern pattern;
  int rank;
  int ranks;
  int root;

  Source input_from(int giver) const {
    return {giver == rank ? Source::From::Input : Source::From::PeerInput, giver,
            pattern.input_segment_for(rank)};
  }

  PlanStep reduce_all(int part) const {
    PlanStep step{part, true, {}, {}, {}};
    for (int giver = 0; giver < ranks; ++giver) step.sources.push_back(input_from(giver));
    if (pattern.gets(rank, root)) step.output_segment = 0;
    return step;
  }

  Plan whole() const {
    Plan plan{1, {}};
    if (!pattern.gets(rank, root)) return plan;
    if (pattern.reduces) return {1, {reduce_all(0)}};
    for (int distance = 0; distance < ranks; ++distance) {
      const int giver = (rank + distance) % ranks;
      if (!pattern.gives(giver, root)) continue;
      plan.steps.push_back({0, false, pattern.output_segment_from(giver), {input_from(giver)}, {}});
    }
    return plan;
  }

  // This works in place too: a part arrives only after its owner has read that part of our input.
  Plan split() const {
    Plan plan{ranks, {reduce_all(rank)}};
    for (int distance = 1; distance < ranks; ++distance) {
      const int peer = (rank + distance) % ranks;
      if (pattern.gets(peer, root)) plan.steps.front().receivers.push_back(peer);
      if (pattern.gets(rank, root)) {
        plan.steps.push_back({peer, false, 0, {{Source::From::Link, peer, 0}}, {}});
      }
    }
    return plan;
  }
};

}  // namespace

template <typename Build>
std::span<const Plan> PlanCache::find_or_build(int variant, Collective kind, int root, int channels,
                                               Build build) {
  const uint64_t key = uint64_t(root) << 16 | uint64_t(variant) << 8 | uint64_t(kind);
  if (steps_ > kMaxCachedSteps && !plans_.contains(key)) {
    plans_.clear();
    steps_ = 0;
  }
  std::vector<Plan>& plans = plans_[key];
  while (int(plans.size()) < channels) {
    steps_ += plans.emplace_back(build(int(plans.size()))).steps.size();
  }
  return {plans.data(), size_t(channels)};
}

std::span<const Plan> PlanCache::scheduled(Algorithm algorithm, Collective kind, int root,
                                           int channels) {
  return find_or_build(int(algorithm), kind, root, channels, [&](int channel) {
    const int rank = context_.whole.rank();
    return lower(make_schedule(algorithm, kind, context_.layout, rank, root, channel), kind,
                 [&](int peer) { return context_.in_island(peer); });
  });
}

const Plan& PlanCache::reading(ReadPlan shape, Collective kind, int root) {
  return find_or_build(kAlgorithmCount + int(shape), kind, root, 1, [&](int /*channel*/) {
    const ReadPlanner planner{pattern_of(kind), context_.rank, context_.ranks, root};
    return shape == ReadPlan::Whole ? planner.whole() : planner.split();
  })[0];
}

}  // namespace tutti::host
