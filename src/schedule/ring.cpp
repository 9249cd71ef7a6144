// Ring: a rank talks only to its two neighbours. The ranks of a host are adjacent, so the ring
// enters each host once.
#include <algorithm>
#include <cmath>

#include "schedule/algorithms.h"

namespace tutti::algorithms {
namespace {

std::vector<int> in_one_row(const Hosts& hosts) {
  std::vector<int> order;
  for (const auto& members : hosts) order.insert(order.end(), members.begin(), members.end());
  return order;
}

// Starts at the root, and visits the rest of its host before the others. Where it goes on to
// another host, it leaves where the ring does, so that channels keep to their own NICs.
std::vector<int> chain_order(const Request& request) {
  Hosts hosts = hosts_along_ring(request.layout, request.channel);
  const Seat seat = seat_of(hosts, request.root);
  std::rotate(hosts.begin(), hosts.begin() + seat.host, hosts.end());
  const auto root = hosts[0].begin() + seat.index;
  const bool keeps_exit = hosts.size() > 1 && request.layout.wiring != Wiring::PartialMesh;
  std::rotate(hosts[0].begin(), root, keeps_exit ? root + 1 : hosts[0].end());
  return in_one_row(hosts);
}

// The ring as one rank sees it.
class RingView {
 public:
  RingView(std::vector<int> order, int rank)
      : order_(std::move(order)),
        position_(int(std::find(order_.begin(), order_.end(), rank) - order_.begin())) {}

  int size() const { return int(order_.size()); }
  bool is_first() const { return position_ == 0; }
  bool is_last() const { return position_ == size() - 1; }
  int ranks_ahead() const { return size() - 1 - position_; }  // Up to the last.
  int behind(int distance) const { return order_[(position_ + size() - distance) % size()]; }
  Operand previous() const { return peer(behind(1)); }
  Operand next() const { return peer(behind(size() - 1)); }

 private:
  std::vector<int> order_;
  int position_;
};

// Each share gathers contributions round the ring and ends at its owner. Returns the step that
// finishes this rank's share.
Step reduce_round_ring(Schedule& schedule, const RingView& view, Shares shares) {
  for (int distance = 1;; ++distance) {
    const int owner = view.behind(distance);
    const Operand own = input(shares.segment(owner));
    Step step{shares.part(owner), {}, {}, distance == view.size()};
    if (distance == 1) {
      step.sources = {own};
    } else {
      step.sources = {holding(distance - 1, view.previous()), own};
    }
    if (step.completes) return step;
    step.targets = {view.next()};
    add_phase(schedule, std::move(step));
  }
}

// Takes in every other rank's share, and passes it on unless its owner is next.
void gather_round_ring(Schedule& schedule, const RingView& view, Shares shares) {
  for (int distance = 1; distance < view.size(); ++distance) {
    const int owner = view.behind(distance);
    Step step{shares.part(owner), {view.previous()}, {output(shares.segment(owner)), view.next()}};
    if (distance == view.size() - 1) step.targets.pop_back();
    add_phase(schedule, std::move(step));
  }
}

Step broadcast_along_chain(const RingView& view) {
  Step step = transfer(0, view.is_first() ? input() : view.previous(), output());
  if (!view.is_last()) step.targets.push_back(view.next());
  return step;
}

Step reduce_along_chain(const RingView& view) {
  Step step = transfer(0, input(), view.is_first() ? output() : view.previous());
  if (!view.is_last()) step.sources.push_back(holding(view.ranks_ahead(), view.next()));
  step.completes = view.is_first();
  return step;
}

Schedule ring(const Request& request) {
  using enum Collective;
  const bool is_chain = request.kind == Broadcast || request.kind == Reduce;
  const RingView view(is_chain ? chain_order(request) : ring_of(request.layout, request.channel),
                      request.rank);
  if (request.kind == Broadcast) return {1, {{broadcast_along_chain(view)}}};
  if (request.kind == Reduce) return {1, {{reduce_along_chain(view)}}};

  const Shares shares(request);
  const bool gathers = request.kind != ReduceScatter;
  Schedule schedule{shares.parts(), {}};
  schedule.phases.reserve(2 * size_t(view.size()));
  Step own = request.kind == AllGather ? Step{0, {input()}, {}}
                                       : reduce_round_ring(schedule, view, shares);
  own.targets = {output(gathers ? shares.segment(request.rank) : 0)};
  if (gathers) own.targets.push_back(view.next());
  add_phase(schedule, std::move(own));
  if (gathers) gather_round_ring(schedule, view, shares);
  return schedule;
}

// Each share goes round the ring once per stage.
SliceProfile lap_profile(const Workload& load) {
  const double others = load.ranks - 1;
  const double steps = load.stages() * others;
  const double crossings = std::ceil(steps * load.hosts / load.ranks);
  const double copies = others * (load.pattern.reduces ? 2 : 0) +
                        (load.kind == Collective::ReduceScatter ? 0 : load.if_local(2 * others));
  const bool enters_and_leaves = load.shape.fewest_ranks_per_host == 1;
  return {load.has_segment_per_rank() ? 1 : load.ranks,
          crossings,
          steps - crossings,
          {2 * crossings, crossings, copies},
          {enters_and_leaves ? 2 * steps : steps, steps, copies},
          1,
          copies};
}

SliceProfile chain_profile(const Workload& load) {
  const double crossings = load.hosts - 1;
  const double copies = load.pattern.reduces || load.locals > 1 ? 2 : 1;
  const bool passes_on = load.shape.fewest_ranks_per_host == 1 && load.hosts > 2;
  return {1,
          crossings,
          load.ranks - load.hosts,
          {2 * crossings, crossings, copies * (load.ranks - 1)},
          {passes_on ? 2.0 : 1.0, 1, copies},
          1,
          copies,
          true,
          crossings / load.hosts};
}

SliceProfile ring_profile(const Workload& load) {
  SliceProfile profile = load.has_root() ? chain_profile(load) : lap_profile(load);
  profile.fans_in = false;
  return profile;
}

}  // namespace

const Definition kRing{
    .collectives = kRingCollectives,
    .traits = {.follows_rings = true},
    .schedule = ring,
    .keeps_order = never,
    .most_remote_peers = [](Collective, const Hosts&) { return 2; },
    .profile = ring_profile,
};

}  // namespace tutti::algorithms

std::vector<int> tutti::ring_of(const Layout& layout, int channel) {
  return algorithms::in_one_row(algorithms::hosts_along_ring(layout, channel));
}
