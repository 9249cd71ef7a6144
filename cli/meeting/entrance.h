// The command's processes accept connections as the library does: a caller must prove a token
// before anything else of it is read.
#pragma once

#include "control/rpc/doorway.h"

namespace tutti::cli {

// A Doorway, and the callers that it has let in.
class Entrance {
 public:
  struct Guest {
    Socket socket;
    Token token;
  };

  Entrance(uint64_t local_name, FindToken find);
  Entrance(const Entrance&) = delete;
  Entrance& operator=(const Entrance&) = delete;

  // Returns the addresses with their ports.
  std::vector<SocketAddress> listen_on(const std::vector<SocketAddress>& addresses);
  // Waits a moment for a caller, or for the others in the set.
  std::vector<Guest> admit(PollSet& set);

 private:
  std::vector<Guest> guests_;
  Doorway doorway_;
  Listeners listeners_;
};

}  // namespace tutti::cli
