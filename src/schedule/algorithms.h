// What an algorithm must define, and the words that algorithms are written in.
#pragma once

#include <climits>

#include "schedule/pattern.h"
#include "schedule/profile.h"

namespace tutti::algorithms {

struct Request {
  Collective kind;
  const Layout& layout;
  int rank;
  int root;
  int channel;

  int ranks() const noexcept { return layout.ranks(); }
  // Visiting peers by distance makes the ranks use different links at any one time.
  int ahead(int distance) const noexcept { return (rank + distance) % ranks(); }
  int behind(int distance) const noexcept { return ahead(ranks() - distance); }
};

// A collective on several hosts, whose cost an algorithm is asked to profile.
struct Workload {
  JobShape shape;
  Collective kind;
  int channels;

  Pattern pattern = pattern_of(kind);
  double ranks = shape.ranks;
  double hosts = shape.hosts;
  double locals = shape.ranks_per_host;                        // On the fullest host.
  double remotes = shape.ranks - shape.fewest_ranks_per_host;  // As the emptiest host sees it.

  bool has_root() const noexcept { return pattern.root_gives || pattern.root_gets; }
  bool has_segment_per_rank() const noexcept { return pattern.scatters || pattern.gathers; }
  double stages() const noexcept { return kind == Collective::AllReduce ? 2 : 1; }
  double if_local(double amount) const noexcept { return locals > 1 ? amount : 0; }

  // Every rank owns a part, all ranks of a host work alike, and all work lies on the longest path.
  SliceProfile in_step(double parts, double hops, double local_hops,
                       SliceWork work) const noexcept {
    // They write to all of their host's ranks, over slow links too.
    if (shape.wiring != Wiring::Full) work.copies *= 2;
    SliceProfile profile{parts, hops, local_hops, work, work, locals};
    profile.has_owners = true;
    return profile;
  }

  // Every pair of ranks trades a message. Plain data from the network needs no copy.
  SliceWork all_pairs(bool combines) const noexcept {
    return {2 * remotes, locals * (ranks - locals), (combines ? ranks : locals) + locals - 1};
  }
};

// The ranks of each host in rank order. Hosts are in the order of their lowest ranks.
using Hosts = std::vector<std::vector<int>>;

// All that the rest of Tutti knows of an algorithm. The tests hold each entry to the schedules.
struct Definition {
  unsigned collectives;  // From set_of().
  AlgorithmTraits traits;
  Schedule (*schedule)(const Request&);
  bool (*keeps_order)(const JobShape&);
  int (*most_remote_peers)(Collective, const Hosts&);  // It may be kEveryPeer.
  SliceProfile (*profile)(const Workload&);
};

#define TUTTI_DECLARATION(name) extern const Definition k##name;
TUTTI_FOR_EACH_ALGORITHM(TUTTI_DECLARATION)
#undef TUTTI_DECLARATION

template <typename... Kinds>
constexpr unsigned set_of(Kinds... kinds) noexcept {
  return ((1U << unsigned(kinds)) | ...);
}
inline constexpr unsigned kEveryCollective = (1U << kScheduledCollectiveCount) - 1;
inline constexpr unsigned kRingCollectives =
    set_of(Collective::AllReduce, Collective::ReduceScatter, Collective::AllGather,
           Collective::Broadcast, Collective::Reduce);
inline constexpr int kEveryPeer = INT_MAX;

inline bool always(const JobShape& /*shape*/) noexcept { return true; }
inline bool never(const JobShape& /*shape*/) noexcept { return false; }
inline bool with_one_group_of_hosts(const JobShape& shape) noexcept {
  return shape.hosts <= kOrderRadix;
}

// Every giver sends straight to every getter, wherever they are.
Schedule exchange(const Request& request);
SliceProfile exchange_profile(const Workload& load) noexcept;

constexpr Operand input(int segment = 0) noexcept { return {Operand::Place::Input, segment}; }
constexpr Operand output(int segment = 0) noexcept { return {Operand::Place::Output, segment}; }
constexpr Operand peer(int rank) noexcept { return {Operand::Place::Peer, rank}; }

// The same source, holding the combination of so many ranks' inputs.
constexpr Operand holding(int terms, Operand source) noexcept {
  return {source.place, source.index, terms};
}

inline Step transfer(int part, Operand source, Operand target) {
  return {part, {source}, {target}};
}

// Combines every rank's contribution in rank order. The caller adds the targets.
Step combine_all(const Request& request, int part, Operand own);

// A rank with nothing to do in a phase leaves it out.
inline void add_phase(Schedule& schedule, Phase phase) {
  if (!phase.empty()) schedule.phases.push_back(std::move(phase));
}

inline void add_phase(Schedule& schedule, Step only_step) {
  schedule.phases.emplace_back().push_back(std::move(only_step));
}

// Gives every rank one share of the data to own: its segment where the collective has one per rank,
// else a part of the only segment.
class Shares {
 public:
  explicit Shares(const Request& request) noexcept
      : are_segments_(request.kind == Collective::AllGather ||
                      request.kind == Collective::ReduceScatter),
        ranks_(request.ranks()) {}

  int parts() const noexcept { return are_segments_ ? 1 : ranks_; }
  int part(int owner) const noexcept { return are_segments_ ? 0 : owner; }
  int segment(int owner) const noexcept { return are_segments_ ? owner : 0; }

 private:
  bool are_segments_;
  int ranks_;
};

Hosts group_by_host(const Layout& layout);
// The same hosts, each with its ranks in the order of the channel's ring.
Hosts hosts_along_ring(const Layout& layout, int channel);
size_t fewest_ranks(const Hosts& hosts);
// For each host, how many ranks the hosts before it hold. A last entry counts all ranks.
std::vector<int> ranks_before_each(const Hosts& hosts);
JobShape shape_of(const Hosts& hosts);
inline bool has_two_levels(const Hosts& hosts, int ranks) {
  return hosts.size() > 1 && int(hosts.size()) < ranks;
}

struct Seat {
  int host;
  int index;  // Among the host's ranks.
};
Seat seat_of(const Hosts& hosts, int rank);

// In each round, `radix` groups of hosts merge. Up to `spokes` ranks of a host share its messages.
struct ButterflyShape {
  int rounds;
  int radix;
  int spokes;
};
Schedule butterfly_of_shape(const Request& request, ButterflyShape shape);
SliceProfile butterfly_profile(const Workload& load, ButterflyShape shape) noexcept;

}  // namespace tutti::algorithms
