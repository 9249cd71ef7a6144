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
struct PeerInfo {
  uint64_t host_key = 0;
  uint64_t process_key = 0;
  uint64_t context_id = 0;  // Unique within the process.
  uint64_t serial = 0;      // Likewise.
  GpuId gpu{};
  int device = 0;  // Means nothing to other processes, whose CUDA_VISIBLE_DEVICES may differ.
  int multiprocessors = 0;
  // Of the threads that its GPU holds at once, those that no communicator has reserved.
  int free_threads = 0;
  int min_blocks = 1, max_blocks = kMaxBlocks;
  int island_ranks = 1;
  bool single_copy = true;
  bool has_wide_waits = true;  // Streams can wait for 64-bit words.
};

// The ranks whose GPU memory this rank may be able to map. `can_access` gives nothing for a GPU
// that is hidden from this process: the driver can still map those, and only trying tells.
RankSet reachable_ranks(std::span<const PeerInfo> peers, int rank,
                        const std::function<std::optional<bool>(const GpuId&)>& can_access);

RankSet ranks_of_process(std::span<const PeerInfo> peers, int rank);
RankSet ranks_of_context(std::span<const PeerInfo> peers, int rank);
RankSet ranks_of_gpu(std::span<const PeerInfo> peers, int rank);

// Equal on all ranks of an island.
struct Placement {
  Medium medium = Medium::OneGpu;
  bool gated = false;  // Streams wait, since the GPU is time-sliced.
  bool system_scope = false;
  bool one_process = false;
  bool one_context = false;
  bool single_copy = false;  // Ranks may work on each other's buffers, where they reach them.
  bool delegates = false;    // Rank 0 may do a call on registered buffers for all.
  // These six are equal on all islands too.
  int whole_ranks = 1;
  int largest_island = 1;
  int largest_host = 1;  // A setting may make each rank of a host an island.
  int most_in_context = 1;
  int blocks = 1;
  int threads = kBlockThreads;  // Of a block that moves bulk data.
  // For each rank, those that it meets in GPU memory. It meets the others in host memory.
  std::vector<RankSet> direct_peers = {};

  int ranks() const noexcept { return int(direct_peers.size()); }
  bool spans_hosts() const noexcept { return whole_ranks > ranks(); }
  // Large calls follow plans, but for the processes of one host that share a GPU.
  bool walks_plans() const noexcept { return whole_ranks > 1 && (spans_hosts() || !gated); }
  bool uses_host_memory() const noexcept;
  bool uses_gpu_staging() const noexcept;
};

// `island` has the ranks of this host, `reachable` each one's reachable_ranks, and `all` the ranks
// of every host. The blocks and threads do not depend on `reachable`.
Placement choose_placement(std::span<const PeerInfo> island, std::span<const RankSet> reachable,
                           std::span<const PeerInfo> all, const Settings& settings);

// The greatest length of LSA teams that suits an island: cut into runs of it, the whole has no run
// in which a rank of the island fails to reach another. `ranks` are the island's, in the whole.
int longest_team(std::span<const int> ranks, std::span<const RankSet> direct_peers) noexcept;

// Whether so many ranks launch in one context that their streams are likely to share a hardware
// queue, where one rank's waiting kernel can hold back the launch that it waits for.
bool outnumbers_queues(int ranks_in_context, int hardware_queues) noexcept;

inline constexpr const char* kSharedGpuAdvice =
    "if the absent ranks have made this call, their launch is stuck behind this one on the shared "
    "GPU: give each rank its own non-blocking stream, set CUDA_DEVICE_MAX_CONNECTIONS=32, let one "
    "thread at a time launch a graph, and do not allocate, free or synchronize the device while a "
    "peer's call is running";

}  // namespace tutti::cuda
