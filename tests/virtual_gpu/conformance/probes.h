// The arguments of the kernels in probes.cu, which show how a GPU behaves, real or virtual.
#pragma once

#include <cstdint>

namespace tutti::probes {

// What each thread finds. The input has one word for each thread of the grid.
struct Findings {
  uint32_t ballot, votes, all_and_any;
  uint32_t third, below, above, opposite;  // Other lanes' words, in groups of 8.
  uint32_t from_static, from_dynamic;      // Other warps' words.
  uint32_t high_product, bit_counts, shifted, permuted;
  uint32_t halved, larger, smaller;
};
struct Totals {
  uint32_t sum, either, largest, wrapped;
};
struct Vocabulary {
  const uint32_t* input;
  Findings* findings;
  Totals* totals;
};

struct Store {
  uint32_t* place;
  uint32_t value;
  bool traps;
};

// Every block counts itself in and waits for all others.
struct Meeting {
  uint32_t* count;
};

// Two kernels pass messages of 512 bytes, and the reader counts the words that it finds stale.
struct Relay {
  enum Way { Flag, WholeLines };
  enum Fence { None, GpuScope, SystemScope };

  void* message;
  uint32_t* posted;
  uint32_t* taken;
  uint32_t* stale;
  uint32_t rounds;
  Way way;
  Fence fence;
  bool reads_at_system_scope;
  bool writes;
};

}  // namespace tutti::probes
