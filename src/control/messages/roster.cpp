#include "control/messages/roster.h"

#include <set>

namespace tutti {

std::vector<int> Roster::ranks_on_host_of(int rank) const {
  std::vector<int> ranks;
  for (int other = 0; other < size(); ++other) {
    if (same_host(rank, other)) ranks.push_back(other);
  }
  return ranks;
}

std::vector<int> Roster::ranks_at_site_of(int rank) const {
  std::vector<int> ranks = ranks_on_host_of(rank);
  std::erase_if(ranks, [&](int other) { return !same_site(rank, other); });
  return ranks;
}

std::vector<int> Roster::site_leaders() const {
  std::set<std::pair<uint64_t, uint64_t>> sites;
  std::vector<int> leaders;
  for (int rank = 0; rank < size(); ++rank) {
    if (sites.emplace(member(rank).host_key, member(rank).process_key).second) {
      leaders.push_back(rank);
    }
  }
  return leaders;
}

}  // namespace tutti
