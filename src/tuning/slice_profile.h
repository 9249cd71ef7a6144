// What one slice of one channel's schedule asks of several hosts, counted in messages.
#pragma once

#include "tuning/cluster.h"

namespace tutti {

struct SliceWork {
  double handled = 0;  // Network messages that a rank sends or receives.
  double carried = 0;  // Messages through a host's link, one way.
  double copies = 0;   // Messages' worth of data that a rank copies or combines.
};

struct SliceProfile {
  double parts = 1;
  double network_hops = 0;  // On the longest chain of messages that wait for each other.
  double local_hops = 0;
  SliceWork path;     // Done one after the other along that chain.
  SliceWork busiest;  // By the busiest rank and link.
  // Ranks of a host that use the network. Other channels use others, where there are any.
  double gateways = 1;
  double copies_elsewhere = 0;  // By a rank that is no gateway.
  bool flows = false;           // Data moves one way, so a slice need not wait for the one before.
  double sent_by_mean_host = busiest.carried;  // Network messages.
};

// The size counts only where it is too small to give every part some data.
SliceProfile profile_of(const Cluster& cluster, Algorithm algorithm, Collective kind,
                        size_t segment_bytes) noexcept;

}  // namespace tutti
