#pragma once

#include <optional>

#include "tuning/choice.h"
#include "tuning/cluster.h"

namespace tutti {

// What an executor runs on. Equal on all ranks.
struct Fabric {
  Medium medium = Medium::CpuMemory;
  Layout layout;
  // The largest segment that the executor's one-shot path holds. Across hosts there is no limit.
  size_t one_shot_capacity = 0;
  LinkCosts network = kDefaultNetwork;  // Between two ranks.
  bool keeps_lines_whole = false;       // A 128-byte store arrives in one piece, as LL128 needs.
  // Direct can work on the ranks' own buffers, with no slots. Unset, it follows from the medium.
  std::optional<bool> reaches_buffers = {};
  int most_channels = kMostChannels;
  size_t most_chunk_bytes = kMostChunkBytes;   // The largest message that the executor would send.
  size_t most_bytes_of_all_chunks = SIZE_MAX;  // Where the channels divide one buffer.
  double crowding = 1;                         // Ranks per core, on the machine that has the most.
};

}  // namespace tutti
