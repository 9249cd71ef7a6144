// A GPU's stores that have not reached memory yet. It holds back a seeded sample of them for as
// long as PTX's memory model allows, so that a missing or too narrow fence gives a peer stale data.
#pragma once

#include <array>
#include <bit>

#include "virtual_gpu/device/hardware.h"
#include "virtual_gpu/driver/chance.h"

namespace vgpu {

// Numbers that are never used twice on a GPU.
struct Author {
  uint64_t launch, block, warp;
};

// Aligned words of up to 8 bytes are whole, and wider ones are written upwards and read downwards.
void write_now(void* place, Bits value, size_t bytes);
Bits read_now(const void* place, size_t bytes);

class LateStores {
 public:
  LateStores(Chance& chance, size_t line_bytes)
      : chance_(chance), line_shift_(std::countr_zero(line_bytes)) {}

  void store(std::byte* place, Bits value, size_t bytes, const Author& author, bool is_weak,
             bool keeps_lines_whole);

  // Lands what an access must find in memory: all that it overwrites, or what its thread may see.
  void make_way(const void* place, size_t bytes, const Author& author, bool overwrites) {
    for (uintptr_t line = uintptr_t(place) / line_bytes();
         line * line_bytes() < uintptr_t(place) + bytes; ++line) {
      if (count_near(line) != 0) land_overlaps(line, uintptr_t(place), bytes, author, overwrites);
    }
  }

  // A store that a flag has overtaken lingers, so that the flag's reader gets its turn to run.
  // Meanwhile these two return false, and are to be called again.
  bool fence(const Author& author, Scope scope);
  bool end_launch(uint64_t launch);
  void note_flag(const Author& author, bool is_in_line);
  void note_barrier(uint64_t block);

  void land_those_due();
  void land_all();
  void drop_all();

 private:
  static constexpr size_t kLongestLine = 128;

  struct Held {
    uintptr_t line;  // Its address over line_bytes().
    Bits mask;       // Of the bytes that are set.
    Author author;
    bool is_weak, is_overtaken;
    Scope released_to;      // A fence by any thread of this scope covers it.
    Clock::time_point due;  // When a relaxed store lands, and until when an overtaken one lingers.
    std::array<std::byte, kLongestLine> data;
  };

  size_t line_bytes() const { return size_t{1} << line_shift_; }
  uint8_t& count_near(uintptr_t line) { return counts_[line % counts_.size()]; }
  Held* find_own(uintptr_t line, const Author& author, bool is_weak);
  Held* hold(uintptr_t line, const Author& author, bool is_weak);
  void land(Held& held);
  void land_overlaps(uintptr_t line, uintptr_t place, size_t bytes, const Author& author,
                     bool overwrites);
  bool land_where(auto&& is_wanted);

  Chance& chance_;
  int line_shift_;
  std::array<Held, 16> held_;
  uint32_t count_ = 0;
  std::array<uint8_t, 4096> counts_{};  // Spares nearly every access a search.
};

}  // namespace vgpu
