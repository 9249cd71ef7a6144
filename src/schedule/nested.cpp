// The Nested algorithms: reductions that keep the order of a sum on any number of hosts. Each part
// climbs the tree of nested_groups.h: in every group one agent combines it, from one agent of each
// member. An AllReduce's results come back down the same way. Channels use different agents.
//
// They differ only in how many parts they cut a call into. Nested has one for every rank of eight
// hosts, so each level is a direct reduce-scatter, and a link carries about as much as in a ring.
// NestedNarrow does the same with two ranks of each host, in the fewer messages that suit middle
// sizes. NestedTree has one part.
//
// Why no queue overflows: a group works on one *block* of parts at a time, in which no agent has
// two. A block thus puts at most one message on the queue between two ranks of different members,
// and at most two blocks are under way. Only parts whose agent is in the member itself use the
// member's inner queues again. They come last, and are combined before the member goes on.
#include <algorithm>
#include <optional>
#include <utility>

#include "schedule/nested_groups.h"

namespace tutti::algorithms {
namespace {

// Every host has as many agents as the smallest, so that none takes more than its share of bytes.
Spread wide_spread(Collective kind, const JobShape& shape) {
  if (kind == Collective::ReduceScatter) return {shape.ranks_per_host, shape.ranks};
  return {shape.fewest_ranks_per_host, kOrderRadix * shape.fewest_ranks_per_host};
}

// Two lanes are the fewest with which a sum passes from one level to the next within its host. A
// Reduce has parts for seven hosts of a group, since the root's host combines none.
Spread narrow_spread(Collective kind, const JobShape& shape) {
  const int lanes = std::min(shape.fewest_ranks_per_host, 2);
  return {lanes, lanes * (kind == Collective::Reduce ? kOrderRadix - 1 : kOrderRadix)};
}

Spread one_part(Collective /*kind*/, const JobShape& /*shape*/) { return {1, 1}; }

// One part, as one group sees it.
struct Assignment {
  int part;
  int segment;
  int position;  // Of its agent in this group.
  int above;     // The rank that is its agent in the group above.
};
using Block = std::vector<Assignment>;

// What a block of a group means for the member that holds this rank.
struct MemberBlocks {
  std::vector<Block> for_others;  // Parts whose agents are in other members.
  Block for_itself;
};

class NestedPlanner {
 public:
  NestedPlanner(const Request& request, const Hosts& hosts, Spread spread)
      : request_(request),
        lanes_(spread.lanes),
        has_one_part_(spread.parts == 1),
        has_neighbours_(spread.lanes > 1 && fewest_ranks(hosts) > 1),
        top_(nest_groups(hosts, spread.lanes, request.rank,
                         request.kind == Collective::Reduce && !has_one_part_ ? request.root : -1)),
        parts_(std::min(spread.parts, int(top_.agents.size()))) {
    for (const Group* group = &top_; !group->is_single_rank();) {
      const auto own = std::find_if(group->members.begin(), group->members.end(),
                                    [](const Group& member) { return member.holds_self; });
      levels_.push_back({*group, int(own - group->members.begin())});
      group = &*own;
    }
  }

  Schedule plan() {
    const Block all = top_block();
    schedule_.parts = request_.kind == Collective::ReduceScatter ? 1 : parts_;
    start(0, all);
    finish(0);
    if (request_.kind == Collective::AllReduce) hand_down(0, all);
    if (request_.kind == Collective::Reduce && request_.rank == request_.root) collect(all);
    return std::move(schedule_);
  }

 private:
  struct Started {
    std::optional<Assignment> own;
    Block for_own_member;
  };

  // A group that holds this rank. The top group is level 0.
  struct Level {
    const Group& group;
    int own_member;
    std::optional<Started> started = {};
  };

  bool is_lowest(size_t level) const { return level + 1 == levels_.size(); }

  // Each channel goes on where the one before it ended. Agents that do not fill a group of eight
  // hosts are left out, since their parts would meet others at the same agents further down.
  Block top_block() const {
    const std::vector<Agent>& agents = top_.agents;
    Block block;
    if (request_.kind == Collective::ReduceScatter) {
      for (int part = 0; part < parts_; ++part) block.push_back({0, agents[part].rank, part, -1});
      return block;
    }
    int usable = int(agents.size());
    if (!has_one_part_ && usable > kOrderRadix * lanes_) usable -= usable % (kOrderRadix * lanes_);
    int first = request_.channel * parts_;
    if (request_.kind == Collective::Reduce && has_one_part_) {
      for (first = 0; agents[first].rank != request_.root;) ++first;
    }
    for (int part = 0; part < parts_; ++part)
      block.push_back({part, 0, (first + part) % usable, -1});
    return block;
  }

  // Which agent of another member serves the group's agent at this position. Among equal members it
  // is the one at the same place, so traffic stays on one rail. Where the parts do not divide
  // evenly, each channel gives the rest to other agents.
  int partner_in(const Group& member, const Group& group, int position) const {
    const int agents = int(member.agents.size());
    if (member.is_on_one_host) return position % member.offered_agents(lanes_);
    const int block = std::min(parts_, int(group.agents.size()));
    const int rest = block > agents ? block : block == agents ? int(group.agents.size()) : 0;
    return (position + request_.channel * (rest % agents)) % agents;
  }

  // The same within the agent's own member. There is no scratch buffer, so the agent can serve
  // itself only if it has an output for the part, in which the member's sum can rest.
  int partner_at_home(const Group& group, const Agent& agent) const {
    const Group& member = group.members[agent.member];
    const bool has_output =
        request_.kind == Collective::AllReduce ||
        (request_.kind == Collective::Reduce ? has_one_part_ && agent.rank == request_.root
                                             : &group == &top_);
    if (has_output && has_one_part_) return agent.index;
    if (member.is_on_one_host || has_neighbours_) return member.agents[agent.index].neighbour;
    return has_output ? agent.index : (agent.index + 1) % int(member.agents.size());
  }

  int partner_of(const Group& group, int position, int member) const {
    const Agent& agent = group.agents[position];
    return agent.member == member ? partner_at_home(group, agent)
                                  : partner_in(group.members[member], group, position);
  }

  // On the way down nothing has to rest, so an agent serves itself within its own member.
  MemberBlocks divide(size_t level, Block block, bool downwards) const {
    const Group& group = levels_[level].group;
    const int own = levels_[level].own_member;
    // Visiting the other members by distance lets each be served by one other at a time.
    const int members = int(group.members.size());
    const auto distance = [&](const Assignment& each) {
      return ((group.agents[each.position].member - own) * (downwards ? -1 : 1) + members) %
             members;
    };
    std::stable_sort(block.begin(), block.end(), [&](const Assignment& a, const Assignment& b) {
      return distance(a) < distance(b);
    });
    MemberBlocks blocks;
    std::vector<size_t> blocks_of_agent(group.members[own].agents.size());
    for (const auto& [part, segment, position, above] : block) {
      const Agent& agent = group.agents[position];
      const bool is_home = agent.member == own;
      const int partner = is_home && downwards ? agent.index : partner_of(group, position, own);
      const Assignment below{part, segment, partner, agent.rank};
      if (is_home) {
        blocks.for_itself.push_back(below);
        continue;
      }
      // A single rank can deal with all agents in one phase.
      const size_t index = is_lowest(level) ? 0 : blocks_of_agent[partner]++;
      if (index == blocks.for_others.size()) blocks.for_others.emplace_back();
      blocks.for_others[index].push_back(below);
    }
    return blocks;
  }

  std::optional<Assignment> own_in(size_t level, const Block& block) const {
    for (const Assignment& each : block) {
      if (levels_[level].group.agents[each.position].rank == request_.rank) return each;
    }
    return std::nullopt;
  }

  // Sends what other members need of the block. While that travels, it finishes the block before.
  void start(size_t level, const Block& block) {
    MemberBlocks blocks = divide(level, block, false);
    for (const Block& below : blocks.for_others) {
      if (!is_lowest(level)) {
        start(level + 1, below);
        continue;
      }
      Phase phase;
      for (const Assignment& each : below) {
        phase.push_back(transfer(each.part, input(each.segment), peer(each.above)));
      }
      add_phase(schedule_, std::move(phase));
    }
    finish(level);
    levels_[level].started = Started{own_in(level, block), std::move(blocks.for_itself)};
  }

  void finish(size_t level) {
    const std::optional<Started> started = std::exchange(levels_[level].started, std::nullopt);
    if (!started) return;
    if (!is_lowest(level)) {
      if (!started->for_own_member.empty()) start(level + 1, started->for_own_member);
      finish(level + 1);
    }
    if (started->own) add_phase(schedule_, combine(level, *started->own));
  }

  Step combine(size_t level, const Assignment& own) const {
    const Group& group = levels_[level].group;
    Step step{own.part, {}, {}, level == 0};
    for (int index = 0; index < int(group.members.size()); ++index) {
      const Group& member = group.members[index];
      const int giver = member.agents[partner_of(group, own.position, index)].rank;
      const Operand kept = member.is_single_rank() ? input(own.segment) : output();
      step.sources.push_back(holding(member.ranks, giver == request_.rank ? kept : peer(giver)));
    }
    if (level == 0 && request_.kind == Collective::AllReduce) {
      step.targets = all_below(level, own.position);
      return step;
    }
    const int getter = request_.kind == Collective::Reduce ? request_.root : request_.rank;
    const int taker = level == 0 ? getter : own.above;
    step.targets = {taker == request_.rank ? output() : peer(taker)};
    return step;
  }

  // Where this rank, as the agent at this position, passes a result.
  std::vector<Operand> all_below(size_t level, int position) const {
    std::vector<Operand> targets;
    for (; level < levels_.size(); ++level) {
      const Group& group = levels_[level].group;
      const int members = int(group.members.size());
      for (int distance = 1; distance < members; ++distance) {
        const Group& member = group.members[(levels_[level].own_member + distance) % members];
        targets.push_back(peer(member.agents[partner_in(member, group, position)].rank));
      }
      position = group.agents[position].index;
    }
    targets.push_back(output());
    return targets;
  }

  // The group's agents have sent the block's results to all below them.
  void hand_down(size_t level, const Block& block) {
    const MemberBlocks blocks = divide(level, block, true);
    if (!is_lowest(level) && !blocks.for_itself.empty()) hand_down(level + 1, blocks.for_itself);
    for (const Block& below : blocks.for_others) {
      if (is_lowest(level)) return take_results(below);
      if (const auto own = own_in(level + 1, below)) {
        add_phase(schedule_,
                  Step{own->part, {peer(own->above)}, all_below(level + 1, own->position)});
      }
      hand_down(level + 1, below);
    }
  }

  void take_results(const Block& block) {
    Phase phase;
    for (const Assignment& each : block) {
      phase.push_back(transfer(each.part, peer(each.above), output()));
    }
    add_phase(schedule_, std::move(phase));
  }

  void collect(Block block) {
    for (Assignment& each : block) each.above = top_.agents[each.position].rank;
    std::erase_if(block, [&](const Assignment& each) { return each.above == request_.rank; });
    take_results(block);
  }

  Request request_;
  int lanes_;
  bool has_one_part_;
  bool has_neighbours_;  // Every agent has another on its host.
  Group top_;
  int parts_;
  std::vector<Level> levels_;
  Schedule schedule_;
};

using SpreadRule = Spread (*)(Collective, const JobShape&);

Schedule nested(const Request& request, SpreadRule rule) {
  Hosts hosts = hosts_along_ring(request.layout, 0);
  if (hosts.size() == 1) return kDirect.schedule(request);
  const Spread spread = rule(request.kind, shape_of(hosts));
  for (std::vector<int>& ranks : hosts) {  // Each channel takes the next lanes.
    const ptrdiff_t first = request.channel * spread.lanes % std::ssize(ranks);
    std::rotate(ranks.begin(), ranks.begin() + first, ranks.end());
  }
  // A lone part ends at the root, which is thus the agent of every group that it is in.
  if (request.kind == Collective::Reduce && spread.parts == 1) {
    const Seat seat = seat_of(hosts, request.root);
    std::swap(hosts[seat.host][0], hosts[seat.host][seat.index]);
  }
  return NestedPlanner(request, hosts, spread).plan();
}

// The most remote peers that a rank has in this group and in those inside it.
int most_peers_within(const Group& group, Collective kind, Spread spread) {
  if (group.is_on_one_host) return 0;
  const int agents = int(group.agents.size());
  const int others = int(group.members.size()) - 1;
  const bool spares_root = kind == Collective::Reduce && spread.parts > 1;
  // Between equal members, a rank takes from the same ranks that it gives to.
  const bool is_symmetric =
      std::all_of(group.members.begin(), group.members.end(), [&](const Group& member) {
        return member.offered_agents(spread.lanes) * (others + 1) == agents &&
               (member.is_on_one_host || !spares_root);
      });
  int most = 0;
  for (const Group& member : group.members) {
    int own_agents = member.offered_agents(spread.lanes);
    if (!member.is_on_one_host && spares_root) {
      own_agents -= member.members[0].offered_agents(spread.lanes);
    }
    const int served = std::min(spread.parts, int(divide_up(size_t(agents), size_t(own_agents))));
    const int at_home = member.is_on_one_host || kind == Collective::AllReduce ? 0 : 2;
    most = std::max(most, others + (is_symmetric ? 0 : served) + at_home +
                              most_peers_within(member, kind, spread));
  }
  return most;
}

int most_nested_peers(Collective kind, const Hosts& hosts, SpreadRule rule) {
  const Spread spread = rule(kind, shape_of(hosts));
  const int of_root = kind == Collective::Reduce ? spread.parts : 0;
  return of_root + most_peers_within(nest_groups(hosts, spread.lanes), kind, spread);
}

template <SpreadRule kRule>
constexpr Definition nested_with(unsigned collectives, bool has_few_hops) {
  return {
      .collectives = collectives,
      .traits = {.has_few_hops = has_few_hops, .needs_hosts = true},
      .schedule = [](const Request& request) { return nested(request, kRule); },
      .keeps_order = always,
      .most_remote_peers = [](Collective kind,
                              const Hosts& hosts) { return most_nested_peers(kind, hosts, kRule); },
      .profile =
          [](const Workload& load) { return nested_profile(load, kRule(load.kind, load.shape)); },
  };
}

constexpr unsigned kOfOneSegment = set_of(Collective::AllReduce, Collective::Reduce);

}  // namespace

constinit const Definition kNested =
    nested_with<wide_spread>(kOfOneSegment | set_of(Collective::ReduceScatter), false);
constinit const Definition kNestedNarrow = nested_with<narrow_spread>(kOfOneSegment, false);
constinit const Definition kNestedTree = nested_with<one_part>(kOfOneSegment, true);

}  // namespace tutti::algorithms
