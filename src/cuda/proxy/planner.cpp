#include "cuda/proxy/planner.h"

#include <algorithm>

#include "base/error.h"
#include "protocol/gpu_orders.h"
#include "schedule/pattern.h"

namespace tutti::cuda {
namespace {

constexpr size_t kMostCachedSteps = 65536;
constexpr size_t kBytesPerRelayBlock = size_t{64} << 10;
// Unused passes cost a launch each. The last pass waits in the kernel, so too few are only slower.
constexpr size_t kMostRelayPasses = 200;

// How often the kernel may have to wait for peers.
size_t count_waits(const PlannedCall& planned) {
  if (!planned.courses) return 0;
  const Course& course = planned.courses->front();
  const size_t channels = planned.courses->size();
  const size_t share = part_of(planned.call.segment_bytes(), channels, 0).bytes;
  const size_t slices = divide_up(part_of(share, course.parts, 0).bytes, planned.chunk_bytes);
  const auto receives = [](const CourseStep& step) { return !step.senders.empty(); };
  const auto waits = size_t(std::count_if(course.steps.begin(), course.steps.end(), receives));
  return std::max<size_t>(slices, 1) * channels * std::max<size_t>(waits, 1);
}

}  // namespace

Course::Course(Schedule schedule) : parts(size_t(schedule.parts)) {
  for (Phase& phase : schedule.phases) {
    for (Step& step : phase) {
      if (step.sources.size() > kMaxOrderSources) {
        fail(ncclInvalidUsage,
             "a GPU combines at most {} messages at once, and this algorithm needs {}; choose Ring "
             "or Tree with NCCL_ALGO",
             kMaxOrderSources, step.sources.size());
      }
      CourseStep& added = steps.emplace_back(CourseStep{std::move(step), {}, {}});
      for (const Operand& source : added.step.sources) {
        if (source.place == Operand::Place::Peer) added.senders.push_back(source.index);
        added.uses_output |= source.place == Operand::Place::Output;
      }
      reads_output |= added.uses_output;
      for (const Operand& target : added.step.targets) {
        if (target.place == Operand::Place::Peer) added.receivers.push_back(target.index);
        added.uses_output |= target.place == Operand::Place::Output;
      }
    }
  }
}

Planner::Planner(const Fabric& fabric, Tuner tuner, int rank, int blocks)
    : layout_(fabric.layout),
      tuner_(std::move(tuner)),
      gated_(fabric.medium == Medium::TimeSlicedGpu),
      sizes_(layout_.ranks(), gated_),
      rank_(rank),
      blocks_(blocks) {}

Errand Planner::plan(std::span<const Call* const> calls) {
  Errand errand;
  size_t bytes = 0;
  size_t waits = 0;
  bool is_flagged = false;
  for (const Call* call : calls) {
    const bool is_transfer = is_point_to_point(call->kind);
    errand.calls.push_back(is_transfer ? plan_transfer(*call) : plan_collective(*call));
    const Pattern pattern = pattern_of(call->kind);
    bytes += call->segment_bytes() * (pattern.scatters || pattern.gathers ? layout_.ranks() : 1);
    is_flagged |= errand.calls.back().protocol != Protocol::Simple;
    if (gated_) waits += count_waits(errand.calls.back());
  }
  errand.blocks = int(std::clamp<size_t>(bytes / kBytesPerRelayBlock, 1, size_t(blocks_)));
  // One more is for a proxy that was asleep when the kernel started.
  // A block that waits for a flagged message cannot end its pass, and may need one that has.
  if (gated_ && !is_flagged) errand.passes = uint32_t(std::min(waits + 1, kMostRelayPasses));
  return errand;
}

template <typename Build>
Planner::Courses Planner::find_or_build(uint64_t key, Build&& build) {
  if (const auto found = cache_.find(key); found != cache_.end()) return found->second;
  if (cached_steps_ > kMostCachedSteps) {
    cache_.clear();
    cached_steps_ = 0;
  }
  auto courses = std::make_shared<std::vector<Course>>();
  build(*courses);
  for (const Course& course : *courses) cached_steps_ += course.steps.size();
  return cache_[key] = std::move(courses);
}

PlannedCall Planner::plan_collective(const Call& call) {
  // A barrier is an AllReduce of empty messages.
  const Collective kind = call.kind == Collective::Barrier ? Collective::AllReduce : call.kind;
  const Choice choice = tuner_.plan(call);
  const int channels = choice.channels;
  const uint64_t key = uint64_t(call.root) << 24 | uint64_t(channels) << 16 |
                       uint64_t(choice.algorithm) << 8 | uint64_t(kind);
  const auto build = [&](std::vector<Course>& courses) {
    for (int channel = 0; channel < channels; ++channel) {
      courses.emplace_back(
          make_schedule(choice.algorithm, kind, layout_, rank_, call.root, channel));
    }
  };
  return {call, find_or_build(key, build), choice.chunk_bytes, choice.protocol};
}

PlannedCall Planner::plan_transfer(const Call& call) {
  if (call.root == rank_) return {call, nullptr, sizes_.piece};
  const auto build = [&](std::vector<Course>& courses) {
    using enum Operand::Place;
    const Operand peer{Peer, call.root};
    const Step step = call.kind == Collective::Send ? Step{0, {{Input, 0}}, {peer}}
                                                    : Step{0, {peer}, {{Output, 0}}};
    courses.emplace_back(Schedule{1, {{step}}});
  };
  return {call, find_or_build(uint64_t(call.root) << 24 | uint64_t(call.kind), build),
          sizes_.piece};
}

}  // namespace tutti::cuda
