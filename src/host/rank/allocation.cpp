// All allocations are ranges of one sparse file, so any number of them costs one descriptor.
#include "host/rank/allocation.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "host/host.h"
#include "transport/shared_memory.h"

namespace tutti::host {
namespace {

struct Arena {
  ForkSafeLock lock;
  std::atomic<uint64_t> version{0};
  std::map<uintptr_t, Allocation> live;
  pid_t owner = 0;  // A forked child leaves its parent's file alone, and starts its own.
  int file = -1;
  uint64_t file_bytes = 0;
};

Arena& process_arena() {
  static Arena& arena = *new Arena;  // Memory may be freed while the process exits.
  return arena;
}

// The kernel grants a sparse file of any size, and would kill the process once it is filled.
void require_enough_memory(size_t bytes) {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return;
  const uint64_t total = (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
  if (bytes > total) {
    fail(ncclSystemError, "cannot allocate {} bytes: this machine has {} with its swap", bytes,
         total);
  }
}

}  // namespace

void* allocate_memory(size_t bytes) {
  require_enough_memory(bytes);
  bytes = round_up(std::max<size_t>(bytes, 1), size_t(sysconf(_SC_PAGESIZE)));

  Arena& arena = process_arena();
  const std::lock_guard guard(arena.lock);
  if (arena.owner != getpid()) {
    arena.file = create_shared_memory("tutti-memory", 0).release();
    arena.file_bytes = 0;
    arena.owner = getpid();
  }
  const uint64_t offset = arena.file_bytes;
  resize_shared_memory(arena.file, offset + bytes);
  void* const base =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena.file, off_t(offset));
  if (base == MAP_FAILED) fail_with_errno(fmt::format("allocating {} bytes", bytes));
  Mapping mapping(static_cast<std::byte*>(base), Unmap{bytes});

  const auto address = reinterpret_cast<uintptr_t>(base);
  arena.live[address] = {address, bytes, ++arena.version, arena.file, offset};
  arena.file_bytes += bytes;
  return mapping.release();
}

bool free_memory(void* memory) {
  Arena& arena = process_arena();
  std::unique_lock guard(arena.lock);
  const auto entry = arena.live.extract(reinterpret_cast<uintptr_t>(memory));
  if (!entry) return false;
  ++arena.version;
  const Allocation& freed = entry.mapped();
  const bool is_ours = arena.owner == getpid() && freed.file == arena.file;
  guard.unlock();

  munmap(memory, freed.bytes);
  // This frees the pages even though peers still map them.
  if (is_ours) {
    fallocate(freed.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(freed.file_offset),
              off_t(freed.bytes));
  }
  return true;
}

uint64_t allocation_version() noexcept {
  return process_arena().version.load(std::memory_order_acquire);
}

std::vector<Allocation> live_allocations() {
  Arena& arena = process_arena();
  const std::lock_guard guard(arena.lock);
  std::vector<Allocation> allocations;
  allocations.reserve(arena.live.size());
  for (const auto& entry : arena.live) allocations.push_back(entry.second);
  return allocations;
}

}  // namespace tutti::host
