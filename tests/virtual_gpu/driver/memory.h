// The memory that a process has allocated or mapped through the driver, and who may touch it. A
// GPU's address is the CPU's, as with CUDA's unified addressing.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "virtual_gpu/driver/machine.h"

namespace vgpu {

// Pages of one GPU. They are a file in memory, so that other processes can map them.
class Pages {
 public:
  // These give null where the process has no descriptor or memory left.
  static std::shared_ptr<Pages> create(int gpu, size_t bytes);
  static std::shared_ptr<Pages> open(int descriptor);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  // At `address`, or anywhere if that is null. Where the CPU has protection keys, only the threads
  // that have called unlock_gpu_memory may touch the result.
  std::byte* map(std::byte* address, size_t bytes) const;
  int descriptor() const { return descriptor_; }
  int gpu() const { return gpu_; }
  size_t bytes() const { return bytes_; }
  // For each 4 bytes, 1 more than the GPU that last used them as a flag or counter, or 0.
  uint8_t* flag_writers() const { return flag_writers_; }

  bool is_exportable = true;
  uint64_t handle = 0;  // Retaining gives the one that they were mapped with.
  int references = 0;

 private:
  Pages(int descriptor, int gpu, size_t bytes);
  int descriptor_, gpu_;
  size_t bytes_;
  uint8_t* flag_writers_;
};

void unlock_gpu_memory();

struct Region {
  // By the function that made it: cuMemAlloc, cuMemAllocAsync, cuMemMap, cuIpcOpenMemHandle, and so
  // on.
  enum class Kind { Plain, Pool, Mapped, Ipc, Managed, Pinned, Registered, Program };

  std::byte* begin = nullptr;
  size_t bytes = 0;
  Kind kind = Kind::Program;
  int maker = kHost;  // The GPU whose context made it.
  GpuSet granted = 0;
  std::shared_ptr<Pages> pages = {};  // Null for host memory.
  bool awaits_graph = false;          // Allocated in a capture, whose graph has not been launched.
  uint64_t serial = 0;

  int home() const { return pages ? pages->gpu() : kHost; }
  bool holds(const void* address, size_t size = 1) const {
    const size_t offset = uintptr_t(address) - uintptr_t(begin);
    return offset < bytes && size <= bytes - offset;
  }
};

void add_region(const Region& region);  // It replaces one with the same beginning.
void remove_region(const std::byte* begin);
std::optional<Region> find_region(const void* address);
void set_peer_access(int from, int to, bool enabled);
bool has_peer_access(int from, int to);
size_t bytes_in_use(int gpu);  // Of what this process has mapped.

// One GPU's copy of the regions, which it searches without a lock.
class PageTable {
 public:
  struct Entry : Region {
    bool is_allowed;
    bool keeps_lines_whole;  // A warp's store of 128 aligned bytes arrives as one.
    bool drops_writes;
  };

  explicit PageTable(int gpu) : gpu_(gpu) {}
  void refresh();
  const Entry* find(const void* address) {
    const Entry*& recent = recent_[(uintptr_t(address) >> 16) % recent_.size()];
    if (recent == nullptr || !recent->holds(address)) recent = search(address);
    return recent;
  }

 private:
  const Entry* search(const void* address);

  int gpu_;
  uint64_t version_ = 0;
  std::vector<Entry> entries_;
  std::array<const Entry*, 127> recent_{};
};

}  // namespace vgpu
