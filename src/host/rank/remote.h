// What a rank needs where its communicator has several islands.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "control/island.h"
#include "host/rank/shared_network.h"
#include "host/wait/network_watch.h"
#include "transport/network.h"
#include "transport/shared_memory.h"
#include "tuning/cluster.h"

namespace tutti::host {

// Holds messages that cannot come from or go to the program's buffers.
struct Staging {
  std::span<std::byte> bytes;
  NetworkMemory memory;
};

struct Connection {
  std::unique_ptr<Network> network;
  LinkCosts costs;
};
// All ranks call it together.
using Connect = std::function<Connection(Session&, const Layout&, const Settings&)>;
Connection connect_islands(Session& whole, const Layout& layout, const Settings& settings);

class Remote {
 public:
  // All ranks construct theirs together.
  Remote(Session& whole, const Layout& layout, const Settings& settings, const Connect& connect);

  Island& island() noexcept { return island_; }
  Network& network() noexcept { return network_; }
  NetworkWatch& watch() noexcept { return watch_; }
  const LinkCosts& costs() const noexcept { return connection_.costs; }

  // Its size is equal on all ranks.
  Staging staging() const noexcept { return {{pages_.get(), pages_.get_deleter().bytes}, memory_}; }
  // The pages come back as they are used. Those that a network card has pinned must stay.
  void release_staging() const;

 private:
  Island island_;
  Mapping pages_;  // Outlasts the network, with which it is registered.
  Connection connection_;
  SharedNetwork network_;  // It has taken over the connection's.
  NetworkMemory memory_;
  NetworkWatch watch_;
};

}  // namespace tutti::host
