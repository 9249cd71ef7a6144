#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "schedule/algorithms.h"

namespace tutti::algorithms {

Hosts group_by_host(const Layout& layout) {
  Hosts hosts;
  std::unordered_map<int, size_t> place_of_host;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const auto [entry, is_new] = place_of_host.try_emplace(layout.host_of_rank[rank], hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[entry->second].push_back(rank);
  }
  return hosts;
}

Hosts hosts_along_ring(const Layout& layout, int channel) {
  Hosts hosts = group_by_host(layout);
  if (layout.rings.empty()) {
    for (std::vector<int>& members : hosts) {
      std::rotate(members.begin(), members.begin() + channel % std::ssize(members), members.end());
    }
    return hosts;
  }
  const std::vector<int>& ring = layout.rings[size_t(channel) % layout.rings.size()];
  std::vector<int> position(size_t(layout.ranks()));
  for (int index = 0; index < int(ring.size()); ++index) position[ring[index]] = index;
  for (std::vector<int>& members : hosts) {
    std::sort(members.begin(), members.end(),
              [&](int a, int b) { return position[a] < position[b]; });
  }
  return hosts;
}

size_t fewest_ranks(const Hosts& hosts) {
  size_t fewest = hosts[0].size();
  for (const std::vector<int>& members : hosts) fewest = std::min(fewest, members.size());
  return fewest;
}

Seat seat_of(const Hosts& hosts, int rank) {
  for (int host = 0; host < int(hosts.size()); ++host) {
    const std::vector<int>& members = hosts[host];
    const auto found = std::find(members.begin(), members.end(), rank);
    if (found != members.end()) return {host, int(found - members.begin())};
  }
  fail(ncclInternalError, "rank {}: on none of the hosts; report this as a bug", rank);
}

std::vector<int> ranks_before_each(const Hosts& hosts) {
  std::vector<int> before{0};
  for (const std::vector<int>& members : hosts) {
    before.push_back(before.back() + int(members.size()));
  }
  return before;
}

JobShape shape_of(const Hosts& hosts) {
  JobShape shape{0, int(hosts.size()), 1, int(fewest_ranks(hosts))};
  for (const std::vector<int>& members : hosts) {
    shape.ranks += int(members.size());
    shape.ranks_per_host = std::max(shape.ranks_per_host, int(members.size()));
  }
  return shape;
}

}  // namespace tutti::algorithms

tutti::JobShape tutti::shape_of(const Layout& layout) {
  JobShape shape = algorithms::shape_of(algorithms::group_by_host(layout));
  shape.wiring = layout.wiring;
  return shape;
}
