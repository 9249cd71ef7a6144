// The calls that the tuner treats alike at equal sizes.
#pragma once

#include <array>

#include "base/call.h"
#include "schedule/pattern.h"

namespace tutti {

struct CallClass {
  Collective kind = Collective::Barrier;
  // The bits of the result depend on the order in which the inputs are combined.
  bool order_matters = false;

  bool operator==(const CallClass&) const = default;
};

constexpr CallClass class_of(const Call& call) noexcept {
  const bool selects = call.op == ReduceOp::Min || call.op == ReduceOp::Max ||
                       call.op == ReduceOp::Minimum || call.op == ReduceOp::Maximum;
  return {call.kind, pattern_of(call.kind).reduces && is_float(call.type) && !selects};
}

// Those of the scheduled collectives.
inline constexpr std::array kCallClasses = [] {
  std::array<CallClass, kScheduledCollectiveCount + 3> classes;
  size_t count = 0;
  for (int index = 0; index < kScheduledCollectiveCount; ++index) {
    classes[count++] = {Collective(index), false};
    if (pattern_of(Collective(index)).reduces) classes[count++] = {Collective(index), true};
  }
  return classes;
}();

// A value for each of kCallClasses.
template <typename Value>
class PerCallClass {
 public:
  Value& operator[](CallClass calls) noexcept {
    return values_[size_t(calls.kind)][calls.order_matters];
  }
  const Value& operator[](CallClass calls) const noexcept {
    return values_[size_t(calls.kind)][calls.order_matters];
  }
  bool operator==(const PerCallClass&) const = default;

 private:
  std::array<std::array<Value, 2>, kScheduledCollectiveCount> values_{};
};

}  // namespace tutti
