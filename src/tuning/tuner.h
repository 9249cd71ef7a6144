// Picks how a call runs. Equal arguments give equal answers, so all ranks choose alike.
#pragma once

#include <functional>
#include <vector>

#include "base/settings.h"
#include "tuning/rules.h"

namespace tutti {

using ChoiceTable = PerCallClass<SizeRanges>;

class Tuner {
 public:
  // Sees what plan() answers, on the thread that asks. It must not throw.
  using Observer = std::function<void(CallClass, size_t segment_bytes, const Choice&)>;

  // Throws if NCCL_ALGO or NCCL_PROTO cannot be understood.
  Tuner(const Fabric& fabric, const Settings& settings);

  // A table look-up. On one host, OneShot is chosen only within the fabric's one_shot_capacity,
  // except on TimeSlicedGpu, which has nothing else. A Barrier gets the choice of an empty
  // AllReduce across hosts, and OneShot on one.
  const Choice& plan(const Call& call) const noexcept {
    return plan(class_of(call), call.segment_bytes());
  }
  const Choice& plan(CallClass calls, size_t segment_bytes) const noexcept {
    if (int(calls.kind) >= kScheduledCollectiveCount) return barrier_;
    const Choice& choice = look_up(table_[calls], segment_bytes);
    if (observer_) [[unlikely]] {
      observer_(calls, segment_bytes, choice);
    }
    return choice;
  }

  // Everything that plan() can return for a collective, with any type and operator, once each.
  std::vector<Choice> choices(Collective kind) const;

  // For any Collective, Send, Recv and Barrier included.
  double predict_seconds(CallClass calls, size_t segment_bytes) const noexcept;

  const Cluster& cluster() const noexcept { return cluster_; }
  // What every prediction for this kind of call must start from.
  Cluster cluster_for(Collective kind) const noexcept;
  const Rules& rules() const noexcept { return rules_; }
  const ChoiceTable& table() const noexcept { return table_; }

  // Both are for setup, before any call.
  void adopt(ChoiceTable table);
  void set_observer(Observer observer) { observer_ = std::move(observer); }

 private:
  ChoiceTable table_;
  Observer observer_;
  Choice barrier_;
  Cluster cluster_;
  Rules rules_;
};

}  // namespace tutti
