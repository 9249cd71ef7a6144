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
  int64_t rank;  // 0 for one that wants the id only to excuse itself, and may ask again.
};
struct Reply {
  enum class Kind : uint64_t { Refused, Granted, GaveUp };
  Kind kind;
  ncclUniqueId id;  // With GaveUp, the start of the text of rank 0's error.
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
