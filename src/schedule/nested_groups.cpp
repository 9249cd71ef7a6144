#include "schedule/nested_groups.h"

#include <algorithm>
#include <numeric>

namespace tutti::algorithms {
namespace {

Group group_of(std::vector<Group> members) {
  Group group{.ranks = 0, .members = std::move(members)};
  for (const Group& member : group.members) {
    group.ranks += member.ranks;
    group.holds_root |= member.holds_root;
    group.holds_self |= member.holds_self;
  }
  return group;
}

Group host_group(const std::vector<int>& ranks, int self, int root) {
  std::vector<int> sorted = ranks;
  std::sort(sorted.begin(), sorted.end());
  std::vector<Group> members;
  members.reserve(ranks.size());
  for (const int rank : sorted) {
    members.push_back({.holds_root = rank == root, .holds_self = rank == self, .agents = {{rank}}});
  }
  if (members.size() == 1) return std::move(members[0]);
  Group host = group_of(std::move(members));
  for (const int rank : ranks) {
    const auto member = std::lower_bound(sorted.begin(), sorted.end(), rank) - sorted.begin();
    host.agents.push_back({rank, int(member), 0, int(host.agents.size() + 1) % host.ranks});
  }
  return host;
}

// For each member, how many agents it gives the group. The root's member gives none where the
// others can do the work, so that its hosts have time for the share of the root's host.
std::vector<int> agents_given(const Group& group, int lanes, bool is_only_pair) {
  std::vector<int> given;
  for (const Group& member : group.members) given.push_back(member.offered_agents(lanes));
  if (!group.holds_root) return given;
  const int all = std::accumulate(given.begin(), given.end(), 0);
  for (size_t i = 0; i < given.size(); ++i) {
    const Group& member = group.members[i];
    const bool is_spared = member.holds_root && (member.is_on_one_host || all >= 2 * given[i]);
    // Of two hosts, the root's takes in the message once either way, and so should combine it.
    if (is_spared != is_only_pair) given[i] = 0;
  }
  return given;
}

// Consecutive agents differ in both lane and host, so that any run of them loads all links alike.
void list_agents_across_hosts(Group& group, const std::vector<int>& given) {
  std::vector<int> hosts;
  for (int member = 0; member < int(given.size()); ++member) {
    if (given[member] > 0) hosts.push_back(member);
  }
  const int count = int(hosts.size());
  const int lanes = *std::max_element(given.begin(), given.end());
  const int period = std::lcm(count, lanes);
  for (int position = 0; position < count * lanes; ++position) {
    const int member = hosts[(position + position / period) % count];
    const int lane = position % lanes;
    if (lane >= given[member]) continue;
    group.agents.push_back({group.members[member].agents[lane].rank, member, lane});
  }
}

void list_agents_member_by_member(Group& group, const std::vector<int>& given) {
  for (int member = 0; member < int(given.size()); ++member) {
    for (int index = 0; index < given[member]; ++index) {
      group.agents.push_back({group.members[member].agents[index].rank, member, index});
    }
  }
}

void link_neighbours(Group& group, const std::vector<int>& given) {
  std::vector<std::vector<int>> positions;
  for (const int count : given) positions.emplace_back(size_t(count));
  for (int position = 0; position < int(group.agents.size()); ++position) {
    positions[group.agents[position].member][group.agents[position].index] = position;
  }
  for (Agent& agent : group.agents) {
    const Group& member = group.members[agent.member];
    const int next = member.is_on_one_host ? (agent.index + 1) % given[agent.member]
                                           : member.agents[agent.index].neighbour;
    agent.neighbour = positions[agent.member][next];
  }
}

Group group_across_hosts(std::vector<Group> members, int lanes, bool is_only_pair) {
  if (members.size() == 1) return std::move(members[0]);
  Group group = group_of(std::move(members));
  group.is_on_one_host = false;
  const std::vector<int> given = agents_given(group, lanes, is_only_pair);
  if (group.members[0].is_on_one_host) {
    list_agents_across_hosts(group, given);
  } else {
    list_agents_member_by_member(group, given);
  }
  link_neighbours(group, given);
  return group;
}

}  // namespace

Group nest_groups(const Hosts& hosts, int lanes, int self, int spared_root) {
  std::vector<Group> level;
  level.reserve(hosts.size());
  for (const std::vector<int>& ranks : hosts) level.push_back(host_group(ranks, self, spared_root));
  while (level.size() > 1) {
    std::vector<Group> above;
    for (auto first = level.begin(); first != level.end();) {
      const auto end = first + std::min<ptrdiff_t>(kOrderRadix, level.end() - first);
      above.push_back(group_across_hosts({std::move_iterator(first), std::move_iterator(end)},
                                         lanes, hosts.size() == 2));
      first = end;
    }
    level = std::move(above);
  }
  return std::move(level[0]);
}

}  // namespace tutti::algorithms
