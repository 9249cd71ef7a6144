// What one slice of one channel's schedule asks of several hosts, counted in messages. Each
// algorithm states its own, and the cost model turns that into time.
#pragma once

#include "schedule/schedule.h"

namespace tutti {

struct SliceWork {
  double handled = 0;  // Network messages that a rank sends or receives.
  double carried = 0;  // Messages through a host's link, one way.
  double copies = 0;   // Messages' worth of data that a rank copies or combines.
};

constexpr SliceWork operator+(const SliceWork& a, const SliceWork& b) noexcept {
  return {a.handled + b.handled, a.carried + b.carried, a.copies + b.copies};
}

struct SliceProfile {
  double parts = 1;
  double network_hops = 0;  // On the longest chain of messages that wait for each other.
  double local_hops = 0;
  SliceWork path = {};     // Done one after the other along that chain.
  SliceWork busiest = {};  // By the busiest rank and link, as an average over the channels.
  // Ranks of a host that use the network. Other channels use others, where there are any.
  double gateways = 1;
  double copies_elsewhere = 0;  // By a rank that is no gateway.
  bool flows = false;           // Data moves one way, so a slice need not wait for the one before.
  double sent_by_mean_host = busiest.carried;  // Network messages.
  double pipelined_hops = 0;  // A second chain of network hops, which the path's work overlaps.
  bool fans_in = true;        // Several hosts send into one link at a time.
  double copies_of_mean_host = 0;  // If not 0, a root is far busier than the ranks of other hosts.
  bool has_owners = false;         // Half of a rank's messages are about a part that it combines.
};

// The size counts only where it is too small to give every part some data.
SliceProfile profile_of(const JobShape& shape, Algorithm algorithm, Collective kind,
                        size_t segment_bytes, int channels = 1) noexcept;

}  // namespace tutti
