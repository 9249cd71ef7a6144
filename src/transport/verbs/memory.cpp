#include "transport/verbs/memory.h"

#include "base/error.h"
#include "base/types.h"

namespace tutti::verbs {
namespace {

constexpr size_t kChunksPerSlab = 8;
constexpr size_t kPlentyOfChunks = 128;

}  // namespace

NetworkMemory Memory::add(Region region) {
  auto kept = std::make_unique<Region>(std::move(region));
  for (Card& card : cards_) {
    if (card.is_near && card.port.is_usable()) registration(*kept, card);
  }
  auto gap = std::find(regions_.begin(), regions_.end(), nullptr);
  if (gap == regions_.end()) gap = regions_.emplace(gap);
  *gap = std::move(kept);
  return NetworkMemory(gap - regions_.begin());
}

NetworkMemory Memory::add_buffer(Region region) {
  removed_.reserve(regions_.size() + 1);
  const std::pair range(region.data, region.bytes);
  return buffers_.emplace(range, add(std::move(region))).first->second;
}

NetworkMemory Memory::find_buffer(const std::byte* data, size_t bytes) const noexcept {
  const auto after = buffers_.upper_bound({data, SIZE_MAX});
  if (after == buffers_.begin()) return NetworkMemory::Unregistered;
  const auto found = std::prev(after);
  const auto [first, size] = found->first;
  return uintptr_t(data) - uintptr_t(first) + bytes <= size ? found->second
                                                            : NetworkMemory::Unregistered;
}

void Memory::remove_buffer(std::byte* data, size_t bytes) noexcept {
  if (const auto entry = buffers_.extract({data, bytes})) removed_.push_back(entry.mapped());
}

void Memory::drop_removed_buffers() noexcept {
  for (const NetworkMemory memory : removed_) regions_[size_t(memory)].reset();
  removed_.clear();
}

Handle<ibv_mr> Memory::register_with(Card& card, const Region& region) const {
  const Library& library = card.library();
  const bool on_gpu = region.place == MemoryPlace::Gpu;
  const auto page = size_t(sysconf(_SC_PAGESIZE));
  std::byte* const first = region.data - uintptr_t(region.data) % page;
  const size_t bytes = round_up(size_t(region.data - first) + region.bytes, page);
  // Only the card's own flushes read remotely: no queue pair lets a peer do so.
  const int access =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (on_gpu ? IBV_ACCESS_REMOTE_READ : 0);
  const int relaxed = relaxed_ordering_ ? access | IBV_ACCESS_RELAXED_ORDERING : access;
  ibv_pd* const domain = card.domain();

  ibv_mr* made = nullptr;
  if (region.dma_buffer && library.reg_dmabuf_mr != nullptr) {
    made = library.reg_dmabuf_mr(domain, 0, region.bytes, uintptr_t(region.data),
                                 region.dma_buffer.get(), relaxed);
  }
  if (made == nullptr && library.reg_mr_iova2 != nullptr) {
    made = library.reg_mr_iova2(domain, first, bytes, uintptr_t(first), unsigned(relaxed));
  } else if (made == nullptr) {
    made = (library.reg_mr)(domain, first, bytes, access);
  }
  if (made == nullptr) {
    fail_on_card(
        fmt::format("registering {} KiB of {} memory", bytes >> 10, on_gpu ? "GPU" : "host"),
        card.port);
  }
  return {made, {library.dereg_mr}};
}

bool Memory::has_plenty() const noexcept { return chunks_ - free_chunks_.size() < kPlentyOfChunks; }

Place Memory::take_chunk() {
  if (free_chunks_.empty()) {
    constexpr size_t kSlabBytes = kChunksPerSlab * kChunkBytes;
    free_chunks_.reserve(chunks_ + kChunksPerSlab);
    Mapping pages = map_private_memory(kSlabBytes);
    std::byte* const base = pages.get();
    Region& slab = *regions_.emplace_back(std::make_unique<Region>(
        Region{.data = base, .bytes = kSlabBytes, .own_pages = std::move(pages)}));
    for (size_t i = 0; i < kChunksPerSlab; ++i) give_back({base + i * kChunkBytes, &slab});
    chunks_ += kChunksPerSlab;
  }
  const Place chunk = free_chunks_.back();
  free_chunks_.pop_back();
  return chunk;
}

Place Memory::keep_chunk() {
  const Place chunk = take_chunk();
  --chunks_;
  std::memset(chunk.data, 0, kChunkBytes);
  return chunk;
}

void Memory::copy(Place to, Place from, size_t bytes) const {
  if (bytes == 0) return;
  if (!to.is_on_gpu() && !from.is_on_gpu()) {
    std::memcpy(to.data, from.data, bytes);
  } else if (gpu_copy) {
    gpu_copy(to.data, from.data, bytes);
  } else {
    fail(ncclSystemError, "no card that reaches GPU memory is left");
  }
}

}  // namespace tutti::verbs
