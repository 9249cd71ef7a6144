#include "host/rank/plan.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "schedule/pattern.h"

namespace tutti::host {
namespace {

// About 4 MiB. Only hundreds of ranks that each take a turn as the root get there.
constexpr size_t kMaxCachedSteps = 32768;

Source source_of(const Context& context, Operand operand) {
  if (operand.place == Operand::Place::Input) return {Source::From::Input, 0, operand.index};
  if (operand.place == Operand::Place::Output) return {Source::From::Output, 0, operand.index};
  const int local = context.in_island(operand.index);
  return local >= 0 ? Source{Source::From::Link, local, 0}
                    : Source{Source::From::Network, operand.index, 0};
}

PlanStep plan_step_of(const Context& context, const Step& step) {
  PlanStep planned{step.part, step.completes, {}, {}, {}};
  int inputs = 0;
  for (const Operand& operand : step.sources) {
    const Source& source = planned.sources.emplace_back(source_of(context, operand));
    if (source.from == Source::From::Network) ++planned.arrivals;
    if (source.from == Source::From::Input && ++inputs > 1) {
      fail(ncclInternalError, "a step reads two inputs; report this as a bug");
    }
  }
  for (const Operand& target : step.targets) {
    if (target.place == Operand::Place::Output && !planned.output_segment) {
      planned.output_segment = target.index;
    } else if (target.place != Operand::Place::Peer) {
      fail(ncclInternalError, "a step writes its input, or two outputs; report this as a bug");
    } else if (const int local = context.in_island(target.index); local >= 0) {
      planned.receivers.push_back(local);
    } else {
      planned.remote_receivers.push_back(target.index);
    }
  }
  return planned;
}

// A reduction's result exists only once this rank's contribution has got there. If that left by a
// single way, then nothing reads the input any more when the result arrives to replace it.
bool each_input_leaves_by_one_way(const Plan& plan) {
  std::set<std::pair<int, int>> read;
  for (const PlanStep& step : plan.steps) {
    for (const Source& source : step.sources) {
      if (source.from != Source::From::Input) continue;
      const size_t peers = step.receivers.size() + step.remote_receivers.size();
      if (!read.emplace(source.segment, step.part).second) return false;
      if (step.sources.size() == 1 && peers > 1) return false;
    }
  }
  return true;
}

void describe_network_use(Plan& plan, Collective kind) {
  std::set<int> senders;
  std::set<int> receivers;
  for (const PlanStep& step : plan.steps) {
    receivers.insert(step.remote_receivers.begin(), step.remote_receivers.end());
    for (const Source& source : step.sources) {
      if (source.from != Source::From::Network) continue;
      senders.insert(source.peer);
      plan.arrivals.push_back(
          {source.peer, step.part, step.sources.size() == 1 ? step.output_segment : std::nullopt});
    }
  }
  plan.remote_senders = senders.size();
  plan.remote_receivers = receivers.size();
  // Of the copies, only AlltoAll puts other bytes where its input was.
  plan.lends_in_place = pattern_of(kind).reduces
                            ? !plan.reads_output && each_input_leaves_by_one_way(plan)
                            : kind != Collective::AlltoAll;
}

Plan plan_of(const Context& context, const Schedule& schedule, Collective kind) {
  Plan plan{schedule.parts, {}};
  for (const Phase& phase : schedule.phases) {
    for (const Step& step : phase) plan.steps.push_back(plan_step_of(context, step));
  }
  for (const PlanStep& step : plan.steps) {
    for (const Source& source : step.sources)
      plan.reads_output |= source.from == Source::From::Output;
  }
  if (context.remote) describe_network_use(plan, kind);
  return plan;
}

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
    return plan_of(context_, make_schedule(algorithm, kind, context_.layout, rank, root, channel),
                   kind);
  });
}

const Plan& PlanCache::reading(ReadPlan shape, Collective kind, int root) {
  return find_or_build(kAlgorithmCount + int(shape), kind, root, 1, [&](int /*channel*/) {
    const ReadPlanner planner{pattern_of(kind), context_.rank, context_.ranks, root};
    return shape == ReadPlan::Whole ? planner.whole() : planner.split();
  })[0];
}

}  // namespace tutti::host
