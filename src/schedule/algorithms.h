// The algorithms behind make_schedule, and the words that they are written in.
#pragma once

#include "schedule/schedule.h"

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

Schedule one_shot(const Request& request);
Schedule direct(const Request& request);
Schedule ring(const Request& request);
Schedule tree(const Request& request);
Schedule hierarchical(const Request& request);
Schedule butterfly(const Request& request);

// Every giver sends straight to every getter, wherever they are.
Schedule exchange(const Request& request);

constexpr Operand input(int segment = 0) noexcept { return {Operand::Place::Input, segment}; }
constexpr Operand output(int segment = 0) noexcept { return {Operand::Place::Output, segment}; }
constexpr Operand peer(int rank) noexcept { return {Operand::Place::Peer, rank}; }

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

// The ranks of each host in rank order. Hosts are in the order of their lowest ranks.
using Hosts = std::vector<std::vector<int>>;
Hosts group_by_host(const Layout& layout);
// The same hosts, each with its ranks in the order of the channel's ring.
Hosts hosts_along_ring(const Layout& layout, int channel);
size_t fewest_ranks(const Hosts& hosts);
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
ButterflyShape butterfly_shape(int hosts, int fewest_ranks_per_host) noexcept;
Schedule butterfly_of_shape(const Request& request, ButterflyShape shape);

}  // namespace tutti::algorithms
