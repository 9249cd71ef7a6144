// The functions of device/hardware.h, and the rules that a kernel's every access must keep.
#include <fmt/core.h>

#include <atomic>

#include "virtual_gpu/device/module.h"
#include "virtual_gpu/driver/block.h"

namespace vgpu {
namespace {

enum class Access { Load, Store };

bool lies_in(const void* place, size_t bytes, const void* start, size_t size) {
  const size_t offset = uintptr_t(place) - uintptr_t(start);
  return offset < size && bytes <= size - offset;
}

[[noreturn, gnu::cold]] void refuse_access(const void* place, size_t bytes, Access access,
                                           const char* why, int gpu = 0) {
  break_rule(fmt::format("a {} of {} bytes at {} {}", access == Access::Load ? "load" : "store",
                         bytes, place, fmt::format(fmt::runtime(why), gpu)));
}

[[gnu::cold]] void explain_refusal(const PageTable::Entry* region, const void* place, size_t bytes,
                                   Access access) {
  if (region == nullptr) refuse_access(place, bytes, access, "is in no memory that CUDA knows");
  if (!region->is_allowed) {
    refuse_access(place, bytes, access,
                  region->awaits_graph ? "is in memory of a graph that has not been launched"
                  : region->pages      ? "is in memory of GPU {}, to which this one has no access"
                                       : "is in host memory that this GPU has not mapped",
                  region->home());
  }
  if (!find_region(static_cast<const std::byte*>(place) + bytes - 1)) {
    refuse_access(place, bytes, access, "runs past the end of its allocation");
  }
}

// Gives null for the thread's local memory, its block's shared memory, the kernel's argument, and
// the program's constants and coverage counters.
[[gnu::always_inline]] inline const PageTable::Entry* check_access(const void* place, size_t bytes,
                                                                   size_t alignment,
                                                                   Access access) {
  const Thread& thread = *running;
  Block& block = *thread.block;
  if (lies_in(place, bytes, thread.stack, kStackBytes)) return nullptr;
  if ((uintptr_t(place) & (alignment - 1)) != 0)
    refuse_access(place, bytes, access, "is misaligned");
  const std::vector<std::byte>& argument = block.grid.launch.argument;
  if (lies_in(place, bytes, block.shared.data(), block.shared.size()) ||
      (access == Access::Load && lies_in(place, bytes, argument.data(), argument.size()))) {
    return nullptr;
  }
  const PageTable::Entry* region = block.chip.pages.find(place);
  if (region == nullptr || !region->is_allowed || !region->holds(place, bytes)) {
    explain_refusal(region, place, bytes, access);
  }
  if (region->kind == Region::Kind::Program) return nullptr;
  if (!thread.has_followed && access == Access::Store) {
    refuse_access(place, bytes, access, "may come before the end of the stream's previous kernel");
  }
  return region;
}

uint8_t* flag_writer(const PageTable::Entry* region, const void* place) {
  if (region == nullptr || !region->pages) return nullptr;
  return region->pages->flag_writers() + (static_cast<const std::byte*>(place) - region->begin) / 4;
}

// PTX: two accesses synchronize only if the scope of each includes the other's thread.
void check_scope(const PageTable::Entry* region, const void* place, size_t bytes, Access access) {
  const uint8_t* writer = flag_writer(region, place);
  if (writer == nullptr || *writer == 0 || *writer - 1 == running->block->chip.gpu) return;
  refuse_access(place, bytes, access, "has GPU scope, but GPU {} writes that flag", *writer - 1);
}

void note_flag_store(const PageTable::Entry* region, const void* place) {
  Chip& chip = running->block->chip;
  if (uint8_t* writer = flag_writer(region, place)) *writer = uint8_t(chip.gpu + 1);
  if (region != nullptr) chip.stores.note_flag(running->warp->author, false);
}

void note_progress(Thread& thread) {
  thread.block->chip.has_progressed = true;
  thread.recent_polls = 0;
}

void after_poll(const void* place, Bits value) {
  if (!running->sees_news(place, value)) return nap();
  running->block->chip.has_progressed = true;
}

// The compiler's instrumentation calls this, and the kernel then makes the access itself.
[[gnu::always_inline]] inline void before_plain(const void* place, size_t bytes, size_t alignment,
                                                Access access) {
  if (running == nullptr || check_access(place, bytes, alignment, access) == nullptr) return;
  running->block->chip.stores.make_way(place, bytes, running->warp->author,
                                       access == Access::Store);
  if (access == Access::Store) note_progress(*running);
}

void before_volatile_load(const void* place, size_t bytes) {
  check_access(place, bytes, bytes, Access::Load);
  after_poll(place, read_now(place, bytes));
  before_plain(place, bytes, bytes, Access::Load);
}

template <typename Word>
uint64_t update_word(void* place, Change change, uint64_t a, uint64_t b) {
  const std::atomic_ref word(*static_cast<Word*>(place));
  Word old = word.load();
  while (!word.compare_exchange_weak(old, Word(change(old, a, b)))) continue;
  return old;
}

}  // namespace

Index thread_index() { return running->index; }
Index block_index() { return running->block->index; }
Index block_size() { return running->block->grid.launch.block; }
Index grid_size() { return running->block->grid.launch.grid; }
unsigned lane_index() { return running->lane; }
std::byte* shared_memory() { return running == nullptr ? nullptr : running->block->shared.data(); }

Bits load_bits(const void* place, size_t bytes, Order order) {
  Thread& thread = *running;
  const PageTable::Entry* region = check_access(place, bytes, bytes, Access::Load);
  if (order == Order::AcquireInGpu) check_scope(region, place, bytes, Access::Load);
  if (order != Order::Weak && bytes == 16) {
    thread.place = static_cast<std::byte*>(const_cast<void*>(place));
    thread.block->wait_in(thread.warp->loading);
    return thread.value;
  }
  thread.block->chip.stores.make_way(place, bytes, thread.warp->author, false);
  const Bits value = read_now(place, bytes);
  if (order != Order::Weak) after_poll(place, value);
  return value;
}

void store_bits(void* place, Bits value, size_t bytes, Order order) {
  Thread& thread = *running;
  const PageTable::Entry* region = check_access(place, bytes, bytes, Access::Store);
  if (order != Order::Weak && bytes == 16) {
    thread.place = static_cast<std::byte*>(place);
    thread.value = value;
    return thread.block->wait_in(thread.warp->storing);
  }
  if (order != Order::Weak) note_flag_store(region, place);
  commit_store(thread, region, static_cast<std::byte*>(place), value, bytes, order == Order::Weak);
}

void commit_store(Thread& thread, const PageTable::Entry* region, std::byte* place, Bits value,
                  size_t bytes, bool is_weak) {
  // Only data counts, as a waiting thread may keep writing marks and times.
  if (is_weak || bytes == 16) note_progress(thread);
  if (region == nullptr) return write_now(place, value, bytes);
  if (region->drops_writes) return;
  thread.block->chip.stores.store(place, value, bytes, thread.warp->author, is_weak,
                                  region->keeps_lines_whole);
}

uint64_t update_bits(void* place, size_t bytes, Scope scope, Change change, uint64_t a,
                     uint64_t b) {
  Thread& thread = *running;
  const PageTable::Entry* region = check_access(place, bytes, bytes, Access::Store);
  if (scope != Scope::System) check_scope(region, place, bytes, Access::Store);
  note_flag_store(region, place);
  thread.block->chip.stores.make_way(place, bytes, thread.warp->author, true);
  const uint64_t old =
      (bytes == 4 ? update_word<uint32_t> : update_word<uint64_t>)(place, change, a, b);
  if (change(old, a, b) == old) after_poll(place, old);
  return old;
}

void pass_load() {
  running->place = nullptr;
  running->block->wait_in(running->warp->loading);
}

void pass_store() {
  running->place = nullptr;
  running->block->wait_in(running->warp->storing);
}

void fence(Scope scope, bool /*is_full*/) {
  while (!running->block->chip.stores.fence(running->warp->author, scope)) nap();
  if (scope == Scope::System) std::atomic_thread_fence(std::memory_order_seq_cst);
}

Votes meet_block(bool vote, int barrier, int threads) {
  return running->block->meet(vote, barrier, threads);
}

Exchange meet_warp(Lanes mask, uint64_t value, unsigned source) {
  Thread& thread = *running;
  if ((mask >> thread.lane & 1) == 0) break_rule(fmt::format("mask {:#x} lacks this lane", mask));
  thread.mask = mask;
  thread.value = value;
  thread.source = source;
  thread.block->wait_in(thread.warp->meeting);
  return {uint64_t(thread.value), thread.mask};
}

void follow_previous_kernel() {
  while (!running->block->grid.previous_has_ended) nap();
  running->has_followed = true;
}

void let_next_kernel_start() { running->block->let_next_start(*running); }

uint64_t read_timer() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

void nap() { running->block->wait_in(running->warp->napping); }

void trap() {
  running->block->chip.has_trapped = true;
  for (;;) nap();
}

// The compiler takes any access of 16 bytes that is aligned to 8 as one.
#define VGPU_HOOKS(bytes)                                                               \
  void __tsan_read##bytes(void* place) {                                                \
    before_plain(place, bytes, std::min(bytes, 8), Access::Load);                       \
  }                                                                                     \
  void __tsan_write##bytes(void* place) {                                               \
    before_plain(place, bytes, std::min(bytes, 8), Access::Store);                      \
  }                                                                                     \
  void __tsan_volatile_read##bytes(void* place) { before_volatile_load(place, bytes); } \
  void __tsan_volatile_write##bytes(void* place) { __tsan_write##bytes(place); }

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): the compiler fixes these names.
extern "C" {
void __tsan_init() {}
void __tsan_read_range(void* place, size_t bytes) { before_plain(place, bytes, 1, Access::Load); }
void __tsan_write_range(void* place, size_t bytes) { before_plain(place, bytes, 1, Access::Store); }
VGPU_HOOKS(1)
VGPU_HOOKS(2)
VGPU_HOOKS(4)
VGPU_HOOKS(8)
VGPU_HOOKS(16)
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

}  // namespace vgpu
