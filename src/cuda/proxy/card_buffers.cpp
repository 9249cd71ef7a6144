#include "cuda/proxy/card_buffers.h"

#include <unistd.h>

#include "base/log.h"
#include "cuda/memory/allocations.h"
#include "driver/probe.h"
#include "protocol/gpu_memory.h"

namespace tutti::cuda {
namespace {

// Each keeps a descriptor open, for a spare card that may have to register it later.
constexpr size_t kMostCardBuffers = 256;

}  // namespace

CardBuffers::Range CardBuffers::pages_of(const void* buffer, size_t bytes) noexcept {
  const auto page = size_t(sysconf(_SC_PAGESIZE));
  const size_t head = uintptr_t(buffer) % page;
  return {static_cast<std::byte*>(const_cast<void*>(buffer)) - head, round_up(head + bytes, page)};
}

void CardBuffers::add(Network& network, const void* buffer, size_t bytes, bool as_dma_buffer,
                      int rank) {
  if (bytes <= kLargestBufferedSend) return;
  const auto stage_it = [&](const char* reason) {
    log::info(log::Subsystem::Reg | log::Subsystem::Net,
              "Rank {}: buffer {} crosses the network through slots, as {}", rank, buffer, reason);
  };
  if (driver::MemoryProbe().kind_of(buffer) != driver::MemoryKind::Device) {
    return stage_it("it is not GPU memory");
  }
  const Range pages = pages_of(buffer, bytes);
  // The driver may block behind a kernel that needs the proxy, which takes the lock.
  const Fd dma_buffer = as_dma_buffer ? driver::export_dma_buffer(pages.first, pages.second,
                                                                  network.needs_pcie_mapping())
                                      : Fd();
  Entry entry{NetworkMemory::Unregistered, find_allocation(buffer, bytes), {{buffer, bytes}}};
  const std::lock_guard lock(mutex_);
  if (const auto known = entries_.find(pages); known != entries_.end()) {
    return known->second.buffers.push_back(entry.buffers[0]);
  }
  if (entries_.size() == kMostCardBuffers) return stage_it("too many are registered");
  const auto added = entries_.emplace(pages, std::move(entry)).first;
  added->second.memory =
      network.register_buffer(pages.first, pages.second, MemoryPlace::Gpu, dma_buffer.get());
  if (added->second.memory == NetworkMemory::Unregistered) {
    entries_.erase(added);
    return stage_it("the network cannot use it");
  }
  has_had_any_ = true;
  log::info(log::Subsystem::Reg | log::Subsystem::Net,
            "Rank {}: buffer {} is registered with NET/{}, for zero-copy", rank, buffer,
            network.name());
}

void CardBuffers::remove(Network& network, const void* buffer, size_t bytes) noexcept {
  const Range pages = pages_of(buffer, bytes);
  const driver::RelaxedCapture relaxed;
  decltype(entries_)::node_type removed;  // Its allocation may be freed, and so not under the lock.
  const std::lock_guard lock(mutex_);
  const auto known = entries_.find(pages);
  if (known == entries_.end()) return;
  std::erase(known->second.buffers, std::pair(buffer, bytes));
  if (!known->second.buffers.empty()) return;
  network.deregister_buffer(pages.first, pages.second);
  removed = entries_.extract(known);
}

CardBuffers::Hold CardBuffers::find(const std::byte* data, size_t bytes) {
  if (!has_had_any_) return {};
  std::unique_lock lock(mutex_);
  const auto found = entries_.lower_bound({const_cast<std::byte*>(data), SIZE_MAX});
  if (found == entries_.end()) return {};
  const auto [first, size] = found->first;
  if (size_t(data - first) + bytes > size) return {};
  return {std::move(lock), found->second.memory};
}

}  // namespace tutti::cuda
