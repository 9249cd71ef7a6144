#include <algorithm>

#include "schedule/algorithms.h"

namespace tutti {
namespace {

// A rank of the smallest host is the agent of the most owners.
int most_served_owners(const algorithms::Hosts& hosts) {
  const size_t fewest = algorithms::fewest_ranks(hosts);
  size_t owners = 0;
  for (const std::vector<int>& members : hosts) owners += divide_up(members.size(), fewest);
  return int(owners) - 1;
}

// A spoke deals with two hosts of a group where that is larger than its own.
int most_butterfly_partners(const algorithms::Hosts& hosts) {
  const auto shape =
      algorithms::butterfly_shape(int(hosts.size()), int(algorithms::fewest_ranks(hosts)));
  return (2 * shape.rounds - 1) * int(divide_up(size_t(shape.radix), size_t(shape.spokes)));
}

int remote_peer_bound(Algorithm algorithm, Collective kind, const algorithms::Hosts& hosts,
                      int everyone) {
  using enum Collective;
  switch (algorithm) {
    case Algorithm::OneShot:
      if (kind == AllReduce || kind == Broadcast || kind == Reduce) return int(hosts.size()) - 1;
      return kind == AllGather || kind == ReduceScatter ? most_served_owners(hosts) : everyone;
    case Algorithm::Ring:
      return 2;
    case Algorithm::Tree:  // A parent in both trees, and two children in one.
      return 4;
    case Algorithm::Hierarchical:
      return kind == Reduce ? everyone : most_served_owners(hosts);
    case Algorithm::Butterfly:
      return most_butterfly_partners(hosts);
    case Algorithm::Direct:
      break;
  }
  return everyone;
}

}  // namespace

int most_remote_peers(Algorithm algorithm, Collective kind, const Layout& layout) {
  const algorithms::Hosts hosts = algorithms::group_by_host(layout);
  const int everyone = layout.ranks() - int(algorithms::fewest_ranks(hosts));
  return std::min(everyone, remote_peer_bound(algorithm, kind, hosts, everyone));
}

}  // namespace tutti
