#include "virtual_gpu/driver/block.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace vgpu {
namespace {

constexpr std::chrono::milliseconds kLongWait{30};
constexpr std::chrono::milliseconds kRousedFor{600};

Index index_in(Index size, uint64_t number) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y),
          unsigned(number / size.x / size.y)};
}

void for_each_lane(Warp& warp, Lanes lanes, auto&& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(warp.threads[std::countr_zero(lanes)]);
}

template <typename T>
T take_last(std::vector<T>& spares) {
  T last = std::move(spares.back());
  spares.pop_back();
  return last;
}

}  // namespace

bool Thread::sees_news(const void* address, Bits seen) {
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  const uint64_t hash =
      ((uintptr_t(address) * kMixer ^ uint64_t(seen)) * kMixer ^ seen >> 64) * kMixer;
  const uint64_t before = recent_polls;
  recent_polls |= uint64_t{1} << (hash >> 58);
  return recent_polls != before;
}

Warp::Warp() {
  void* stacks = mmap(nullptr, width * kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stacks == MAP_FAILED) stop("no memory is left for the stacks of a warp");
  for (int lane = 0; lane < width; ++lane) {
    threads[lane].stack = static_cast<std::byte*>(stacks) + lane * kStackBytes;
    threads[lane].warp = this;
    threads[lane].lane = lane;
  }
}

Warp::~Warp() { munmap(threads[0].stack, width * kStackBytes); }

std::string describe_running_thread() {
  const Block& block = *running->block;
  return fmt::format("kernel {} on GPU {}, block ({}, {}), thread ({}, {})",
                     block.grid.launch.kernel->name, block.chip.gpu, block.index.x, block.index.y,
                     running->index.x, running->index.y);
}

void break_rule(const std::string& what) { stop(describe_running_thread() + ": " + what); }

Block::Block(Chip& its_chip, Grid& its_grid, uint64_t number)
    : chip(its_chip),
      grid(its_grid),
      index(index_in(grid.launch.grid, number)),
      living_(grid.launch.threads()),
      holding_next_back_(living_) {
  // A block finds in shared memory what an earlier one has left.
  if (!chip.spare_shared_memory.empty()) shared_storage_ = take_last(chip.spare_shared_memory);
  const size_t bytes = Kernel::dynamic_shared_offset() + grid.launch.shared_bytes;
  shared_storage_.resize(std::max(shared_storage_.size(), bytes / sizeof(Bits) + 1), ~Bits{0} / 5);
  shared = std::as_writable_bytes(std::span(shared_storage_)).first(bytes);

  ++chip.blocks;
  const uint64_t serial = ++chip.serials;
  const int width = Machine::get().lanes();
  for (int first = 0; first < living_; first += width) {
    Warp& warp = *warps_.emplace_back(chip.spare_warps.empty() ? std::make_unique<Warp>()
                                                               : take_last(chip.spare_warps));
    warp.author = {grid.serial, serial, ++chip.serials};
    warp.living = warp.ready = ~Lanes{0} >> (64 - std::min(living_ - first, width));
    warp.napping = warp.meeting = warp.loading = warp.storing = 0;
    warp.at_barrier = {};
    for_each_lane(warp, warp.living, [&](Thread& thread) {
      thread.fiber = make_fiber(thread.stack + kStackBytes, run_thread);
      thread.block = this;
      thread.index = index_in(grid.launch.block, first + thread.lane);
      thread.recent_polls = 0;
      thread.has_followed = !grid.launch.may_start_early;
      thread.lets_next_start = false;
    });
  }
}

Block::~Block() {
  --chip.blocks;
  std::ranges::move(warps_, std::back_inserter(chip.spare_warps));
  chip.spare_shared_memory.push_back(std::move(shared_storage_));
}

void Block::run_thread() {
  Thread& thread = *running;
  Block& block = *thread.block;
  block.grid.launch.kernel->body(block.grid.launch.argument.data());

  // Barriers stop counting on a thread that has ended.
  thread.warp->living &= ~(Lanes{1} << thread.lane);
  --block.living_;
  block.let_next_start(thread);
  block.open_if_full(0);
  block.chip.has_progressed = true;
  switch_fiber(&thread.fiber, &block.scheduler_);
}

void Block::let_next_start(Thread& thread) {
  if (!std::exchange(thread.lets_next_start, true) && --holding_next_back_ == 0) {
    ++grid.blocks_that_let_next_start;
  }
}

void Block::wait_in(Lanes& lanes) {
  lanes |= Lanes{1} << running->lane;
  switch_fiber(&running->fiber, &scheduler_);
}

Votes Block::meet(bool vote, int barrier, int threads) {
  Thread& thread = *running;
  Barrier& state = barriers_.at(barrier);
  state.votes.in_favour += int(vote);
  ++state.votes.cast;
  state.threads = threads;
  thread.warp->at_barrier[barrier] |= Lanes{1} << thread.lane;
  if (threads != 0 || state.votes.cast == living_) open_if_full(barrier);
  Lanes none = 0;
  wait_in(none);
  return thread.votes;
}

void Block::open_if_full(int barrier) {
  Barrier& state = barriers_[barrier];
  if (state.votes.cast == 0 || state.votes.cast < (state.threads == 0 ? living_ : state.threads)) {
    return;
  }
  for (const auto& warp : warps_) {
    const Lanes lanes = std::exchange(warp->at_barrier[barrier], 0);
    for_each_lane(*warp, lanes, [&](Thread& thread) { thread.votes = state.votes; });
    warp->ready |= lanes;
  }
  state = {};
  chip.stores.note_barrier(warps_[0]->author.block);
}

void Block::take_turn() {
  const Clock::time_point start = Clock::now();
  if (born_ < chip.last_rousing && start < chip.last_rousing + kRousedFor) {
    last_progress_ = next_turn_ = start;
    chip.has_progressed = true;
  }
  if (start < next_turn_) return;
  const Clock::duration waited = start - last_progress_;
  const Clock::duration pause = pause_after(waited);
  // Kernels count their polls to know when to look for an abort. So in a long wait the blocks of a
  // GPU spend a sixth of its time on polling.
  const Clock::duration stint = waited < kLongWait ? pause / 128 : pause / 5 / chip.blocks;
  const bool had_progressed = std::exchange(chip.has_progressed, false);
  Clock::time_point end;
  do {
    run_warps();
    end = Clock::now();
  } while (!chip.has_progressed && !chip.has_trapped && end - start < stint);
  if (chip.has_progressed) last_progress_ = end;
  next_turn_ = chip.has_progressed ? end : end + pause;
  chip.has_progressed |= had_progressed;
}

void Block::run_warps() {
  for (const auto& warp : warps_) warp->ready |= std::exchange(warp->napping, 0);
  const auto count = uint32_t(warps_.size());
  uint32_t steps_left = 16 * count - chip.chance.below(16 * count);
  uint32_t next = chip.chance.below(count);
  const uint32_t stride = chip.chance.one_in(2) ? count - 1 : 1;
  for (uint32_t passed = 0; passed < count && !chip.has_trapped;) {
    Warp& warp = *warps_[next];
    if (warp.ready == 0) {
      ++passed;
    } else if (steps_left-- == 0) {
      return;
    } else {
      step(warp);
      passed = 0;
      if (chip.chance.one_in(2)) continue;
    }
    next = (next + stride) % count;
  }
  if (living_ == 0 || chip.has_trapped) return;
  if (std::ranges::any_of(warps_, [](const auto& warp) { return warp->napping != 0; })) return;
  const Warp& stuck = **std::ranges::find_if(warps_, [](auto& warp) { return warp->living != 0; });
  running = const_cast<Thread*>(&stuck.threads[std::countr_zero(stuck.living)]);
  break_rule("all of the block's threads wait, at barriers that differ");
}

void Block::step(Warp& warp) {
  // Each stack is a page of its own, and most have left the caches since their last turn.
  for_each_lane(warp, warp.ready, [](const Thread& thread) {
    for (const int line : {0, 64, 128}) {
      __builtin_prefetch(static_cast<std::byte*>(thread.fiber.stack_pointer) + line);
    }
  });
  const auto first = int(chip.chance.below(warp.width));
  for (Lanes lanes = std::rotr(std::exchange(warp.ready, 0), first);
       lanes != 0 && !chip.has_trapped; lanes &= lanes - 1) {
    running = &warp.threads[(std::countr_zero(lanes) + first) % 64];
    switch_fiber(&scheduler_, &running->fiber);
  }
  if (warp.storing != 0) store_together(warp);
  if (warp.loading != 0) load_together(warp);
  if (warp.meeting != 0) finish_meetings(warp);
  running = nullptr;
}

void Block::finish_meetings(Warp& warp) {
  for (Lanes left = warp.meeting; left != 0;) {
    const Lanes mask = warp.threads[std::countr_zero(left)].mask;
    Lanes come = 0;
    Lanes ballot = 0;
    std::array<uint64_t, 64> offers{};
    for_each_lane(warp, left, [&](const Thread& thread) {
      if (thread.mask != mask) return;
      come |= Lanes{1} << thread.lane;
      ballot |= Lanes(thread.value != 0) << thread.lane;
      offers[thread.lane] = uint64_t(thread.value);
    });
    left &= ~come;
    if (come != (mask & warp.living)) continue;
    for_each_lane(warp, come, [&](Thread& thread) {
      thread.value = offers[thread.source % warp.width];
      thread.mask = ballot;
    });
    warp.meeting &= ~come;
    warp.ready |= come;
  }
}

// Another GPU's thread may run at any moment. So a line is written upwards and read downwards, and
// whoever finds its last word new finds all of it new.
void Block::store_together(Warp& warp) {
  chip.stores.note_flag(warp.author, true);
  for_each_lane(warp, warp.storing, [&](Thread& thread) {
    if (thread.place == nullptr) return;
    running = &thread;
    commit_store(thread, chip.pages.find(thread.place), thread.place, thread.value, 16, false);
  });
  warp.ready |= std::exchange(warp.storing, 0);
}

void Block::load_together(Warp& warp) {
  bool has_loaded = false;
  bool has_news = false;
  for (Lanes lanes = warp.loading; lanes != 0; lanes ^= std::bit_floor(lanes)) {
    Thread& thread = *(running = &warp.threads[std::bit_width(lanes) - 1]);
    if (thread.place == nullptr) continue;
    has_loaded = true;
    chip.stores.make_way(thread.place, 16, warp.author, false);
    thread.value = read_now(thread.place, 16);
    has_news |= thread.sees_news(thread.place, thread.value);
  }
  chip.has_progressed |= has_news;
  (has_loaded && !has_news ? warp.napping : warp.ready) |= std::exchange(warp.loading, 0);
}

}  // namespace vgpu
