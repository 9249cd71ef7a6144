// Decides how calls run across hosts. It works on the calling thread, so that its errors reach the
// caller and the proxy has nothing to build.
#pragma once

#include <span>
#include <unordered_map>

#include "cuda/proxy/course.h"
#include "cuda/proxy/slot_sizes.h"
#include "tuning/tuner.h"

namespace tutti::cuda {

class Planner {
 public:
  // The tuner's table has been through fit_to_proxy.
  Planner(const Fabric& fabric, Tuner tuner, int rank, int blocks);

  Errand plan(std::span<const Call* const> calls);

  const Tuner& tuner() const noexcept { return tuner_; }
  const SlotSizes& sizes() const noexcept { return sizes_; }

 private:
  using Courses = std::shared_ptr<const std::vector<Course>>;

  PlannedCall plan_collective(const Call& call);
  PlannedCall plan_transfer(const Call& call);
  template <typename Build>
  Courses find_or_build(uint64_t key, Build&& build);

  Layout layout_;
  Tuner tuner_;
  bool gated_;
  SlotSizes sizes_;
  int rank_;
  int blocks_;
  std::unordered_map<uint64_t, Courses> cache_;
  size_t cached_steps_ = 0;
};

}  // namespace tutti::cuda
