// The memory through which the GPU ranks of a host meet, as kernels and the CPU both see it.
//
// Each rank has a State that only its own kernels use, and a mailbox and staging area that its
// peers write to. A rank polls only its own mailbox, so waiting never crosses a link. Two ranks
// without peer access use a second mailbox and staging area of the same layout, in host memory. All
// ranks share one Board in host memory, which is too slow for anything but faults and long waits.
#pragma once

#include "protocol/stamp.h"

namespace tutti::cuda {

// The executor and its kernels are compiled once for each vendor.
#if TUTTI_FOR_AMD
inline constexpr bool kIsAmd = true;
#else
inline constexpr bool kIsAmd = false;
#endif

inline constexpr int kMaxRanks = 64;  // On one host.

// Kernels that move bulk data give each thread 128 registers, for loads in flight. A block of
// kBlockThreads then takes half a multiprocessor.
inline constexpr int kWarpThreads = kIsAmd ? 64 : 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kBlocksPerMultiprocessor = 2;
inline constexpr int kMostBlockThreads = kBlocksPerMultiprocessor * kBlockThreads;
// One-shot kernels have half as many registers, so twice as many of their threads fit.
inline constexpr int kOneShotDensity = 2;
inline constexpr int kMostOneShotThreads = kOneShotDensity * kMostBlockThreads;

inline constexpr int kMaxBlocks = 256;
inline constexpr int kMaxBlockPeers = 2048;  // Blocks times ranks.
inline constexpr int kMaxWarps = 2048;
inline constexpr int kMaxWarpPeers = 8192;  // Warps times ranks.

// Eight bytes of data, each half beside a flag. Only 8-byte stores arrive whole over every link.
struct alignas(16) Line {
  uint32_t low, low_flag, high, high_flag;

  static constexpr Line of(uint64_t value, uint32_t flag) {
    return {uint32_t(value), flag, uint32_t(value >> 32), flag};
  }
  constexpr bool has(uint32_t flag) const { return low_flag == flag && high_flag == flag; }
  constexpr uint64_t value() const { return low | uint64_t{high} << 32; }
};

// Never 0, which is what fresh memory holds.
constexpr uint32_t flag_of(uint32_t sequence) { return sequence | 0x80000000U; }

// What a rank tells each peer at the start of a collective that is not a one-shot. An address is 0
// where the peer cannot reach the buffer.
enum HeaderLine { kStampLine, kInputLine, kOutputLine, kLaunchLine, kHeaderLines };
struct alignas(64) Header {
  Line lines[kHeaderLines];
};
// Headers go round a ring, and so do the stamps of one-shots. A launch ends only when it has every
// peer's for its calls, so two ranks are never more than two launches apart.
inline constexpr int kMaxCallsPerLaunch = 64;
inline constexpr int kCallRing = 2 * kMaxCallsPerLaunch;

// How many one-shots a rank has made, and how many lines they have taken.
struct alignas(8) ExchangeCursor {
  uint32_t calls, lines;
};

// One-shot flags repeat after 2^31 calls, so the trips that end in the last calls of each period
// clear the lines that they have used. That takes them round the whole ring.
#ifndef TUTTI_WIPE_PERIOD
#define TUTTI_WIPE_PERIOD (1U << 24)
#endif
inline constexpr uint32_t kWipePeriod = TUTTI_WIPE_PERIOD;
inline constexpr uint32_t kWipingCalls = kCallRing + kMaxCallsPerLaunch;

// A warp moves data in tiles, of which it has eight in flight. A slot holds whole tiles.
// A tile has two vectors of 16 bytes for each lane.
inline constexpr uint32_t kTileBytes = 2 * 16 * kWarpThreads;
inline constexpr uint32_t kTilesInFlight = 8;
inline constexpr uint32_t kMostPieceBytes = kTilesInFlight * kTileBytes;

// What NVLink or XGMI keeps whole of a warp's store. LL128 puts a flag in each such row.
inline constexpr uint32_t kRowBytes = kIsAmd ? 64 : 128;

// The data in a tile, beside its flags.
constexpr uint32_t tile_payload(Protocol protocol) {
  constexpr uint32_t kFlagBytesOfRows = kTileBytes / kRowBytes * 8;
  return protocol == Protocol::Simple  ? kTileBytes
         : protocol == Protocol::LL128 ? kTileBytes - kFlagBytesOfRows
                                       : kTileBytes / 2;
}

// LL's flags are too short to be told from old data, so it has slots of its own, of one tile each.
// Only so many warps, or lanes of a Send, have them.
inline constexpr int kMostLowLatencyWarps = 64;

// One warp's link with the same warp of one peer, for plans. The peer writes every field.
struct alignas(32) Queue {
  uint64_t filled[2];  // For each slot, the tag of its message. Only Simple uses these.
  uint32_t freed;      // How many of this rank's messages the peer has read.
};

// One lane of Send and Recv with one peer. The peer writes every field.
inline constexpr int kMaxPipeDepth = 8;
inline constexpr int kMaxPipes = 4096;  // Lanes times ranks.
struct Notice {
  Line stamp;
  Line address;  // The sender's buffer, or 0 when the piece is in a slot.
};
struct WakeRequest {
  uint32_t step;
  uint16_t rank;  // Whose gate to open.
  uint16_t gate;  // 0 for none.
};
struct alignas(32) Pipe {
  Notice notices[kMaxPipeDepth];
  uint64_t on_post, on_free;  // A WakeRequest each, stored whole.
  uint32_t freed;
};

// A Send up to this size ends without its Recv, given a free slot.
inline constexpr size_t kLargestBufferedSend = size_t{256} << 10;

// A mailbox starts with its poison: once that word is set, no kernel of the rank starts any work.
// It goes on with a word for each peer and each of its blocks or lanes, which is set while that one
// may touch this rank's user buffers.
inline constexpr uint32_t kLoansAt = 128;

// Where the processes of one host share a GPU, a call is staged in rounds, and small calls share a
// round.
inline constexpr size_t kRoundBytes = size_t{64} << 20;
inline constexpr size_t kSharedRoundSlotBytes = size_t{64} << 10;

// Sizes, and offsets in bytes. "Other" counts the ranks but the owner.
struct Geometry {
  int ranks = 0;
  int blocks = 0;
  int threads = 0;  // Of a block that moves bulk data.
  int pipe_lanes = 0;
  int pipe_depth = 0;
  uint32_t warp_shared_bytes = 0;
  uint32_t cached_tiles = 0;  // Of one slice for one peer, so many leave the slots in the L2 cache.
  uint32_t rotating_warps = 1;  // A power of two: those at which successive calls start.

  uint32_t mailbox_bytes = 0;
  uint32_t finished_at = 0;  // uint64_t[block][peer]: the calls that it has done in place.
  uint32_t queues_at = 0;    // Queue[warp][peer]
  uint32_t pipes_at = 0;     // Pipe[lane][peer]
  uint32_t headers_at = 0;   // Header[call % kCallRing][peer]
  uint32_t stamps_at = 0;    // Line[one-shot % kCallRing][peer]
  uint32_t lines_at = 0;     // Line[peer][ring_lines], for one-shots
  uint32_t ring_lines = 0;   // A power of two.

  uint32_t staging_bytes = 0;
  uint32_t slot_bytes = 0;         // Staging starts with slots[warp][other][2], or with rounds.
  uint32_t low_slots_at = 0;       // The same for LL.
  uint32_t pipe_slots_at = 0;      // [other][lane][pipe_depth], of kMostPieceBytes each
  uint32_t low_pipe_slots_at = 0;  // The same for LL.

  uint32_t state_bytes = 0;  // The State, a scratch piece for each warp, and the rest below.
  uint32_t mirrors_at = 0;   // SlotMirror[network slot]
  uint32_t plans_at = 0;

  constexpr uint32_t in_ring(uint32_t line) const { return line & (ring_lines - 1); }
  // The dynamic shared memory of the bulk and transfer kernels.
  constexpr uint32_t shared_bytes(uint32_t block_threads) const {
    return block_threads / kWarpThreads * warp_shared_bytes;
  }
  constexpr int warps() const { return blocks * threads / kWarpThreads; }
  constexpr int warps_for(Protocol protocol) const {
    return protocol == Protocol::LL && warps() > kMostLowLatencyWarps ? kMostLowLatencyWarps
                                                                      : warps();
  }
  constexpr int low_pipe_lanes() const {
    return pipe_lanes < kMostLowLatencyWarps ? pipe_lanes : kMostLowLatencyWarps;
  }
};

// One Send or Recv. Its pieces are dealt to its lanes in turn, but across the network each piece is
// shared among the lanes.
struct Transfer {
  static constexpr uint16_t kNone = 0xffff;

  std::byte* buffer;
  Stamp stamp;
  uint16_t next;  // The following transfer with the same peer and direction.
  int16_t region;
  uint16_t peer;  // Numbered within the host, unless it is remote.
  uint16_t lanes;
  uint16_t piece_bytes;
  Protocol protocol;
  bool sends;
  bool is_remote;
  uint8_t remote_route;  // Counts those of its rank in the launch.

  constexpr size_t bytes() const { return fields_of(stamp).count; }
};
inline constexpr int kTransferTableSize = 2 * kMaxRanks * kMaxRanks;

// How far one lane of one direction has come. It outlives a kernel that stops to wait.
struct alignas(8) PipeCursor {
  uint64_t offset;  // Within the transfer.
  uint32_t step;
  uint32_t lent_until;  // The step after the last one that lent a user buffer.
  uint16_t transfer;
  bool lent;
};

// The same for a warp that walks a plan.
struct WalkCursor {
  uint32_t call, slice, move_at;
};

struct alignas(8) QueueCounts {
  uint32_t sent, received;
};

// A registered allocation, and where each rank has it mapped.
struct Region {
  uint64_t base;
  uint64_t bytes;
  uint64_t base_for[kMaxRanks];
};
inline constexpr int kMaxRegions = 1024;
inline constexpr int16_t kUnreachable = -1;
inline constexpr int16_t kSameAddress = -2;

// For rank 0's kernel when it works for all.
struct AgentState {
  static constexpr uint32_t kAccepted = 1, kRefused = 2;

  unsigned long long calls;  // Not among those of any State.
  uint32_t verdict;          // On the mandates. 0 between kernels.
  std::byte* inputs[kMaxRanks];
  std::byte* outputs[kMaxRanks];
};

struct ProxyPage;
inline constexpr int kMaxRemoteFlows = 1024;

// The rank's way to other hosts. See gpu_network.h.
struct NetworkState {
  ProxyPage* page;
  std::byte* slots;
  std::byte* piece_slots;
  uint32_t announced;
  uint32_t known_taken;  // What ProxyPage::taken held when it was last read.
  PipeCursor cursors[kMaxRemoteFlows];
};

// Counters live here, not on the CPU, so that graph replays count like any other call.
struct alignas(128) State {
  // Each block has its own copy of these two, so that none changes under a block that starts late.
  ExchangeCursor exchanges[kMaxBlocks];
  uint64_t large_calls[kMaxBlocks];  // The calls that have had a Header.
  unsigned long long calls;
  unsigned long long transfer_groups;
  unsigned long long rounds;
  unsigned long long messages[2][kMaxRanks];  // Recvs from each peer that have ended, and Sends.

  // For launches in passes. The first two gather what a launch's warps wait for.
  unsigned long long awaited_peers;
  uint32_t has_parked;
  uint32_t has_moved;  // Something that a peer of the host may wait for.
  uint32_t progress;
  uint32_t finished_blocks;
  uint32_t ended[kMaxBlocks];

  // By its first call, how many blocks have read a trip of one-shots.
  uint32_t closed_trips[kMaxCallsPerLaunch];

  // By rank and peer. The ranks of one context all use the first one's.
  uint32_t claimed_tiles[kMaxRanks][kMaxRanks];
  uint32_t last_looks[kMaxRanks + 1];  // When a wait for each peer last turned to the Board.
  uint32_t reported;
  uint32_t loans_written_off;
  uint32_t spoiled_stripes[kMaxBlocks];
  AgentState agent;
  NetworkState network;
  QueueCounts queue_counts[kMaxWarpPeers];
  WalkCursor walk_cursors[kMaxWarps];
  PipeCursor pipe_cursors[2][kMaxPipes];
  Transfer transfers[kTransferTableSize];
  Region regions[kMaxRegions];
};

// A stream waits until a gate's word is not 0. Kernels work `open`, and a fault sets `forced`.
struct alignas(4) Gate {
  uint8_t open;
  uint8_t forced;
};
inline constexpr int kRoundGate = 0;
inline constexpr int kGates = 3;
// Successive launches for a group's transfers wait at these two gates in turn. Each kernel closes
// the gate that released it.
constexpr int gate_before_pass(int pass) { return 1 + pass % 2; }

// The same for a stream that closes the gate itself, which takes a write of 32 bits.
struct alignas(8) WideGate {
  uint32_t open;
  uint32_t forced;
};

// A collective that a rank's stream leaves to rank 0's kernel.
struct Mandate {
  Stamp stamp;
  std::byte* input;  // This and the next are rank 0's addresses.
  std::byte* output;
  WideGate given, done;
};

// In the call number of a wait for signals, beside the count that it waits for.
inline constexpr uint64_t kSignalWaitMark = uint64_t{1} << 62;

struct WaitNote {
  uint64_t id;  // Changes when the rank moves on.
  uint64_t call_number;
  Stamp stamp;
  Collective kind;
};

struct MismatchNote {
  uint64_t call_number;
  Stamp stamp, peer_stamp;
  uint32_t peer;
  uint32_t written;
};

// What becomes of a kernel that has failed.
enum class Verdict : uint32_t { Hold, Release, Trap };

struct alignas(128) RankBoard {
  uint32_t failed;     // The abort word.
  uint32_t abandoned;  // Abort has returned: leave the buffers alone.
  Verdict verdict;
  uint32_t has_failing_kernel;  // Such a kernel keeps setting this, and the CPU clears it.
  Gate gates[kGates];
  uint32_t progress;   // Counts the times that a kernel in passes has written to its peers.
  uint64_t rounds;     // Those that the rank has staged.
  uint64_t calls;      // Likewise.
  uint64_t parked_on;  // The peers for which its stream waits at parked_gate.
  uint32_t parked_gate;
  Mandate mandate;
  WaitNote wait;
  MismatchNote mismatch;
  uint8_t absent[kMaxRanks];  // A spinning kernel keeps setting these, and the CPU clears them.
  uint32_t stopped;  // Ends the waits of the program's own kernels, as an ncclDevComm's abort flag.
};

struct Board {
  uint32_t tripped;  // Set by every failing kernel, so that the CPU looks for the reason.
  uint64_t delegated_calls;
  uint32_t agent_at_work;  // Set while rank 0's kernel may touch the others' buffers.
  alignas(128) uint64_t ballot;
  RankBoard ranks[kMaxRanks];
};

}  // namespace tutti::cuda
