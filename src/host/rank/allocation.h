// The process's list of what allocate_memory has handed out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::host {

struct Allocation {
  uintptr_t address;
  size_t bytes;
  uint64_t serial;  // From 1, and never used again.
  int file;         // Open for as long as the process lives.
  uint64_t file_offset;
};

// Changes whenever the list does. It takes no lock.
uint64_t allocation_version() noexcept;

// Ordered by address. A forked child's copies of its parent's are left out, as no peer can map
// them.
std::vector<Allocation> live_allocations();

}  // namespace tutti::host
