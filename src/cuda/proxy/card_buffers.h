// The program's registered GPU buffers that the network's cards use directly, with no slot.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "driver/handles.h"
#include "transport/network.h"

namespace tutti::cuda {

class CardBuffers {
 public:
  // While it lives, nobody can deregister the memory.
  struct Hold {
    explicit operator bool() const noexcept { return memory != NetworkMemory::Unregistered; }

    std::unique_lock<std::mutex> lock;
    NetworkMemory memory = NetworkMemory::Unregistered;
  };

  // Any thread may call these two. The first needs the context to be current. A buffer that the
  // cards cannot use is left to the slots, and the log says why.
  void add(Network& network, const void* buffer, size_t bytes, bool as_dma_buffer, int rank);
  void remove(Network& network, const void* buffer, size_t bytes) noexcept;

  bool has_had_any() const noexcept { return has_had_any_; }
  Hold find(const std::byte* data, size_t bytes);

 private:
  // Whole pages, as cards and dma-bufs know no less.
  using Range = std::pair<std::byte*, size_t>;
  struct Entry {
    NetworkMemory memory;
    // A buffer that is freed too early keeps its address, so that no other is mistaken for it.
    std::shared_ptr<const driver::MappedMemory> allocation;
    std::vector<std::pair<const void*, size_t>> buffers = {};
  };

  static Range pages_of(const void* buffer, size_t bytes) noexcept;

  std::mutex mutex_;
  std::map<Range, Entry, std::greater<>> entries_;
  std::atomic<bool> has_had_any_ = false;
};

}  // namespace tutti::cuda
