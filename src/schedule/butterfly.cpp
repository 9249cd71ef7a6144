// Butterfly: an all-reduce of small messages in few network hops, for any number of hosts.
//
// Groups of hosts merge round by round, and all hosts of a group hold the same sum. In a round each
// host takes the sum of every other group from one of its hosts. Several ranks of a host, its
// spokes, share those messages: each combines a bundle of groups, and then they combine the
// bundles. Bundles are the same on every host, so all ranks compute the same expression.
#include <algorithm>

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
        relay_(request.rank) {}

  Schedule plan() {
    std::vector<int> in_rank_order = hosts_[seat_.host];
    std::sort(in_rank_order.begin(), in_rank_order.end());
    std::span<const int> holders = in_rank_order;
    const std::vector<Division> merges = merges_of_own_host();
    for (const Division& groups : merges) {
      const Division bundles{0, groups.pieces, std::min(shape_.spokes, groups.pieces)};
      const auto spokes = std::span(hosts_[seat_.host]).first(size_t(bundles.pieces));
      relay_.share(holders, spokes);
      if (seat_.index < bundles.pieces) cross_network(groups, bundles);
      holders = spokes;
    }
    relay_.share(holders, hosts_[seat_.host], true);
    return relay_.finish(true);
  }

 private:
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
    std::vector<int> from;
    for (int group = bundles.start(seat_.index); group < bundles.start(seat_.index + 1); ++group) {
      from.push_back(spoke_at(group, place % groups.size(group)));
      for (int at = place; at < groups.size(group); at += groups.size(own_group)) {
        to.push_back(spoke_at(group, at));
      }
    }
    relay_.trade(to, from, groups.count == int(hosts_.size()) && bundles.pieces == 1);
  }

  ButterflyShape shape_;
  Hosts hosts_;
  Seat seat_;
  Relay relay_;
};

}  // namespace

ButterflyShape butterfly_shape(int hosts, int fewest_ranks_per_host) noexcept {
  ButterflyShape shape{1, 2, std::min(fewest_ranks_per_host, kMostSpokes)};
  while (hosts_within_reach(int64_t{kGroupsPerSpoke} * shape.spokes, shape.rounds) < hosts) {
    ++shape.rounds;
  }
  while (hosts_within_reach(shape.radix, shape.rounds) < hosts) ++shape.radix;
  shape.spokes = std::min(shape.spokes, shape.radix);
  return shape;
}

Schedule butterfly_of_shape(const Request& request, ButterflyShape shape) {
  return ButterflyPlanner(request, shape).plan();
}

Schedule butterfly(const Request& request) {
  const Hosts hosts = group_by_host(request.layout);
  return butterfly_of_shape(request, butterfly_shape(int(hosts.size()), int(fewest_ranks(hosts))));
}

}  // namespace tutti::algorithms
