// The arguments of client_kernels.cu, which uses the device API as a program would.
#pragma once

#include <nccl_device.h>

namespace tutti::test {

inline constexpr int kClientBlocks = 2;
inline constexpr int kClientThreads = 32;

struct ClientArguments {
  ncclDevComm comm;
  uint32_t* words;  // In a window, with one word for each thread of the launch.
  uint32_t* sums;   // Likewise. Each adds up what its thread has seen.
  ncclLLA2AHandle exchange;
  uint32_t first_round, rounds;
};

struct LingerArguments {
  const volatile uint32_t* may_end;  // In pinned memory.
};

// What a thread of a rank offers in a round.
constexpr uint32_t client_word(int world_rank, uint32_t round, uint32_t thread) {
  return (uint32_t(world_rank) + 1) * (round + 3) * 1000 + thread;
}

}  // namespace tutti::test
