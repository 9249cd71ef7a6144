#include "schedule/relay.h"

#include <algorithm>

namespace tutti::algorithms {

bool Relay::is_among(std::span<const int> ranks) const {
  return std::find(ranks.begin(), ranks.end(), rank_) != ranks.end();
}

void Relay::trade(std::span<const int> to, std::span<const int> from, bool completes) {
  // Starting after itself, so that the ranks do not all write to the same one first.
  const size_t start = std::find(to.begin(), to.end(), rank_) - to.begin();
  for (size_t turn = 0; turn < to.size(); ++turn) {
    const int target = to[(start + turn) % to.size()];
    if (target != rank_) value_.targets.push_back(peer(target));
  }
  const bool keeps_own = is_among(from);
  if (keeps_own && from.size() == 1) return;

  const bool is_input =
      value_.sources.size() == 1 && value_.sources[0].place == Operand::Place::Input;
  // A value that nobody needs must still take its messages.
  if (!is_input && !value_.sources.empty() && (keeps_own || value_.targets.empty()))
    value_.targets.push_back(output());
  if (!value_.targets.empty()) add_phase(schedule_, std::move(value_));
  value_ = {0, {}, {}, completes && from.size() > 1};
  const Operand own = is_input ? input() : output();
  for (const int source : from) value_.sources.push_back(source == rank_ ? own : peer(source));
}

void Relay::share(std::span<const int> givers, std::span<const int> takers, bool completes) {
  const std::span<const int> nobody;
  trade(is_among(givers) ? takers : nobody, is_among(takers) ? givers : nobody, completes);
}

Schedule Relay::finish(bool keeps_value) {
  if (keeps_value) value_.targets.push_back(output());
  if (!value_.targets.empty()) add_phase(schedule_, std::move(value_));
  return std::move(schedule_);
}

}  // namespace tutti::algorithms
