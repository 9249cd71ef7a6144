// Direct: each part has an owner, which collects it from the givers and passes it to the getters.
//
// A root owns no part. Its link already carries the whole message once, and a part of its own would
// nearly double that.
#include "schedule/algorithms.h"

namespace tutti::algorithms {
namespace {

class DirectPlanner {
 public:
  explicit DirectPlanner(const Request& request)
      : request_(request), pattern_(pattern_of(request.kind)) {}

  Schedule plan() const {
    Schedule schedule{request_.ranks() - (has_root() ? 1 : 0), {}};
    if (pattern_.gives(request_.rank, request_.root)) add_phase(schedule, give_to_owners());
    if (owns(request_.rank)) add_phase(schedule, handle_own_part());
    if (awaits_result(request_.rank)) add_phase(schedule, get_from_owners());
    return schedule;
  }

 private:
  bool has_root() const { return pattern_.root_gives || pattern_.root_gets; }
  bool owns(int rank) const { return !has_root() || rank != request_.root; }
  int part_owned_by(int rank) const { return has_root() && rank > request_.root ? rank - 1 : rank; }
  // A broadcast's root copies its own input instead.
  bool awaits_result(int rank) const {
    return pattern_.root_gives ? rank != request_.root : pattern_.gets(rank, request_.root);
  }

  Phase give_to_owners() const {
    Phase phase;
    phase.reserve(size_t(request_.ranks()));
    for (int distance = 1; distance < request_.ranks(); ++distance) {
      const int owner = request_.ahead(distance);
      if (!owns(owner)) continue;
      phase.push_back(transfer(part_owned_by(owner), input(), peer(owner)));
      if (pattern_.root_gives) phase.back().targets.push_back(output());
    }
    return phase;
  }

  Step handle_own_part() const {
    const int part = part_owned_by(request_.rank);
    Step step = pattern_.reduces ? combine_all(request_, part, input())
                                 : Step{part, {peer(request_.root)}, {}};
    for (int distance = 1; distance <= request_.ranks(); ++distance) {
      const int getter = request_.ahead(distance);
      if (!awaits_result(getter)) continue;
      step.targets.push_back(getter == request_.rank ? output() : peer(getter));
    }
    return step;
  }

  Phase get_from_owners() const {
    Phase phase;
    phase.reserve(size_t(request_.ranks()));
    for (int distance = 1; distance < request_.ranks(); ++distance) {
      const int owner = request_.behind(distance);
      if (owns(owner)) phase.push_back(transfer(part_owned_by(owner), peer(owner), output()));
    }
    return phase;
  }

  Request request_;
  Pattern pattern_;
};

Schedule direct(const Request& request) {
  const Pattern pattern = pattern_of(request.kind);
  // In both cases one exchange already moves each byte only once.
  const bool has_segment_per_rank = pattern.scatters || pattern.gathers;
  const bool is_rooted_pair = request.ranks() == 2 && request.kind != Collective::AllReduce;
  if (has_segment_per_rank || is_rooted_pair) return exchange(request);
  return DirectPlanner(request).plan();
}

// With two levels, plain rank order gives other bits than adding host by host does.
bool direct_keeps_order(const JobShape& shape) {
  return shape.hosts == 1 || (shape.hosts == shape.ranks && with_one_group_of_hosts(shape));
}

SliceProfile direct_profile(const Workload& load) {
  if (load.kind == Collective::AllReduce) {
    return load.in_step(load.ranks, 2, 0, load.all_pairs(true) + load.all_pairs(false));
  }
  if (load.has_segment_per_rank() || load.ranks == 2) return exchange_profile(load);
  SliceProfile profile = load.in_step(load.ranks - 1, 2, 0, load.all_pairs(load.pattern.reduces));
  profile.path = profile.path + SliceWork{load.remotes, load.remotes, load.ranks - 1};
  return profile;
}

}  // namespace

const Definition kDirect{
    .collectives = kEveryCollective,
    .traits = {},
    .schedule = direct,
    .keeps_order = direct_keeps_order,
    .most_remote_peers = [](Collective, const Hosts&) { return kEveryPeer; },
    .profile = direct_profile,
};

}  // namespace tutti::algorithms
