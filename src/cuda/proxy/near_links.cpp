#include "cuda/proxy/near_links.h"

#include <array>

namespace tutti::cuda {

struct NearLinks::Queue {
  alignas(64) std::atomic<uint64_t> posted, written;
  std::array<Notice, kDepth> notices;
  alignas(64) std::atomic<uint64_t> consumed;
};

struct alignas(64) NearLinks::Counter {
  std::atomic<uint64_t> value;
};

NearLinks::NearLinks(Session& island)
    : rank_(island.rank()),
      ranks_(size_t(island.size())),
      reserved_(ranks_ * kLaneCount),
      expected_(ranks_ * kLaneCount) {
  const size_t bytes = ranks_ * (sizeof(Counter) + ranks_ * kLaneCount * sizeof(Queue));
  Fd own;
  if (rank_ == 0) own = create_shared_memory("tutti-proxy", bytes);
  memory_ = map_once_per_process(island.id(), island.broadcast_descriptor(0, own.get()), bytes);
}

NearLinks::Queue& NearLinks::queue(int sender, Route to) const noexcept {
  auto* const queues = reinterpret_cast<Queue*>(memory_->get() + ranks_ * sizeof(Counter));
  return queues[size_t(sender) * ranks_ * kLaneCount + index_of(to)];
}

std::atomic<uint64_t>& NearLinks::collectives_of(int rank) const noexcept {
  return reinterpret_cast<Counter*>(memory_->get())[rank].value;
}

bool NearLinks::has_room(Route route, uint64_t depth) const noexcept {
  return reserved_[index_of(route)] - consumed(route) < depth;
}

uint64_t NearLinks::post(Route route, const Notice& notice) noexcept {
  Queue& outgoing = queue(rank_, route);
  const uint64_t number = outgoing.posted.load(std::memory_order_relaxed) + 1;
  outgoing.notices[number % kDepth] = notice;
  outgoing.posted.store(number, std::memory_order_release);
  return number;
}

uint64_t NearLinks::consumed(Route route) const noexcept {
  return queue(rank_, route).consumed.load(std::memory_order_acquire);
}

void NearLinks::note_written(Route route) noexcept {
  queue(rank_, route).written.fetch_add(1, std::memory_order_relaxed);
}

bool NearLinks::is_written(Route route, uint64_t number) const noexcept {
  return queue(route.peer, {rank_, route.lane}).written.load(std::memory_order_relaxed) >= number;
}

std::optional<NearLinks::Notice> NearLinks::peek(Route route, uint64_t number) const noexcept {
  const Queue& incoming = queue(route.peer, {rank_, route.lane});
  if (incoming.posted.load(std::memory_order_acquire) < number) return std::nullopt;
  return incoming.notices[number % kDepth];
}

void NearLinks::release(Route route, uint64_t number) noexcept {
  queue(route.peer, {rank_, route.lane}).consumed.store(number, std::memory_order_release);
}

}  // namespace tutti::cuda
