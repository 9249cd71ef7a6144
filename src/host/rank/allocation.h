// The process's list of what allocate_memory has handed out.
#pragma once

#include <cstddef>
#include <cstdint>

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

// The allocation that holds the address. If there is none, it gives the range between the nearest
// two, with serial 0. So do a forked child's copies of its parent's, as no peer can map them.
Allocation allocation_at(uintptr_t address);

}  // namespace tutti::host
