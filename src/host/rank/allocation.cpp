// All allocations are ranges of one sparse file, so any number of them costs one descriptor.
#include "host/rank/allocation.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "control/process/hub.h"
#include "host/host.h"
#include "transport/shared_memory.h"

namespace tutti::host {
namespace {

struct Block {
  Allocation allocation;  // Its file is -1 in a forked child, which has a copy of its own.
  void* copy_for_child = MAP_FAILED;  // During a fork.
};

using Hole = std::pair<uint64_t, uint64_t>;  // Its length and its offset.

struct Arena {
  ForkSafeLock lock;
  std::atomic<uint64_t> version{0};
  std::map<uintptr_t, Block> live;
  Fd file;
  std::map<uint64_t, size_t> taken;  // The ranges of the file that are in use, by offset.
  std::set<Hole> holes;              // Between them.
  uint64_t file_bytes = 0;
};

Arena& process_arena() {
  static Arena& arena = *[] {
    const ReserveAccess reserve;
    return new Arena;  // Memory may be freed while the process exits.
  }();
  return arena;
}

uint64_t end_of_range_before(const Arena& arena,
                             std::map<uint64_t, size_t>::const_iterator next) noexcept {
  return next == arena.taken.begin() ? 0 : std::prev(next)->first + std::prev(next)->second;
}

void give_back_range(Arena& arena, uint64_t offset, size_t bytes) {
  const ReserveAccess reserve;
  arena.taken.erase(offset);
  const auto next = arena.taken.lower_bound(offset);
  const uint64_t first = end_of_range_before(arena, next);
  arena.holes.erase({offset - first, first});
  if (next == arena.taken.end()) return;
  arena.holes.erase({next->first - offset - bytes, offset + bytes});
  arena.holes.emplace(next->first - first, first);
}

// Pages that were never touched are skipped, and so stay free in both.
void* copy_of(const Allocation& allocation) noexcept {
  void* const copy = mmap(nullptr, allocation.bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const auto first = off_t(allocation.file_offset);
  const off_t end = first + off_t(allocation.bytes);
  for (off_t from = first; copy != MAP_FAILED && from < end;) {
    const off_t data = lseek(allocation.file, from, SEEK_DATA);
    if (data >= end || (data < 0 && errno == ENXIO)) break;
    from = std::max(from, data);
    const off_t hole = lseek(allocation.file, from, SEEK_HOLE);
    const off_t to = hole > from ? std::min(hole, end) : end;
    std::memcpy(static_cast<std::byte*>(copy) + (from - first),
                reinterpret_cast<const std::byte*>(allocation.address) + (from - first),
                size_t(to - from));
    from = to;
  }
  return copy;
}

// A program expects of this memory what it does of malloc's: that after a fork, neither process
// sees what the other writes or frees. A shared mapping would not do that, so fork() copies it.
void copy_before_fork() noexcept {
  process_arena().lock.lock();
  for (auto& [address, block] : process_arena().live) {
    if (block.allocation.file >= 0) block.copy_for_child = copy_of(block.allocation);
  }
}

void drop_copies_in_parent() noexcept {
  for (auto& [address, block] : process_arena().live) {
    void* const copy = std::exchange(block.copy_for_child, MAP_FAILED);
    if (copy != MAP_FAILED) munmap(copy, block.allocation.bytes);
  }
  process_arena().lock.unlock();
}

void take_copies_in_child() noexcept {
  Arena& arena = process_arena();
  for (auto& [address, block] : arena.live) {
    Allocation& own = block.allocation;
    if (own.file < 0) continue;
    void* const copy = std::exchange(block.copy_for_child, MAP_FAILED);
    auto* const place = reinterpret_cast<void*>(address);
    if (copy == MAP_FAILED ||
        mremap(copy, own.bytes, own.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED) {
      // With no room for a copy, the child's writes at least stay its own.
      const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
      if (mmap(place, own.bytes, PROT_READ | PROT_WRITE, flags, own.file, off_t(own.file_offset)) ==
          MAP_FAILED) {
        mprotect(place, own.bytes, PROT_READ);
      }
    }
    own.file = -1;
  }
  arena.file.reset();
  arena.taken.clear();
  arena.holes.clear();
  arena.file_bytes = 0;
  ++arena.version;
  arena.lock.unlock();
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

  [[maybe_unused]] static const bool is_registered = [] {
    at_fork_outside_control(copy_before_fork, drop_copies_in_parent, take_copies_in_child);
    return true;
  }();
  Arena& arena = process_arena();
  const std::lock_guard guard(arena.lock);
  if (!arena.file) arena.file = create_shared_memory("tutti-memory", 0);

  // The smallest hole with room, so that allocating and freeing in a loop does not grow the file.
  const auto hole = arena.holes.lower_bound({bytes, 0});
  const uint64_t offset =
      hole != arena.holes.end() ? hole->second : end_of_range_before(arena, arena.taken.end());
  if (offset + bytes > arena.file_bytes) {
    resize_shared_memory(arena.file.get(), offset + bytes);
    arena.file_bytes = offset + bytes;
  }
  void* const base =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena.file.get(), off_t(offset));
  if (base == MAP_FAILED) fail_with_errno(fmt::format("allocating {} bytes", bytes));
  Mapping mapping(static_cast<std::byte*>(base), Unmap{bytes});

  std::map<uint64_t, size_t> range{{offset, bytes}};  // So that nothing can fail halfway.
  const auto address = reinterpret_cast<uintptr_t>(base);
  arena.live[address] = {{address, bytes, ++arena.version, arena.file.get(), offset}};
  arena.taken.merge(range);
  if (hole != arena.holes.end()) {
    auto rest = arena.holes.extract(hole);
    rest.value() = {rest.value().first - bytes, offset + bytes};
    if (rest.value().first > 0) arena.holes.insert(std::move(rest));
  }
  return mapping.release();
}

bool free_memory(void* memory) {
  Arena& arena = process_arena();
  std::unique_lock guard(arena.lock);
  const auto entry = arena.live.extract(reinterpret_cast<uintptr_t>(memory));
  if (!entry) return false;
  ++arena.version;
  const Allocation& freed = entry.mapped().allocation;
  guard.unlock();

  munmap(memory, freed.bytes);
  if (freed.file < 0) return true;
  // This frees the pages even though peers still map them.
  fallocate(freed.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(freed.file_offset),
            off_t(freed.bytes));
  guard.lock();
  give_back_range(arena, freed.file_offset, freed.bytes);
  return true;
}

uint64_t allocation_version() noexcept {
  return process_arena().version.load(std::memory_order_acquire);
}

Allocation allocation_at(uintptr_t address) {
  Arena& arena = process_arena();
  const std::lock_guard guard(arena.lock);
  const auto after = arena.live.upper_bound(address);
  uintptr_t first = 0;
  if (after != arena.live.begin()) {
    Allocation before = std::prev(after)->second.allocation;
    if (before.file < 0) before.serial = 0;
    first = before.address + before.bytes;
    if (address < first) return before;
  }
  return {first, (after == arena.live.end() ? UINTPTR_MAX : after->first) - first, 0, -1, 0};
}

}  // namespace tutti::host
