// The arguments of Tutti's kernels. blockIdx.y picks the rank, as one launch may serve several.
#pragma once

#include "protocol/gpu_memory.h"

namespace tutti::cuda {

// A communicator's memory in one context. Every rank's part lies at the same stride.
struct View {
  std::byte* states = nullptr;
  std::byte* mailboxes = nullptr;
  std::byte* staging = nullptr;
  Board* board = nullptr;
  Geometry geometry;
  bool system_scope = true;  // False only where all ranks and memory are on one GPU.
  bool gated = false;        // Streams wait, where otherwise kernels would.
  bool relayed = false;      // There are other hosts, so kernels follow their proxies' orders.
  bool has_direct_pairs = false;

  State* state_of(int rank) const { return reinterpret_cast<State*>(states + rank * kStateBytes); }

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
    uint32_t lines_per_block;  // One-shot.
    uint32_t program_at;       // Large.
    uint32_t slice_bytes;      // Rounds: how much of each segment one round takes.
    uint32_t ticket;           // Relayed.
  };
  int16_t input_region, output_region;
  uint16_t blocks;
  uint8_t rank;
  bool scalar_by_address;
  bool is_float;
  Protocol protocol;
  uint8_t programs;  // Blocks take turns with these, which differ in their rings.
};

template <int kCapacity>
struct Batch {
  View view;
  int calls;
  // Step s of a call in rounds collects round s - 1, and stages round s. A delegated call has no
  // rounds. A relayed launch counts its passes here.
  uint32_t step, rounds;
  Work works[kCapacity];  // [blockIdx.y][call]
};
inline constexpr int kBatchCapacity = 80;

// One rank's transfers in a launch. The first `routes` each start a list.
struct Sheet {
  uint16_t first, routes;
  uint8_t rank;
  uint8_t lanes;  // The most that any of them uses.
};

template <int kSheets, int kCapacity>
struct TransferBatch {
  View view;
  bool uploaded;  // The transfers are in the first rank's State.
  // A pass stops where it would wait, but for the last, which spins.
  uint16_t pass, last_pass;
  Sheet sheets[kSheets];
  Transfer transfers[kCapacity];
};
inline constexpr int kFewTransfers = 16;
inline constexpr int kInlineTransfers = 140;
using ShortTransferBatch = TransferBatch<1, kFewTransfers>;
using LongTransferBatch = TransferBatch<kMaxRanks, kInlineTransfers>;

struct TransferUpload {
  Transfer* target;
  int count;
  Transfer transfers[kInlineTransfers];
};

inline constexpr size_t kMaxArgumentBytes = 4096;
static_assert(sizeof(Batch<kBatchCapacity>) <= kMaxArgumentBytes &&
              sizeof(LongTransferBatch) <= kMaxArgumentBytes);

// A Schedule, flattened: this header, then its phases, steps and operands.
struct alignas(8) ProgramCode {
  uint32_t parts, phases;
  uint32_t steps_at, operands_at;  // In bytes from the header.
  uint32_t stride;                 // To the next ring's program.
};
struct PhaseCode {
  uint64_t receives, sends;  // Sets of peers.
  uint16_t first_step, steps;
  uint16_t first_operand, operands;
};
struct StepCode {
  uint16_t part;
  uint16_t first_operand;  // Within the phase.
  uint8_t sources, targets;
  bool completes;
  int8_t input_source;  // Which source is this rank's input, or -1.
};
struct OperandCode {
  enum class Place : uint8_t { Input, Output, FromPeer, ToPeer };
  uint16_t part;
  Place place;
  uint8_t index;
};
inline constexpr int kMaxPhaseOperands = kBlockThreads;
inline constexpr int kMaxPhaseSteps = kMaxRanks;

}  // namespace tutti::cuda
