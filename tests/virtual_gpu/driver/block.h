// A block of a running kernel. Each thread is a fiber, which runs until it meets a barrier, polls
// in vain, or makes a relaxed access of 16 bytes, which its warp then makes as one instruction.
#pragma once

#include <span>

#include "virtual_gpu/driver/fiber.h"
#include "virtual_gpu/driver/kernel.h"
#include "virtual_gpu/driver/late_stores.h"
#include "virtual_gpu/driver/memory.h"

namespace vgpu {

inline constexpr size_t kStackBytes = (size_t{64} << 10) + 320;  // Uneven, to spread over caches.

class Block;
struct Warp;

// What the blocks on one GPU share.
struct Chip {
  explicit Chip(int number)
      : gpu(number),
        chance(Machine::get().seed(), number),
        pages(number),
        stores(chance, Machine::get().whole_line_bytes()) {}

  int gpu;
  Chance chance;
  PageTable pages;
  LateStores stores;
  uint64_t serials = 0;
  int blocks = 0;
  Clock::time_point last_rousing;  // Blocks that were waiting by then poll flat out for a while.
  bool has_progressed = false;     // Something has happened that is not the same poll again.
  bool has_trapped = false;
  std::vector<std::unique_ptr<Warp>> spare_warps;
  std::vector<std::vector<Bits>> spare_shared_memory;
};

// What the blocks of one launch share.
struct Grid {
  const Launch& launch;
  uint64_t serial;
  bool previous_has_ended = false;
  uint64_t blocks_that_let_next_start = 0;
};

struct Thread {
  Fiber fiber;
  Block* block;
  Warp* warp;
  std::byte* stack;  // Its lowest address.
  Index index;
  unsigned lane;
  uint64_t recent_polls;  // A Bloom filter of the addresses and values that it has seen.
  bool has_followed, lets_next_start;

  // What it brings to a barrier or a warp's instruction, and takes away.
  Bits value;
  std::byte* place;
  Lanes mask;
  uint32_t source;
  Votes votes;

  // False if it has lately seen this value there.
  bool sees_news(const void* address, Bits seen);
};

struct Warp {
  Warp();
  Warp(const Warp&) = delete;
  Warp& operator=(const Warp&) = delete;
  ~Warp();

  const int width = Machine::get().lanes();
  std::array<Thread, 64> threads;
  Author author;
  // Sets of lanes. A living lane is in one of the others, or at a barrier.
  Lanes living, ready, napping, meeting, loading, storing;
  std::array<Lanes, 16> at_barrier;
};

// The thread that this OS thread is running, if any.
[[gnu::tls_model("initial-exec")]] inline thread_local Thread* running = nullptr;

// Ends the process, and names the running thread.
[[noreturn]] void break_rule(const std::string& what);
std::string describe_running_thread();

class Block {
 public:
  Block(Chip& its_chip, Grid& its_grid, uint64_t number);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  // The longer its threads have polled in vain, the more turns a block passes.
  void take_turn();
  bool has_ended() const { return living_ == 0; }

  // For the running thread, which joins one of its warp's sets until the block moves it to `ready`.
  void wait_in(Lanes& lanes);
  Votes meet(bool vote, int barrier, int threads);
  void let_next_start(Thread& thread);

  Chip& chip;
  Grid& grid;
  const Index index;
  std::span<std::byte> shared;

 private:
  struct Barrier {
    Votes votes;
    int threads;
  };

  static void run_thread();
  // Runs threads until all wait, or for a random while.
  void run_warps();
  void step(Warp& warp);
  void open_if_full(int barrier);
  void finish_meetings(Warp& warp);
  void load_together(Warp& warp);
  void store_together(Warp& warp);

  std::vector<std::unique_ptr<Warp>> warps_;
  std::vector<Bits> shared_storage_;
  Fiber scheduler_{};
  std::array<Barrier, 16> barriers_{};
  int living_, holding_next_back_;
  Clock::time_point born_ = Clock::now(), last_progress_ = born_, next_turn_;
};

// Makes a store whose place has been checked. `region` is null for shared and local memory.
void commit_store(Thread& thread, const PageTable::Entry* region, std::byte* place, Bits value,
                  size_t bytes, bool is_weak);

}  // namespace vgpu
