#include "cuda/proxy/post.h"

#include <algorithm>

namespace tutti::cuda {

Post::Post(Island& island, Network& network, const PostMemory& memory, const SlotSizes& sizes)
    : island_(island),
      network_(network),
      near_(island),
      memory_(memory),
      sizes_(sizes),
      far_area_(sizes.far_area(island.whole().size())) {
  const int most = std::max(4, int(SlotSizes::kSpareBytes / 2 / sizes.piece));
  const auto shape = [&](size_t offset, int peers) {
    return SlotPool::Shape{offset, sizes.transfers(peers), sizes.piece, peers, 1, most};
  };
  transfers_.near.reshape(shape(sizes.near_collectives, island.size()));
  transfers_.outbound.reshape(shape(sizes.far_collectives, island.whole().size()));
  transfers_.inbound.reshape(shape(far_area_ + sizes.far_collectives, island.whole().size()));
}

bool Post::start_collective(int channels, size_t chunk_bytes, Protocol protocol) {
  if (!collectives_.near.is_unused() || !collectives_.outbound.is_unused()) return false;
  protocol_ = protocol;
  chunk_bytes_ = chunk_bytes;
  const auto shape = [&](size_t offset, size_t bytes, int peers) {
    const int slots =
        int(std::min(bytes / chunk_bytes / size_t(channels), size_t(peers) * 2 * kQueueDepth));
    return SlotPool::Shape{offset, bytes, chunk_bytes, channels, slots, slots};
  };
  const int far_peers = island_.whole().size() - island_.size();
  collectives_.near.reshape(shape(0, sizes_.near_collectives, island_.size()));
  collectives_.outbound.reshape(shape(0, sizes_.far_collectives, far_peers));
  collectives_.inbound.reshape(shape(far_area_, sizes_.far_collectives, far_peers));
  return true;
}

// A collective's slots belong to its channels, and those for transfers to the peers.
int Post::owner_of(Route route) const noexcept {
  if (route.lane != kTransferLane) return route.lane;
  return is_far(route.peer) ? route.peer : island_.local(route.peer);
}

int Post::count_far(std::span<const int> peers) const noexcept {
  return int(std::count_if(peers.begin(), peers.end(), [&](int peer) { return is_far(peer); }));
}

std::byte* Post::staging_of(int local_rank) const noexcept {
  return memory_.staging + size_t(local_rank) * sizes_.near_area(island_.size());
}

// Ranks are the island's. Each sender has a share of its own, which it cuts anew for a collective
// only once its messages have all been taken, and their flags cleared.
Move::Unpacking Post::flagged_slot(int sender, Route to, uint64_t number) const noexcept {
  const size_t share = SlotSizes::kUnpackedBytes / size_t(island_.size()) / 128 * 128;
  const size_t offset = size_t(sender) * share +
                        (size_t(to.lane) * kQueueDepth + number % kQueueDepth) * chunk_bytes_;
  std::byte* const area = staging_of(to.peer) + sizes_.flagged_at(island_.size());
  return {area + 2 * offset, area + SlotSizes::kFlaggedBytes + offset};
}

Payload Post::payload_in(Slot slot, size_t bytes) const noexcept {
  return {memory_.far_on_network + SlotPool::offset_of(slot), bytes, memory_.registration};
}

bool Post::can_expect(std::span<const int> peers, int lane) const noexcept {
  const int far = count_far(peers);
  return far == 0 || pools_of(lane).inbound.can_take(owner_of({peers[0], lane}), far);
}

Post::Arrival Post::expect(Route route, Label label, size_t bytes) {
  if (!is_far(route.peer)) return {route, near_.expect(on_island(route)), {}};
  const Slot slot = pools_of(route.lane).inbound.take(owner_of(route), 1);
  return {route, network_.receive(route, label, payload_in(slot, bytes)), slot};
}

std::byte* Post::find(const Arrival& arrival, Label label) const noexcept {
  if (arrival.slot) {
    if (network_.received(arrival.route) < arrival.number) return nullptr;
    return memory_.far_on_gpu + SlotPool::offset_of(arrival.slot);
  }
  const Route route = on_island(arrival.route);
  const auto notice = near_.peek(route, arrival.number);
  // A message of another call is left to the comparison of journals, which knows both calls.
  if (!notice || notice->label.call_number != label.call_number) return nullptr;
  if (stamps_agree(notice->label.stamp, label.stamp))
    return staging_of(route.peer) + notice->offset;
  island_.raise(
      Mismatch{label.call_number, route.peer, notice->label.stamp, island_.rank(), label.stamp});
  return nullptr;
}

void Post::add_source(const Arrival& arrival, Label label, Move& move) const {
  if (!is_flagged(arrival)) return move.sources.push_back(find(arrival, label));
  move.protocol = protocol_;
  move.unpacks.push_back(flagged_slot(island_.local(arrival.route.peer),
                                      {island_.rank(), arrival.route.lane}, arrival.number));
  move.sources.push_back(move.unpacks.back().twin);
}

bool Post::is_written(const Arrival& arrival) const noexcept {
  return !is_flagged(arrival) || near_.is_written(on_island(arrival.route), arrival.number);
}

void Post::release(const Arrival& arrival) {
  if (arrival.slot) return SlotPool::release(arrival.slot);
  near_.release(on_island(arrival.route), arrival.number);
}

bool Post::can_depart(std::span<const int> peers, int lane) const noexcept {
  const Pools& pools = pools_of(lane);
  return std::all_of(peers.begin(), peers.end(), [&](int peer) {
    const Route route{peer, lane};
    if (is_far(peer)) return pools.outbound.can_take(owner_of(route), 1);
    return pools.near.can_take(owner_of(route), 1) &&
           near_.has_room(on_island(route), is_flagged(lane) ? kQueueDepth : NearLinks::kDepth);
  });
}

Post::Departure Post::prepare(std::span<const int> peers, int lane, Label label, Move& move) {
  Departure departure;
  Pools& pools = pools_of(lane);
  const int far = count_far(peers);
  if (far > 0) {
    departure.far = pools.outbound.take(owner_of({peers[0], lane}), far);
    move.targets.push_back(memory_.far_on_gpu + SlotPool::offset_of(departure.far));
  }
  if (const int near = int(peers.size()) - far; near > 0) {
    departure.near = pools.near.take(owner_of({peers[0], lane}), near);
    move.targets.push_back(staging_of(island_.rank()) + SlotPool::offset_of(departure.near));
  }
  for (const int peer : peers) {
    if (is_far(peer)) continue;
    const Route route = on_island({peer, lane});
    const uint64_t number = near_.reserve(route);
    if (!is_flagged(lane)) continue;
    // The receiver's kernel gets its order meanwhile, which takes both proxies out of the hop. It
    // then waits only for a move that was submitted before its own, so no two wait for each other.
    move.protocol = protocol_;
    move.packs.push_back(flagged_slot(island_.rank(), route, number).slot);
    announce(departure.near, {peer, lane}, label);
  }
  return departure;
}

void Post::announce(Slot slot, Route route, Label label) {
  const uint64_t number = near_.post(on_island(route), {label, SlotPool::offset_of(slot)});
  deliveries_.push_back({route, number, label, slot, false});
}

void Post::send(const Departure& departure, std::span<const int> peers, int lane, Label label,
                size_t bytes, bool binds) {
  // The island's come first, as they cost no system call.
  for (const int peer : peers) {
    if (is_far(peer)) continue;
    if (!is_flagged(lane)) announce(departure.near, {peer, lane}, label);
    near_.note_written(on_island({peer, lane}));
  }
  for (const int peer : peers) {
    if (!is_far(peer)) continue;
    const Route route{peer, lane};
    const uint64_t number = network_.send(route, label, payload_in(departure.far, bytes));
    deliveries_.push_back({route, number, label, departure.far, binds});
    ++far_deliveries_;
    binding_deliveries_ += size_t(binds);
  }
}

bool Post::advance() {
  const bool moved = network_.progress();
  const size_t delivered = std::erase_if(deliveries_, [&](const Delivery& delivery) {
    const Route route = delivery.route;
    const bool far = is_far(route.peer);
    if ((far ? network_.sent(route) : near_.consumed(on_island(route))) < delivery.number) {
      return false;
    }
    SlotPool::release(delivery.slot);
    far_deliveries_ -= size_t(far);
    binding_deliveries_ -= size_t(delivery.binds);
    return true;
  });
  return moved || delivered > 0;
}

}  // namespace tutti::cuda
