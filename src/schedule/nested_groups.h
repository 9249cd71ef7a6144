// The order of a sum as a tree of groups, and which rank adds up each part in each group.
//
// The smallest groups are single ranks. They are the members of a host, eight hosts are the members
// of a larger group, and so on up to the top group, which holds all ranks. A group's *agents* are
// the ranks that may combine its members' sums, each for one part at a time.
#pragma once

#include "schedule/algorithms.h"

namespace tutti::algorithms {

// How widely a reduction is spread.
struct Spread {
  int lanes;  // So many ranks of each host are agents of the groups above it.
  int parts;  // The most parts that a slice is cut into, counting every segment.
};

struct Agent {
  int rank;
  int member = 0;     // Which member of the group it belongs to,
  int index = 0;      // and its position among that member's agents.
  int neighbour = 0;  // The position of the group's next agent on the same host, going round.
};

struct Group {
  int ranks = 1;
  bool is_on_one_host = true;
  bool holds_root = false;
  bool holds_self = false;
  std::vector<Group> members = {};  // In the order of the sum. A single rank has none.
  std::vector<Agent> agents = {};

  bool is_single_rank() const noexcept { return members.empty(); }
  // How many of its agents are agents of the group above too.
  int offered_agents(int lanes) const noexcept {
    return is_on_one_host && lanes < int(agents.size()) ? lanes : int(agents.size());
  }
};

// The top group. Each host lists its ranks in the order in which they become agents. A root's link
// must take in the whole result, so where `spared_root` is a rank, its host combines nothing from
// other hosts.
Group nest_groups(const Hosts& hosts, int lanes, int self = -1, int spared_root = -1);

// The load of a reduction that climbs these groups, worked out from their sizes alone.
SliceProfile nested_profile(const Workload& load, Spread spread) noexcept;

}  // namespace tutti::algorithms
