// Writes the schedule of a rank that holds one value, which it passes on and combines with others.
#pragma once

#include <span>

#include "schedule/algorithms.h"

namespace tutti::algorithms {

// The value starts as the rank's input. Between phases it rests in the output.
class Relay {
 public:
  explicit Relay(int rank) : rank_(rank) {}

  // Sends the value to `to`, then replaces it with the combination of the values of `from`. Either
  // may name this rank. `completes` says that the combination holds every contribution.
  void trade(std::span<const int> to, std::span<const int> from, bool completes = false);
  // Every taker combines the values of all givers. This rank may be either, both or neither.
  void share(std::span<const int> givers, std::span<const int> takers, bool completes = false);

  Schedule finish(bool keeps_value);

 private:
  bool is_among(std::span<const int> ranks) const;

  int rank_;
  Step value_{0, {input()}, {}};  // The step that makes it, which may still gain targets.
  Schedule schedule_;
};

}  // namespace tutti::algorithms
