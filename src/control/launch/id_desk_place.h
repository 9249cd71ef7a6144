// Where the desk of a job stands, and what is said there.
#pragma once

#include <nccl.h>

#include <vector>

#include "base/launch.h"
#include "control/rpc/doorway.h"

namespace tutti::desk {

// In the order of the exchange. After the banner comes a handshake, and the rest is encrypted.
struct Banner {
  uint64_t job_key;
};
struct Request {
  int64_t rank;  // 0 for one that wants the id only to excuse itself, and may ask again.
};
struct Reply {
  enum class Kind : uint64_t { Granted, GaveUp };
  Kind kind;
  ncclUniqueId id;  // With GaveUp, the start of the text of rank 0's error.
};

// Also the name of the Unix socket.
uint64_t job_key_of(const Launch& launch);
Token token_for(const Launch& launch, const Settings& settings);

// For a job on several hosts. Throws if there is no place for the desk, or the others would not
// look for it on this host.
Listeners open_listeners(Doorway& doorway, const Launch& launch, const Settings& settings);
// Empty while the host's name cannot be looked up.
std::vector<SocketAddress> addresses_to_try(const Launch& launch, const Settings& settings);
// "on this host", or "at node1 (ports 20001, ...)".
std::string describe_place(const Launch& launch);

}  // namespace tutti::desk
