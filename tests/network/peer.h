#pragma once

#include "control/island.h"
#include "control/job.h"
#include "control/setup/open_network.h"

namespace tutti::test {

using Bytes = std::vector<std::byte>;

Bytes seeded_bytes(size_t count, uint64_t seed);
inline Payload payload_of(Bytes& bytes) { return {bytes.data(), bytes.size()}; }
inline Label label_of(uint64_t call, size_t count = 200) { return {call, all_reduce_stamp(count)}; }

// A rank with its network, which waits as an executor would.
struct Peer {
  explicit Peer(Actor& actor, std::string_view gpu_bus_id = "");

  // False if the session fails first, or the time is up.
  bool drive(const std::function<bool()>& done, double seconds = 40) const;
  bool send(Route route, Label label, Bytes bytes) const;
  // Gives nothing if the session fails first.
  std::optional<Bytes> receive(Route route, Label label, size_t count) const;
  std::string fault() const { return fault_of(*session); }

  std::unique_ptr<Membership> session;
  tutti::Layout layout;
  std::unique_ptr<Network> network;
};

// All ranks send each other messages of random sizes on several lanes, and check what arrives.
// Half of the messages lie in memory that is registered as being in `place`.
void exchange_at_random(const Peer& peer, uint64_t seed, MemoryPlace place = MemoryPlace::Host);

}  // namespace tutti::test
