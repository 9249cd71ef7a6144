// The arguments of Tutti's kernels. blockIdx.y picks the rank, as one launch may serve several.
#pragma once

#include "protocol/gpu_plan.h"

namespace tutti::cuda {

// A communicator's memory in one context. Every rank's part lies at the same stride.
struct View {
  std::byte* states = nullptr;
  std::byte* mailboxes = nullptr;
  std::byte* staging = nullptr;
  std::byte* host_mailboxes = nullptr;
  std::byte* host_staging = nullptr;
  Board* board = nullptr;
  uint64_t indirect_peers = 0;  // The ranks that this context meets in host memory.
  uint64_t salt = 0;            // Equal on all ranks.
  // Where one thread has launched for several ranks, its release of any of them frees the launch.
  uint64_t fellows = 0;
  Geometry geometry;
  int whole_ranks = 0;       // On all hosts.
  bool system_scope = true;  // False only where all ranks and memory are on one GPU.
  bool gated = false;        // Streams wait, where otherwise kernels would.
  bool spans_hosts = false;
  bool is_captured = false;

  State* state_of(int rank) const {
    return reinterpret_cast<State*>(states + size_t(rank) * geometry.state_bytes);
  }

  // A kernel whose arguments are all 0 does nothing.
  constexpr bool is_warm_up() const { return geometry.ranks == 0; }
};

// One rank's part in one collective.
struct Work {
  const std::byte* input;
  std::byte* output;
  Stamp stamp;
  uint64_t scalar;
  union {
    uint32_t end_line;     // One-shot: where its lines end, counted from the launch's first.
    uint32_t slice_bytes;  // Rounds: how much of each segment one round takes.
    uint32_t plan_at;      // Otherwise: the first channel's code.
  };
  int16_t input_region, output_region;
  union {
    uint16_t blocks;      // For rounds and work in place.
    uint16_t trip_calls;  // For the one-shot that opens a trip.
  };
  uint8_t first_block;  // For work in place, where calls share a launch.
  uint8_t rank;
  bool scalar_by_address;

  // How the plan runs. See Slicing.
  Protocol protocol;
  uint8_t channels;
  uint8_t plan_shift;  // The channels' codes are 2 to this power bytes apart.
  uint32_t part_units;
  uint16_t warps;  // Also of a one-shot.
  union {
    uint16_t piece_bytes;
    uint16_t first_warp;  // One-shot: among those of its trip.
  };

  constexpr bool offers_buffers() const {
    return input_region != kUnreachable && output_region != kUnreachable;
  }
};

template <int kCapacity>
struct Batch {
  View view;
  int calls;
  // On a time-sliced GPU a call takes several launches. Within one host, pass p collects round
  // p - 1 and stages round p, and a delegated call has only pass 0. Across hosts a pass stops where
  // it would wait, but for the last, which spins.
  uint16_t pass, last_pass;
  bool is_brief;          // The next kernel may take its place on the GPU at once.
  Work works[kCapacity];  // [blockIdx.y][call]
};
inline constexpr int kBatchCapacity = 64;

// One rank's calls whose plans are unrolled.
inline constexpr int kUnrolledCapacity = 32;
struct UnrolledBatch {
  View view;
  int calls;
  bool is_brief;  // As in Batch.
  Work works[kUnrolledCapacity];
  Phases phases[kUnrolledCapacity];
};

// One rank's transfers in a launch. The first ones each start the list of a route, those within the
// host before the remote ones.
struct Sheet {
  uint16_t first, count;
  uint16_t lanes;  // The most that any of them uses within the host.
  uint8_t routes, remote_routes;
  uint8_t rank;
};

// HIP adds 256 bytes of its own to a kernel's arguments.
inline constexpr int kInlineTransfers = kIsAmd ? 88 : 96;
struct TransferBatch {
  View view;
  bool is_brief;             // As in Batch.
  bool uploaded;             // The transfers are in the first rank's State.
  uint8_t remote_lanes;      // For each remote route.
  uint16_t pass, last_pass;  // A pass stops where it would wait, but for the last, which spins.
  Sheet sheets[kMaxRanks];
  Transfer transfers[kInlineTransfers];
};

// A put or a bare signal, or a wait for signals.
struct OneSidedStep {
  std::byte *source, *target;
  size_t bytes;
  uint64_t* own_count;  // Of the signals that this rank has sent to the peer, or taken from it.
  uint64_t* arrived;    // Their count where they arrive.
  uint32_t signals;     // That a wait takes.
  int peer;
};

struct OneSidedBatch {
  View view;
  Stamp stamp;
  int rank;
  uint32_t count;
  OneSidedStep steps[kWarpThreads];
};

// Arguments are the one way to the GPU that needs no memory kept alive for a graph.
struct Upload {
  static constexpr uint32_t kMostWords = kIsAmd ? 470 : 500;

  uint64_t* target;
  uint32_t count;
  uint64_t words[kMostWords];
};

// Copies a word for each peer, with the loads and stores that a call would use.
struct PeerTest {
  const uint64_t* sources[kMaxRanks];
  uint64_t* targets[kMaxRanks];
};

// Does for a stream that is held at a gate what a failed kernel does for its own.
struct EndHold {
  bool traps;
  const RankBoard* board;
  std::byte* output;
  size_t bytes;
  DataType type;
};

// Combines a finished call's output with its bias.
struct AddBias {
  const RankBoard* board;
  std::byte* output;
  const std::byte* bias;
  size_t bytes;
  DataType type;
  ReduceOp op;
};

inline constexpr size_t kMaxArgumentBytes = 4096;
static_assert(sizeof(Batch<kBatchCapacity>) <= kMaxArgumentBytes &&
              sizeof(TransferBatch) <= kMaxArgumentBytes && sizeof(Upload) <= kMaxArgumentBytes &&
              sizeof(OneSidedBatch) <= kMaxArgumentBytes &&
              sizeof(UnrolledBatch) <= kMaxArgumentBytes);

}  // namespace tutti::cuda
