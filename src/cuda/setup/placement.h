// From where the ranks are to how they meet. No CUDA call is made here, so machines that are not at
// hand can be tested.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/settings.h"
#include "protocol/gpu_memory.h"
#include "tuning/cluster.h"

namespace tutti::cuda {

using RankSet = uint64_t;
constexpr RankSet only(int rank) noexcept { return RankSet{1} << rank; }
constexpr bool contains(RankSet ranks, int rank) noexcept { return (ranks & only(rank)) != 0; }
constexpr RankSet all_ranks(int ranks) noexcept { return ~RankSet{0} >> (64 - ranks); }

using GpuId = std::array<char, 16>;

// What each rank tells the others.
struct Site {
  uint64_t process_key = 0;
  uint64_t context_id = 0;  // Unique within the process.
  uint64_t serial = 0;      // Likewise.
  GpuId gpu{};
  int device = 0;  // Means nothing to other processes, whose CUDA_VISIBLE_DEVICES may differ.
  int multiprocessors = 0;
  int free_blocks = 0;  // Resident blocks that the context's other communicators leave over.
  int min_blocks = 1, max_blocks = kMaxChannels;
  bool single_copy = true;
  bool has_wide_waits = true;  // Streams can wait for 64-bit words.
};

// The ranks whose GPU memory this rank may be able to map. `can_access` gives nothing for a GPU
// that is hidden from this process: the driver can still map those, and only trying tells.
RankSet reachable_ranks(std::span<const Site> sites, int rank,
                        const std::function<std::optional<bool>(const GpuId&)>& can_access);

RankSet ranks_of_process(std::span<const Site> sites, int rank);
RankSet ranks_of_context(std::span<const Site> sites, int rank);

// Equal on all ranks of an island.
struct Placement {
  Medium medium = Medium::OneGpu;
  bool gated = false;           // Streams wait, since the GPU is time-sliced.
  bool in_host_memory = false;  // Some pair of GPUs has no peer access.
  bool system_scope = false;
  bool one_process = false;
  bool one_context = false;
  bool single_copy = false;  // Ranks may work on each other's buffers, where they reach them.
  bool delegates = false;    // Rank 0 may do a call on registered buffers for all.
  int channels = 1;
  int relayed_ranks = 0;  // Of the whole communicator, if it has other islands too.
  // For each rank, those with which it stages in GPU memory although others are in host memory.
  // Empty where there is no such pair.
  std::vector<RankSet> direct_pairs = {};
};

// `reachable` holds each rank's reachable_ranks.
Placement choose_placement(std::span<const Site> sites, std::span<const RankSet> reachable,
                           const Settings& settings);

// Turns an island's placement into one for a communicator that has other islands too.
Placement relay_between_islands(Placement placement, std::span<const Site> island,
                                std::span<const Site> all, const Settings& settings);

// Whether so many ranks launch in one context that their streams are likely to share a hardware
// queue, where one rank's waiting kernel can hold back the launch that it waits for.
bool outnumbers_queues(int ranks_in_context, int hardware_queues) noexcept;

inline constexpr const char* kSharedGpuAdvice =
    "if the absent ranks have made this call, their launch is stuck behind this one on the shared "
    "GPU: give each rank its own non-blocking stream, set CUDA_DEVICE_MAX_CONNECTIONS=32, let one "
    "thread at a time launch a graph, and do not allocate, free or synchronize the device while a "
    "peer's call is running";

Geometry lay_out_memory(int ranks, const Placement& placement);

}  // namespace tutti::cuda
