// An algorithm as data: what one rank does for one collective.
//
// Each segment is cut into `parts` (see part_of). An executor runs the phases in order, once for
// each slice of a part that fits its slots, so a schedule does not depend on the message size.
// Channel c of C carries part_of(segment, C, c) of each segment, independently of the others.
#pragma once

#include <array>
#include <vector>

#include "base/types.h"
#include "schedule/catalog.h"

namespace tutti {

#define TUTTI_ENUMERATOR(name) name,
enum class Algorithm : uint8_t { TUTTI_FOR_EACH_ALGORITHM(TUTTI_ENUMERATOR) };
inline constexpr std::array kAllAlgorithms = [] {
  using enum Algorithm;
  return std::array{TUTTI_FOR_EACH_ALGORITHM(TUTTI_ENUMERATOR)};
}();
#undef TUTTI_ENUMERATOR
inline constexpr int kAlgorithmCount = int(kAllAlgorithms.size());

// The order of a floating-point reduction: the ranks of a host are combined in rank order. Hosts,
// in the order of their lowest ranks, are then combined in groups of this many, then those groups
// in groups of this many, and so on. Each level rounds once.
inline constexpr int kOrderRadix = 8;

// Every directed pair of ranks has a queue of this many slots.
inline constexpr int kQueueDepth = 2;

struct Operand {
  enum class Place : uint8_t { Input, Output, Peer };
  Place place;
  int index;      // A segment of this rank's buffer, or the rank to receive from or send to.
  int terms = 1;  // For a source of a step that combines: how many ranks' inputs it holds.
};

// Combines the sources in order, rounds once, and writes the result to every target. With one
// source it is a copy, send or receive that keeps every bit. At most one source is the
// rank's own: its input, or, only across hosts, what an earlier phase wrote to its output.
struct Step {
  int part = 0;
  std::vector<Operand> sources;
  std::vector<Operand> targets;
  bool completes = false;  // It combines the last contributions, so avg divides here.
};

// Steps that do not depend on each other, with at most one message from and one to each peer. An
// executor may wait for all of a phase's messages and free slots before it starts any step.
using Phase = std::vector<Step>;

struct Schedule {
  int parts = 1;
  std::vector<Phase> phases;
};

// How the ranks of a host reach each other. The worst host counts.
enum class Wiring : uint8_t {
  Full,         // Every pair directly.
  PartialMesh,  // NVLink joins some pairs, and others have no peer access.
  Pcie,         // No NVLink, and some pairs have no peer access.
};

struct Layout {
  std::vector<int> host_of_rank;
  // Each lists all ranks. Channel c passes through a host in the order of rings[c % rings.size()].
  // Without any, it goes in rank order, starting at the host's rank number c.
  std::vector<std::vector<int>> rings = {};
  Wiring wiring = Wiring::Full;
  int nics = 1;                  // That every host's ranks use side by side.
  bool peers_use_nvlink = true;  // No two GPUs of a host have peer access through PCIe.
  // For each rank, those of its host whose GPU memory it must not use, as bits that count the
  // host's ranks in order. Empty if there are none.
  std::vector<uint64_t> forbidden_peers = {};

  // Where a setting makes every rank use the network, each counts as a host in host_of_rank. The
  // order of a sum then still follows the real hosts, which are here. Otherwise it is empty.
  std::vector<int> real_host_of_rank = {};

  static Layout on_one_host(int ranks) { return {std::vector<int>(size_t(ranks), 0)}; }
  int ranks() const noexcept { return int(host_of_rank.size()); }
};

// What can be said of an algorithm without knowing each rank's host depends on these.
struct JobShape {
  int ranks = 1;
  int hosts = 1;
  int ranks_per_host = 1;  // On the fullest host.
  int fewest_ranks_per_host = 1;
  Wiring wiring = Wiring::Full;
};
JobShape shape_of(const Layout& layout);

struct AlgorithmTraits {
  bool has_few_hops = false;   // It is meant for small messages.
  bool follows_rings = false;  // Within a host, each of the layout's rings gives another schedule.
  bool needs_hosts = false;    // On one host it has nothing that the others lack.
};

const char* name_of(Algorithm algorithm) noexcept;
const AlgorithmTraits& traits_of(Algorithm algorithm) noexcept;
bool implements(Algorithm algorithm, Collective kind) noexcept;
// Whether its reductions follow the order that kOrderRadix describes.
bool keeps_order(Algorithm algorithm, const JobShape& shape) noexcept;
bool keeps_order(Algorithm algorithm, const Layout& layout);

// Needs two ranks or more, and an algorithm that implements the collective.
Schedule make_schedule(Algorithm algorithm, Collective kind, const Layout& layout, int rank,
                       int root, int channel = 0);

// No schedule of any rank, root or channel names more distinct peers on other hosts than this,
// counting both directions together.
int most_remote_peers(Algorithm algorithm, Collective kind, const Layout& layout);

// All ranks, in the order in which this channel's ring visits them.
std::vector<int> ring_of(const Layout& layout, int channel);

struct TreeLinks {
  int parent;  // -1 at the top.
  std::vector<int> children;
};
// A rank's place in the two trees of this channel's AllReduce.
std::array<TreeLinks, 2> trees_of(const Layout& layout, int rank, int channel);

}  // namespace tutti
