// One-shot: every giver writes straight to every getter, which combines in rank order.
//
// Where hosts hold several ranks, data still crosses the network in one hop, but only once for each
// pair of hosts: a leader speaks for its host. The order is then that of Hierarchical.
#include "schedule/algorithms.h"
#include "schedule/relay.h"

namespace tutti::algorithms {
namespace {

Phase give_to_getters(const Request& request, const Pattern& pattern) {
  Phase phase;
  if (!pattern.gives(request.rank, request.root)) return phase;
  for (int distance = 1; distance <= request.ranks(); ++distance) {
    const int getter = request.ahead(distance);
    const bool is_self = getter == request.rank;
    if (!pattern.gets(getter, request.root) || (is_self && pattern.reduces)) continue;
    const Operand target = is_self ? output(pattern.output_segment_from(getter)) : peer(getter);
    if (pattern.scatters || phase.empty()) {
      phase.push_back(transfer(0, input(pattern.input_segment_for(getter)), target));
    } else {
      phase.back().targets.push_back(target);
    }
  }
  return phase;
}

Phase copy_from_givers(const Request& request, const Pattern& pattern) {
  Phase phase;
  for (int distance = 1; distance < request.ranks(); ++distance) {
    const int giver = request.behind(distance);
    if (!pattern.gives(giver, request.root)) continue;
    phase.push_back(transfer(0, peer(giver), output(pattern.output_segment_from(giver))));
  }
  return phase;
}

// The root leads its own host.
std::vector<int> leaders_of(const Request& request) {
  std::vector<int> leaders;
  const std::vector<int>& host_of = request.layout.host_of_rank;
  for (const std::vector<int>& members : hosts_along_ring(request.layout, request.channel)) {
    leaders.push_back(host_of[members[0]] == host_of[request.root] ? request.root : members[0]);
  }
  return leaders;
}

Schedule through_leaders(const Request& request, const Hosts& hosts) {
  const int host = seat_of(hosts, request.rank).host;
  const std::vector<int> leaders = leaders_of(request);
  const std::span<const int> leader(&leaders[host], 1);
  const std::span<const int> root(&request.root, 1);
  Relay relay(request);
  if (request.kind == Collective::Broadcast) {
    relay.share(with_inputs(root), leaders);
    relay.share(with_inputs(leader), hosts[host]);
    return relay.finish(true);
  }
  relay.share(with_inputs(hosts[host]), leader);
  std::vector<Holder> sums;
  for (size_t i = 0; i < hosts.size(); ++i) sums.push_back({leaders[i], int(hosts[i].size())});
  relay.share(sums, root);
  return relay.finish(request.rank == request.root);
}

Schedule one_shot(const Request& request) {
  using enum Collective;
  const Hosts hosts = group_by_host(request.layout);
  if (!has_two_levels(hosts, request.ranks())) return exchange(request);
  switch (request.kind) {
    case AllReduce:
      return butterfly_of_shape(request, {.rounds = 1, .radix = int(hosts.size()), .spokes = 1});
    case Broadcast:
    case Reduce:
      return through_leaders(request, hosts);
    case AllGather:
    case ReduceScatter:
      return kHierarchical.schedule(request);
    default:
      return exchange(request);
  }
}

int most_one_shot_peers(Collective kind, const Hosts& hosts) {
  using enum Collective;
  if (kind == AllReduce || kind == Broadcast || kind == Reduce) return int(hosts.size()) - 1;
  const bool is_hierarchical = kind == AllGather || kind == ReduceScatter;
  return is_hierarchical ? kHierarchical.most_remote_peers(kind, hosts) : kEveryPeer;
}

SliceProfile one_shot_profile(const Workload& load) {
  if (load.kind == Collective::AllReduce) return butterfly_profile(load, {1, load.shape.hosts, 1});
  if (load.locals == 1 || (load.has_segment_per_rank() && load.has_root()) ||
      load.kind == Collective::AlltoAll) {
    return exchange_profile(load);
  }
  if (!load.has_root()) return kHierarchical.profile(load);
  const double others = load.hosts - 1;
  const SliceWork work{others, others, load.pattern.reduces ? load.locals + load.hosts : 2};
  SliceProfile profile{1, 1, 1, work, work, 1, work.copies, true, others / load.hosts};
  if (load.pattern.reduces) profile.copies_of_mean_host = 1.5 * load.locals;
  return profile;
}

}  // namespace

Step combine_all(const Request& request, int part, Operand own) {
  Step step{part, {}, {}, true};
  for (int giver = 0; giver < request.ranks(); ++giver) {
    step.sources.push_back(giver == request.rank ? own : peer(giver));
  }
  return step;
}

Schedule exchange(const Request& request) {
  const Pattern pattern = pattern_of(request.kind);
  Schedule schedule;
  add_phase(schedule, give_to_getters(request, pattern));
  if (!pattern.gets(request.rank, request.root)) return schedule;
  if (pattern.reduces) {
    Step step = combine_all(request, 0, input(pattern.input_segment_for(request.rank)));
    step.targets = {output()};
    add_phase(schedule, std::move(step));
  } else {
    add_phase(schedule, copy_from_givers(request, pattern));
  }
  return schedule;
}

SliceProfile exchange_profile(const Workload& load) noexcept {
  const bool reduces = load.pattern.reduces;
  if (!load.has_root()) return load.in_step(1, 1, 0, load.all_pairs(reduces));
  SliceProfile profile =
      load.in_step(1, 1, 0, {load.remotes, load.remotes, reduces ? load.ranks : load.locals});
  profile.gateways = 1;
  profile.copies_elsewhere = profile.busiest.copies;  // The root is the same on every channel.
  profile.flows = true;
  profile.sent_by_mean_host = load.remotes / load.hosts;
  return profile;
}

const Definition kOneShot{
    .collectives = kEveryCollective,
    .traits = {.has_few_hops = true},
    .schedule = one_shot,
    .keeps_order = with_one_group_of_hosts,
    .most_remote_peers = most_one_shot_peers,
    .profile = one_shot_profile,
};

}  // namespace tutti::algorithms
