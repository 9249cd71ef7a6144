// The memory that a rank's cards may use: the caller's regions, and a pool of chunks.
#pragma once

#include <deque>
#include <map>

#include "transport/network.h"
#include "transport/shared_memory.h"
#include "transport/verbs/card.h"
#include "transport/verbs/wire.h"

namespace tutti::verbs {

struct Region {
  std::byte* data;
  size_t bytes;
  MemoryPlace place = MemoryPlace::Host;
  Fd dma_buffer = {};
  Mapping own_pages = {};
  std::array<Handle<ibv_mr>, kMostPorts> registrations = {};  // By card, made on first use.
};

// Bytes within a region, or in unregistered memory if there is none.
struct Place {
  std::byte* data = nullptr;
  Region* region = nullptr;

  Place operator+(size_t offset) const noexcept { return {data + offset, region}; }
  bool is_on_gpu() const noexcept { return region != nullptr && region->place == MemoryPlace::Gpu; }
};

class Memory {
 public:
  Memory(std::deque<Card>& cards, bool relaxed_ordering)
      : cards_(cards), relaxed_ordering_(relaxed_ordering) {}

  // Registers it with the near cards. Throws.
  NetworkMemory add(Region region);
  // The same for a program's buffer, which messages find by their address.
  NetworkMemory add_buffer(Region region);
  NetworkMemory find_buffer(const std::byte* data, size_t bytes) const noexcept;
  // Messages that have found it keep it until drop_removed_buffers().
  void remove_buffer(std::byte* data, size_t bytes) noexcept;
  void drop_removed_buffers() noexcept;

  Place place_of(const QueuedMessage& message) noexcept {
    const bool is_registered = message.memory != NetworkMemory::Unregistered;
    return {message.data, is_registered ? regions_[size_t(message.memory)].get() : nullptr};
  }
  // Throws.
  const ibv_mr& registration(Region& region, Card& card) {
    Handle<ibv_mr>& known = region.registrations[card.index];
    if (!known) [[unlikely]] {
      known = register_with(card, region);
    }
    return *known;
  }

  // Those who already hold a chunk take another only while there is plenty. So no connection can
  // starve another, and the pool grows by one chunk for each that is busy.
  bool has_plenty() const noexcept;
  // Both throw. The second is for a chunk that is never given back, and is zeroed.
  Place take_chunk();
  Place keep_chunk();
  void give_back(Place chunk) noexcept { free_chunks_.push_back(chunk); }

  // Throws.
  void copy(Place to, Place from, size_t bytes) const;
  GpuCopy gpu_copy;

 private:
  Handle<ibv_mr> register_with(Card& card, const Region& region) const;

  std::deque<Card>& cards_;
  const bool relaxed_ordering_;
  std::vector<std::unique_ptr<Region>> regions_;  // By NetworkMemory, with gaps.
  std::map<std::pair<const std::byte*, size_t>, NetworkMemory> buffers_;
  std::vector<NetworkMemory> removed_;  // It has room for all buffers.
  std::vector<Place> free_chunks_;  // The one freed last is used first, while it is in the cache.
  size_t chunks_ = 0;               // Without those that are kept.
};

}  // namespace tutti::verbs
