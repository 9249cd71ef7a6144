// Where the desk of a job stands, and what is said there.
#pragma once

#include <nccl.h>

#include <vector>

#include "base/launch.h"
#include "control/messages/identity.h"
#include "transport/socket.h"

namespace tutti::desk {

// In the order of the exchange. They are fixed for all releases, as the id carries the version.
struct Banner {
  uint64_t job_key;
};
struct Request {
  Token token;
  int64_t rank;
};
struct Reply {
  uint64_t is_granted;
  ncclUniqueId id;
};

// Also the name of the Unix socket.
uint64_t job_key_of(const Launch& launch);
Token token_for(const Launch& launch, const Settings& settings);

// Throws if there is no place for the desk, or the others would not look for it on this host.
Socket open_listener(const Launch& launch, const Settings& settings);
// For a job on several hosts. Empty while the host's name cannot be looked up.
std::vector<SocketAddress> addresses_to_try(const Launch& launch, const Settings& settings);
// "on this host", or "at node1 (ports 20001, ...)".
std::string describe_place(const Launch& launch);

// Any user may use a name in the abstract namespace.
bool is_other_user(const Socket& socket) noexcept;

}  // namespace tutti::desk
