// Writes the schedule of a rank that holds one value, which it passes on and combines with others.
#pragma once

#include <span>

#include "schedule/algorithms.h"

namespace tutti::algorithms {

// A rank whose value holds the inputs of `terms` ranks.
struct Holder {
  int rank;
  int terms = 1;
};

// These ranks, each with its own input.
std::vector<Holder> with_inputs(std::span<const int> ranks);

// The value starts as the rank's input. Between phases it rests in the output.
class Relay {
 public:
  explicit Relay(const Request& request) : rank_(request.rank), ranks_(request.ranks()) {}

  // Sends the value to `to`, then replaces it with the combination of the values of `from`. Either
  // may name this rank. In between, the phases of `passing` hand on other ranks' values.
  void trade(std::span<const int> to, std::span<const Holder> from,
             std::vector<Phase> passing = {});
  // Every taker combines the values of all givers. This rank may be either, both or neither.
  void share(std::span<const Holder> givers, std::span<const int> takers);

  Schedule finish(bool keeps_value);

 private:
  bool is_among(std::span<const Holder> holders) const;

  int rank_;
  int ranks_;
  Step value_{0, {input()}, {}};  // The step that makes it, which may still gain targets.
  Schedule schedule_;
};

}  // namespace tutti::algorithms
