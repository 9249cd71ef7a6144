// Registered buffers: this rank's, which its peers have mapped, and theirs, which it has.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "control/session.h"
#include "cuda/rank/context.h"
#include "driver/handles.h"
#include "protocol/gpu_memory.h"

namespace tutti::cuda {

// The memory that peers have lent to this rank. It must outlive the rank's kernels.
class BorrowedRegions {
 public:
  // Answers a peer's OwnRegions, with the address at which the memory is now mapped.
  uint64_t serve(const Context& context, int from, std::span<const std::byte> message,
                 const Fd& fd);

 private:
  std::mutex mutex_;
  std::map<std::pair<int, uint64_t>, driver::MappedMemory> mappings_;  // By lender and its base.
};

class OwnRegions {
 public:
  // `table` is the one in this rank's State.
  OwnRegions(Session& session, const Context& context, Region* table)
      : session_(session), context_(context), table_(table) {}

  // A buffer that cannot be shared is left to staging, and the log says why.
  void add(const void* buffer, size_t bytes);
  // For a captured call's buffer, if ncclMemAlloc gave it. It stays registered until it is freed.
  void add_for_graphs(const void* buffer, size_t bytes);
  // Peers keep the memory mapped until unmap_unused.
  void remove(const void* buffer, size_t bytes);
  // No call may be using a removed buffer any more.
  void unmap_unused();

  // The index for a Work or Transfer, or kUnreachable.
  int16_t find(const void* buffer, size_t bytes) const noexcept;
  // For null, or a buffer that find() knows.
  uint64_t address_for_first_rank(const void* buffer) const noexcept;
  // The other way round. Null for an address that is in no region.
  std::byte* own_address(const void* first_ranks) const noexcept;

  // Whoever holds these keeps the buffers mapped, even after ncclMemFree.
  std::vector<std::shared_ptr<const driver::MappedMemory>> memory() const {
    std::vector<std::shared_ptr<const driver::MappedMemory>> all;
    all.reserve(entries_.size());
    for (const Entry& entry : entries_) all.push_back(entry.memory);
    return all;
  }

 private:
  struct Entry {
    std::shared_ptr<const driver::MappedMemory> memory;  // Null for a free entry.
    int registrations = 0;
    uint64_t base_for_first_rank = 0;
    bool serves_graphs = false;
  };

  bool map_everywhere(const driver::MappedMemory& memory, Region& region);
  void unmap_everywhere(const driver::MappedMemory& memory);
  void publish(size_t index, const Region& region) const;

  Session& session_;
  const Context& context_;
  Region* table_;
  std::vector<Entry> entries_;
  std::map<const std::byte*, int16_t, std::greater<>> by_base_;
};

}  // namespace tutti::cuda
