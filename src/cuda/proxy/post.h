// A rank's messages, to and from any peer: their slots, and their way through the island or the
// network. No function waits.
#pragma once

#include <vector>

#include "control/island.h"
#include "cuda/proxy/mover.h"
#include "cuda/proxy/near_links.h"
#include "cuda/proxy/slot_pool.h"
#include "cuda/proxy/slot_sizes.h"
#include "transport/network.h"

namespace tutti::cuda {

struct PostMemory {
  std::byte* staging = nullptr;  // Every island rank's near area, side by side, for the GPU.
  // The outbound area and then the inbound one, for the GPU and for the network.
  std::byte* far_on_gpu = nullptr;
  std::byte* far_on_network = nullptr;
  NetworkMemory registration = NetworkMemory::Unregistered;
};

// Routes name ranks of the whole communicator.
class Post {
 public:
  struct Arrival {
    Route route;
    uint64_t number;
    Slot slot;  // None for a message from the island.
  };
  // One message for several peers.
  struct Departure {
    Slot near, far;
  };

  // All ranks of the island construct theirs together.
  Post(Island& island, Network& network, const PostMemory& memory, const SlotSizes& sizes);

  NearLinks& near_links() noexcept { return near_; }

  // False while peers have yet to take the previous collective's messages.
  bool start_collective(int channels, size_t chunk_bytes, Protocol protocol);

  bool can_expect(std::span<const int> peers, int lane) const noexcept;
  Arrival expect(Route route, Label label, size_t bytes);
  // Where the kernel finds the message, or null if it has not come. A mismatch fails the session.
  std::byte* find(const Arrival& arrival, Label label) const noexcept;
  // The message has been found.
  void add_source(const Arrival& arrival, Label label, Move& move) const;
  // Then only its notice has come, and the kernel waits for the rest.
  bool is_flagged(const Arrival& arrival) const noexcept {
    return !arrival.slot && is_flagged(arrival.route.lane);
  }
  bool is_written(const Arrival& arrival) const noexcept;
  void release(const Arrival& arrival);

  bool can_depart(std::span<const int> peers, int lane) const noexcept;
  // Adds where the kernel is to write the message. The move must be submitted at once.
  Departure prepare(std::span<const int> peers, int lane, Label label, Move& move);
  // With `binds`, the message counts for has_binding_messages until the network has sent it.
  void send(const Departure& departure, std::span<const int> peers, int lane, Label label,
            size_t bytes, bool binds);

  bool is_far(int peer) const noexcept { return island_.local(peer) < 0; }
  bool has_far_messages() const noexcept { return far_deliveries_ > 0; }
  bool has_binding_messages() const noexcept { return binding_deliveries_ > 0; }

  // A message that its receiver has not taken.
  struct Delivery {
    Route route;
    uint64_t number;
    Label label;
    Slot slot;
    bool binds;
  };
  const std::vector<Delivery>& deliveries() const noexcept { return deliveries_; }

  // Says whether anything happened.
  bool advance();

 private:
  struct Pools {
    SlotPool near, outbound, inbound;
  };

  Pools& pools_of(int lane) noexcept { return lane == kTransferLane ? transfers_ : collectives_; }
  const Pools& pools_of(int lane) const noexcept {
    return lane == kTransferLane ? transfers_ : collectives_;
  }
  bool is_flagged(int lane) const noexcept {
    return lane != kTransferLane && protocol_ != Protocol::Simple;
  }
  Move::Unpacking flagged_slot(int sender, Route to, uint64_t number) const noexcept;
  void announce(Slot slot, Route route, Label label);
  int owner_of(Route route) const noexcept;
  Route on_island(Route route) const noexcept { return {island_.local(route.peer), route.lane}; }
  int count_far(std::span<const int> peers) const noexcept;
  std::byte* staging_of(int local_rank) const noexcept;
  Payload payload_in(Slot slot, size_t bytes) const noexcept;

  Island& island_;
  Network& network_;
  NearLinks near_;
  PostMemory memory_;
  SlotSizes sizes_;
  size_t far_area_;
  Pools collectives_, transfers_;
  Protocol protocol_ = Protocol::Simple;  // These two are the latest collective's.
  size_t chunk_bytes_ = 0;
  std::vector<Delivery> deliveries_;
  size_t far_deliveries_ = 0, binding_deliveries_ = 0;
};

}  // namespace tutti::cuda
