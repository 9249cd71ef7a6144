// What the cost model knows. Times are in seconds, and rates in bytes per second each way.
#pragma once

#include <array>

#include "schedule/pattern.h"
#include "schedule/schedule.h"

namespace tutti {

// What carries data between the ranks of one host.
enum class Medium : uint8_t {
  CpuMemory,
  OneGpu,         // Threads that share a GPU.
  TimeSlicedGpu,  // Processes that share a GPU.
  PeerGpus,       // A GPU each, with peer access.
  StagedGpus,     // A GPU each, through host memory.
};

struct LinkCosts {
  double latency = 0;    // From a write until the peer sees it.
  double gap = 0;        // What each message costs one end.
  double bandwidth = 0;  // Of one rank within a host; of one host on the network.
  // The rest is known only of a network that was measured.
  double burst_speedup = 1;  // A rate limiter lets the first kBurstBytes pass this much faster.
  double socket_bandwidth = 1e30;  // Bytes sent or received for each second of a rank's processor.
};

inline constexpr size_t kBurstBytes = size_t{32} << 10;

// As multiples of the bulk link's.
struct ProtocolCosts {
  double latency = 1;
  double bandwidth = 1;
};

// Every constant of the model, for one medium.
struct MediumCosts {
  double call = 0;  // Entering the library, or launching a kernel.
  LinkCosts one_shot;
  LinkCosts bulk;
  bool shares_bandwidth = false;  // The bulk bandwidth is for all ranks of a host together.
  std::array<ProtocolCosts, kProtocolCount> protocols = {};  // Of hops through slots.

  // The rest counts only across hosts.
  double handover = 0;              // Added to a network hop, to and from the thread that sends.
  double channel_bandwidth = 1e30;  // The most that one channel copies.
  double link_share = 1;  // Of a rank's reads and writes, the share that uses the bulk link.
  double socket_bandwidth = 1e30;  // The most at which a rank itself copies to or from the network.
  double incast_loss = 0;     // The share of a link that is lost while several hosts send into it.
  double context_switch = 0;  // Where ranks outnumber cores, each wait and message costs one.
  double lone_speedup = 1;    // Of copies where each host has one rank, as none crosses cores.
  double cache_bytes = 1e30;  // What a rank may have in flight before copies slow down.
  double overlap_loss = 0;    // Of two things that overlap, this share of the shorter still counts.
};

MediumCosts costs_of(Medium medium) noexcept;

// TCP over 25 Gb/s Ethernet. Unmeasured.
inline constexpr LinkCosts kDefaultNetwork{25e-6, 5e-6, 3e9};

struct Cluster {
  Medium medium = Medium::CpuMemory;
  MediumCosts local = costs_of(medium);
  LinkCosts network = kDefaultNetwork;
  int ranks = 1;
  int hosts = 1;
  int ranks_per_host = 1;  // On the fullest host.
  int fewest_ranks_per_host = 1;
  int nics = 1;  // They share the network's bandwidth, and a rank can fill only one.
  Wiring wiring = Wiring::Full;
  bool reaches_buffers = medium == Medium::CpuMemory || medium == Medium::OneGpu;  // As in Fabric.
  double crowding = 1;  // Ranks per core. Hosts that are containers on one machine share its cores.

  JobShape shape() const noexcept {
    return {ranks, hosts, ranks_per_host, fewest_ranks_per_host, wiring};
  }
};

Cluster describe_cluster(Medium medium, const Layout& layout);

}  // namespace tutti
