// Butterfly: an all-reduce of small messages in few network hops, for any number of hosts.
//
// Groups of hosts merge round by round, and all hosts of a group hold the same sum. In a round each
// host takes the sum of every other group from one of its hosts. Several ranks of a host, its
// spokes, share those messages: each combines a bundle of groups, and then they combine the
// bundles. Bundles are the same on every host, so all ranks compute the same expression.
#include <algorithm>
#include <cmath>

#include "schedule/relay.h"

namespace tutti::algorithms {
namespace {

// A message costs about a quarter of a hop, so a spoke takes this many groups before it pays to add
// a round.
constexpr int kGroupsPerSpoke = 4;
// Spokes all write to each other.
constexpr int kMostSpokes = 8;

// Consecutive items, cut into near-equal pieces.
struct Division {
  int first;
  int count;
  int pieces;

  int start(int piece) const { return first + int(int64_t{count} * piece / pieces); }
  int size(int piece) const { return start(piece + 1) - start(piece); }
  int piece_of(int item) const { return int((int64_t{item - first + 1} * pieces - 1) / count); }
};

int64_t hosts_within_reach(int64_t radix, int rounds) {
  int64_t hosts = 1;
  while (rounds-- > 0) hosts *= radix;
  return hosts;
}

class ButterflyPlanner {
 public:
  ButterflyPlanner(const Request& request, ButterflyShape shape)
      : shape_(shape),
        hosts_(hosts_along_ring(request.layout, request.channel)),
        seat_(seat_of(hosts_, request.rank)),
        ranks_before_(ranks_before_each(hosts_)),
        relay_(request) {}

  Schedule plan() {
    std::vector<int> in_rank_order = hosts_[seat_.host];
    std::sort(in_rank_order.begin(), in_rank_order.end());
    std::vector<Holder> holders = with_inputs(in_rank_order);
    const std::vector<Division> merges = merges_of_own_host();
    for (const Division& groups : merges) {
      const Division bundles{0, groups.pieces, std::min(shape_.spokes, groups.pieces)};
      const auto spokes = std::span(hosts_[seat_.host]).first(size_t(bundles.pieces));
      relay_.share(holders, spokes);
      if (seat_.index < bundles.pieces) cross_network(groups, bundles);
      holders.clear();
      for (int bundle = 0; bundle < bundles.pieces; ++bundle) {
        holders.push_back(
            {spokes[bundle], ranks_in(groups, bundles.start(bundle), bundles.start(bundle + 1))});
      }
    }
    relay_.share(holders, hosts_[seat_.host]);
    return relay_.finish(true);
  }

 private:
  int ranks_in(const Division& groups, int first, int end) const {
    return ranks_before_[groups.start(end)] - ranks_before_[groups.start(first)];
  }

  // The smallest first.
  std::vector<Division> merges_of_own_host() const {
    std::vector<Division> merges;
    for (int first = 0, count = int(hosts_.size()); count > 1;) {
      const Division groups{first, count, std::min(shape_.radix, count)};
      merges.insert(merges.begin(), groups);
      first = groups.start(groups.piece_of(seat_.host));
      count = groups.size(groups.piece_of(seat_.host));
    }
    return merges;
  }

  // A host takes from the one at its own place in another group, wrapping round a smaller group.
  void cross_network(const Division& groups, const Division& bundles) {
    const int own_group = groups.piece_of(seat_.host);
    const int place = seat_.host - groups.start(own_group);
    const auto spoke_at = [&](int group, int at) {
      const int spoke = group == own_group ? seat_.index : bundles.piece_of(own_group);
      return hosts_[groups.start(group) + at][spoke];
    };
    std::vector<int> to;
    std::vector<Holder> from;
    for (int group = bundles.start(seat_.index); group < bundles.start(seat_.index + 1); ++group) {
      from.push_back(
          {spoke_at(group, place % groups.size(group)), ranks_in(groups, group, group + 1)});
      for (int at = place; at < groups.size(group); at += groups.size(own_group)) {
        to.push_back(spoke_at(group, at));
      }
    }
    relay_.trade(to, from);
  }

  ButterflyShape shape_;
  Hosts hosts_;
  Seat seat_;
  std::vector<int> ranks_before_;
  Relay relay_;
};

ButterflyShape butterfly_shape(int hosts, int fewest_ranks_per_host) noexcept {
  ButterflyShape shape{1, 2, std::min(fewest_ranks_per_host, kMostSpokes)};
  while (hosts_within_reach(int64_t{kGroupsPerSpoke} * shape.spokes, shape.rounds) < hosts) {
    ++shape.rounds;
  }
  while (hosts_within_reach(shape.radix, shape.rounds) < hosts) ++shape.radix;
  shape.spokes = std::min(shape.spokes, shape.radix);
  return shape;
}

ButterflyShape butterfly_shape(const Hosts& hosts) {
  return butterfly_shape(int(hosts.size()), int(fewest_ranks(hosts)));
}

Schedule butterfly(const Request& request) {
  return butterfly_of_shape(request, butterfly_shape(group_by_host(request.layout)));
}

// A spoke deals with two hosts of a group where that is larger than its own.
int most_butterfly_partners(Collective /*kind*/, const Hosts& hosts) {
  const ButterflyShape shape = butterfly_shape(hosts);
  return (2 * shape.rounds - 1) * int(divide_up(size_t(shape.radix), size_t(shape.spokes)));
}

SliceProfile usual_butterfly_profile(const Workload& load) {
  return butterfly_profile(load,
                           butterfly_shape(load.shape.hosts, load.shape.fewest_ranks_per_host));
}

}  // namespace

Schedule butterfly_of_shape(const Request& request, ButterflyShape shape) {
  return ButterflyPlanner(request, shape).plan();
}

SliceProfile butterfly_profile(const Workload& load, ButterflyShape shape) noexcept {
  const double rounds = shape.rounds;
  const double among_spokes = shape.spokes > 1 ? 2 * shape.spokes : 0;
  SliceWork work{0, 0, load.if_local(load.locals + 1)};
  for (double hosts = load.hosts; hosts > 1; hosts = std::ceil(hosts / shape.radix)) {
    const double groups = std::min<double>(shape.radix, hosts);
    const double bundle = std::ceil(groups / shape.spokes);
    const double partners = shape.spokes == 1 ? bundle - 1 : bundle;
    work = work + SliceWork{2 * partners, groups - 1, bundle + 1 + among_spokes};
  }
  const double local_hops = shape.spokes > 1 ? rounds + 1 : load.if_local(2);
  // Another rank hands in its input first, and fetches the result last.
  const SliceWork path = work + SliceWork{0, 0, load.if_local(2)};
  return {1, rounds, local_hops, path, work, double(shape.spokes), 1.0 + shape.spokes};
}

const Definition kButterfly{
    .collectives = set_of(Collective::AllReduce),
    .traits = {.has_few_hops = true, .needs_hosts = true},
    .schedule = butterfly,
    .keeps_order = never,
    .most_remote_peers = most_butterfly_partners,
    .profile = usual_butterfly_profile,
};

}  // namespace tutti::algorithms
