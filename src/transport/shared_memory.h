#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/fd.h"

namespace tutti {

struct Unmap {
  size_t bytes = 0;
  void operator()(std::byte* base) const noexcept;
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

// Zeroed memory with no name in any file system: nothing to leak, and no /dev/shm limit.
Fd create_shared_memory(const char* purpose, size_t bytes);
void resize_shared_memory(int memory, size_t bytes);
Mapping map_shared_memory(const Fd& memory, size_t bytes);
// Ranks of one process share a mapping. That saves page tables, and ThreadSanitizer would not know
// that two mappings are the same memory.
std::shared_ptr<Mapping> map_once_per_process(uint64_t session, const Fd& memory, size_t bytes);
// Whole pages that hold nothing else, as a network card may pin them and keep them from a fork.
Mapping map_private_memory(size_t bytes);

}  // namespace tutti
