#include "schedule/relay.h"

#include <algorithm>
#include <utility>

namespace tutti::algorithms {

std::vector<Holder> with_inputs(std::span<const int> ranks) {
  std::vector<Holder> holders;
  for (const int rank : ranks) holders.push_back({rank});
  return holders;
}

bool Relay::is_among(std::span<const Holder> holders) const {
  return std::any_of(holders.begin(), holders.end(),
                     [this](const Holder& holder) { return holder.rank == rank_; });
}

void Relay::trade(std::span<const int> to, std::span<const Holder> from,
                  std::vector<Phase> passing) {
  std::erase_if(passing, [](const Phase& phase) { return phase.empty(); });
  // A step writes to a peer only once, so a second message to it needs a step of its own.
  const auto is_sent_again = [&](const Operand& target) {
    return std::find(to.begin(), to.end(), target.index) != to.end();
  };
  if (std::any_of(value_.targets.begin(), value_.targets.end(), is_sent_again)) {
    value_.targets.push_back(output());
    add_phase(schedule_, std::exchange(value_, {0, {output()}, {}}));
  }
  // Starting after itself, so that the ranks do not all write to the same one first.
  const size_t start = std::find(to.begin(), to.end(), rank_) - to.begin();
  for (size_t turn = 0; turn < to.size(); ++turn) {
    const int target = to[(start + turn) % to.size()];
    if (target != rank_) value_.targets.push_back(peer(target));
  }
  const bool keeps_own = is_among(from);
  if (keeps_own && from.size() == 1 && passing.empty()) return;

  const bool is_input =
      value_.sources.size() == 1 && value_.sources[0].place == Operand::Place::Input;
  // A value that nobody needs must still take its messages.
  if (!is_input && !value_.sources.empty() && (keeps_own || value_.targets.empty()))
    value_.targets.push_back(output());
  if (!value_.targets.empty()) add_phase(schedule_, std::move(value_));
  for (Phase& phase : passing) add_phase(schedule_, std::move(phase));
  value_ = {};
  const Operand own = is_input ? input() : output();
  int all_terms = 0;
  for (const auto [rank, terms] : from) {
    value_.sources.push_back(holding(terms, rank == rank_ ? own : peer(rank)));
    all_terms += terms;
  }
  value_.completes = from.size() > 1 && all_terms == ranks_;
}

void Relay::share(std::span<const Holder> givers, std::span<const int> takers) {
  const bool takes = std::find(takers.begin(), takers.end(), rank_) != takers.end();
  trade(is_among(givers) ? takers : takers.first(0), takes ? givers : givers.first(0));
}

Schedule Relay::finish(bool keeps_value) {
  if (keeps_value) value_.targets.push_back(output());
  if (!value_.targets.empty()) add_phase(schedule_, std::move(value_));
  return std::move(schedule_);
}

}  // namespace tutti::algorithms
