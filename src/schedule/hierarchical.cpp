// Hierarchical: within hosts, across, within. Every rank owns a share, and has one agent on each
// host. The agent combines its host's contributions in rank order and sends the owner one message;
// the owner combines those in host order. Results go back the same way.
//
// An agent on another host has the owner's index there, so that traffic stays on one rail. At home
// it is the owner's neighbour, since the owner has nowhere to keep its host's rounded result.
//
// In a broadcast only the ranks of other hosts own shares, so the root's host sends the message
// once.
#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "schedule/algorithms.h"

namespace tutti::algorithms {
namespace {

// Owners that have different agents here, so that one phase can serve them all. The agent of
// owners[i] is this host's rank (i + shift) modulo the host's size.
struct OwnerBatch {
  std::span<const int> owners;
  int shift = 0;
};

class HierarchicalPlanner {
 public:
  HierarchicalPlanner(const Request& request, const Hosts& hosts)
      : request_(request),
        shares_(request),
        hosts_(hosts),
        seat_(seat_of(hosts, request.rank)),
        locals_(hosts[seat_.host]),
        source_host_(request.kind == Collective::Broadcast ? seat_of(hosts, request.root).host
                                                           : -1) {}

  Schedule plan() const {
    using enum Collective;
    if (request_.kind == Broadcast) return broadcast();
    Schedule schedule{shares_.parts(), {}};
    if (request_.kind != AllGather) reduce_within_host(schedule);
    Step own = request_.kind == AllGather ? Step{0, {input()}, {}} : combine_across_hosts();
    if (request_.kind == AllGather || request_.kind == AllReduce) {
      own.targets = result_targets();
      add_phase(schedule, std::move(own));
      spread_within_host(schedule);
    } else {
      const bool keeps_result = request_.kind == ReduceScatter || request_.rank == request_.root;
      own.targets = {keeps_result ? output() : peer(request_.root)};
      add_phase(schedule, std::move(own));
      if (request_.kind == Reduce && keeps_result) add_phase(schedule, collect_at_root());
    }
    return schedule;
  }

 private:
  Schedule broadcast() const {
    Schedule schedule{shares_.parts(), {}};
    if (seat_.host == source_host_) {
      feed_owners(schedule);
    } else {
      add_phase(
          schedule,
          Step{shares_.part(request_.rank), {peer(own_agent_on(source_host_))}, result_targets()});
      spread_within_host(schedule);
    }
    renumber_parts_without(hosts_[source_host_], schedule);
    return schedule;
  }

  // The root hands each share to its whole host, where the owner's agent passes it on.
  void feed_owners(Schedule& schedule) const {
    for (const OwnerBatch& batch : remote_batches(false)) {
      for (const int& owner : batch.owners) {
        Step step{shares_.part(owner), {}, {}};
        if (&owner == owner_served_by(batch, seat_.index)) step.targets = {peer(owner)};
        if (request_.rank == request_.root) {
          step.sources = {input()};
          add_local_targets(step.targets, owner);
        } else {
          step.sources = {peer(request_.root)};
          step.targets.push_back(output());
        }
        add_phase(schedule, std::move(step));
      }
    }
  }

  static void renumber_parts_without(const std::vector<int>& ranks, Schedule& schedule) {
    schedule.parts -= int(ranks.size());
    for (Phase& phase : schedule.phases) {
      for (Step& step : phase) {
        step.part -= int(std::lower_bound(ranks.begin(), ranks.end(), step.part) - ranks.begin());
      }
    }
  }

  // Visits the other hosts by distance, so that each host is served by one other at a time.
  std::vector<OwnerBatch> remote_batches(bool backwards) const {
    std::vector<OwnerBatch> batches;
    const size_t count = hosts_.size();
    for (size_t distance = 1; distance < count; ++distance) {
      const size_t host = (seat_.host + (backwards ? count - distance : distance)) % count;
      if (int(host) == source_host_) continue;
      const std::span owners(hosts_[host]);
      for (size_t first = 0; first < owners.size(); first += locals_.size()) {
        batches.push_back({owners.subspan(first, std::min(locals_.size(), owners.size() - first))});
      }
    }
    return batches;
  }

  // Calls visit(owner, agent) for the owners that other ranks of this host serve.
  void for_other_agents(const OwnerBatch& batch, auto&& visit) const {
    for (size_t distance = 1; distance < locals_.size(); ++distance) {
      const size_t agent = (seat_.index + distance) % locals_.size();
      if (const int* owner = owner_served_by(batch, agent)) visit(*owner, locals_[agent]);
    }
  }

  const int* owner_served_by(const OwnerBatch& batch, size_t agent) const {
    const size_t index = (agent + locals_.size() - batch.shift) % locals_.size();
    return index < batch.owners.size() ? &batch.owners[index] : nullptr;
  }

  int own_agent_on(size_t host) const {
    const int shift = int(host) == seat_.host ? 1 : 0;
    return hosts_[host][(seat_.index + shift) % hosts_[host].size()];
  }

  Operand contribution(int giver, int owner) const {
    return giver == request_.rank ? input(shares_.segment(owner)) : peer(giver);
  }

  // Each phase combines one batch while it gives out the next.
  void reduce_within_host(Schedule& schedule) const {
    std::vector<OwnerBatch> batches = remote_batches(false);
    if (locals_.size() > 1) batches.push_back({locals_, 1});
    Phase phase;
    for (const OwnerBatch& batch : batches) {
      for_other_agents(batch, [&](int owner, int agent) {
        phase.push_back(transfer(shares_.part(owner), input(shares_.segment(owner)), peer(agent)));
      });
      add_phase(schedule, std::exchange(phase, {}));
      if (const int* owner = owner_served_by(batch, seat_.index)) {
        Step& step = phase.emplace_back(Step{shares_.part(*owner), {}, {peer(*owner)}});
        for (const int giver : locals_) step.sources.push_back(contribution(giver, *owner));
      }
    }
    add_phase(schedule, std::move(phase));
  }

  Step combine_across_hosts() const {
    Step step{shares_.part(request_.rank), {}, {}, true};
    for (size_t host = 0; host < hosts_.size(); ++host) {
      step.sources.push_back(
          holding(int(hosts_[host].size()), contribution(own_agent_on(host), request_.rank)));
    }
    return step;
  }

  void add_local_targets(std::vector<Operand>& targets, int owner) const {
    for (size_t distance = 1; distance < locals_.size(); ++distance) {
      targets.push_back(peer(locals_[(seat_.index + distance) % locals_.size()]));
    }
    targets.push_back(output(shares_.segment(owner)));
  }

  std::vector<Operand> result_targets() const {
    std::vector<Operand> targets;
    for (size_t distance = 1; distance < hosts_.size(); ++distance) {
      const size_t host = (seat_.host + distance) % hosts_.size();
      if (int(host) != source_host_) targets.push_back(peer(own_agent_on(host)));
    }
    add_local_targets(targets, request_.rank);
    return targets;
  }

  Phase take_from_agents(const OwnerBatch& batch) const {
    Phase phase;
    for_other_agents(batch, [&](int owner, int agent) {
      phase.push_back(transfer(shares_.part(owner), peer(agent), output(shares_.segment(owner))));
    });
    return phase;
  }

  // Each phase takes in one batch while it passes on the next. Local owners need no agent.
  void spread_within_host(Schedule& schedule) const {
    Phase phase = take_from_agents({locals_, 0});
    for (const OwnerBatch& batch : remote_batches(true)) {
      if (const int* owner = owner_served_by(batch, seat_.index)) {
        Step& step = phase.emplace_back(Step{shares_.part(*owner), {peer(*owner)}, {}});
        add_local_targets(step.targets, *owner);
      }
      add_phase(schedule, std::exchange(phase, take_from_agents(batch)));
    }
    add_phase(schedule, std::move(phase));
  }

  Phase collect_at_root() const {
    Phase phase;
    for (int distance = 1; distance < request_.ranks(); ++distance) {
      const int owner = request_.behind(distance);
      phase.push_back(transfer(shares_.part(owner), peer(owner), output()));
    }
    return phase;
  }

  Request request_;
  Shares shares_;
  const Hosts& hosts_;
  Seat seat_;
  std::span<const int> locals_;
  int source_host_;  // That of a broadcast's root, or -1.
};

Schedule hierarchical(const Request& request) {
  const Hosts hosts = group_by_host(request.layout);
  if (!has_two_levels(hosts, request.ranks())) return kDirect.schedule(request);
  return HierarchicalPlanner(request, hosts).plan();
}

// A rank of the smallest host is the agent of the most owners.
int most_served_owners(Collective kind, const Hosts& hosts) {
  if (kind == Collective::Reduce) return kEveryPeer;
  const size_t fewest = fewest_ranks(hosts);
  size_t owners = 0;
  for (const std::vector<int>& members : hosts) owners += divide_up(members.size(), fewest);
  return int(owners) - 1;
}

SliceProfile hierarchical_profile(const Workload& load) {
  const auto [shape, kind, channels, pattern, ranks, hosts, locals, remotes] = load;
  if (locals == 1) return kDirect.profile(load);
  const double served = (hosts - 1) * std::ceil(locals / shape.fewest_ranks_per_host);
  const double as_owners = locals * (hosts - 1);
  const SliceWork stage{served + hosts - 1, std::max(remotes, as_owners), 1.5 * ranks};
  if (load.has_segment_per_rank()) return load.in_step(1, 1, hosts, stage);
  if (kind == Collective::Reduce) {
    SliceProfile profile =
        load.in_step(ranks, 2, hosts, stage + SliceWork{remotes, ranks - locals, locals});
    profile.sent_by_mean_host = stage.carried + remotes / hosts;
    return profile;
  }
  if (kind == Collective::Broadcast) {
    SliceProfile profile =
        load.in_step(remotes, hosts > 2 ? 2 : 1, hosts, {stage.handled, remotes, 2 * remotes});
    profile.path = profile.path + SliceWork{0, hosts > 2 ? remotes : 0, remotes};
    profile.flows = hosts == 2;
    return profile;
  }
  return load.in_step(ranks, 2, 2 * hosts,
                      {2 * stage.handled, ranks - locals + as_owners, 2 * stage.copies});
}

}  // namespace

const Definition kHierarchical{
    .collectives = kRingCollectives,
    .traits = {.needs_hosts = true},
    .schedule = hierarchical,
    .keeps_order = with_one_group_of_hosts,
    .most_remote_peers = most_served_owners,
    .profile = hierarchical_profile,
};

}  // namespace tutti::algorithms
