// What the proxy's two sorts of traffic have in common.
#pragma once

#include <optional>
#include <vector>

#include "control/session.h"
#include "protocol/gpu_network.h"
#include "transport/network.h"

namespace tutti::cuda {

// Memory that both the kernel and the network reach, at the network's address for it.
struct SlotMemory {
  std::byte* base = nullptr;
  NetworkMemory registration = NetworkMemory::Unregistered;

  Payload payload(size_t offset, size_t bytes) const noexcept {
    return {base + offset, bytes, registration};
  }
};

// The first wait that is added names the call.
struct RemoteWait {
  void add(Collective kind, Label label, int peer) {
    if (!wait) wait = Wait{kind, label.call_number, label.stamp, {}, {}};
    peers.push_back(peer);
  }

  std::optional<Wait> wait;
  std::vector<int> peers;
};

}  // namespace tutti::cuda
