// The 128 bytes of a unique id, and what they say about programs that are not this Tutti.
#pragma once

#include "control/messages/identity.h"

namespace tutti::wire {

struct Invitation {
  Endpoint endpoint;
  int pid = 0;                     // Of the listener.
  bool rank_zero_listens = false;  // It was made from NCCL_COMM_ID.
};

// It holds the first address, and of the others those that fit.
ncclUniqueId to_unique_id(const Invitation& invitation);
// Throws ncclInvalidArgument, saying what the bytes are instead.
Invitation parse_unique_id(const ncclUniqueId& id);

// For an id of another Tutti version: as much of its endpoint as every version can read.
std::optional<Endpoint> endpoint_of_other_version(const ncclUniqueId& id);

}  // namespace tutti::wire
