// The memory through which GPU ranks meet, as kernels and the CPU both see it.
//
// Each rank has a State that only its own kernels use, and a mailbox and staging area that its
// peers write to. A rank polls only its own mailbox, so waiting never crosses a link. All ranks
// share one Board in host memory, which is too slow for anything but faults and long waits.
#pragma once

#include "protocol/stamp.h"

namespace tutti::cuda {

inline constexpr int kMaxRanks = 64;  // On one host.

// No block takes more than half a multiprocessor's registers. Bulk loops spend them on loads in
// flight, and the one-shot kernel on threads.
inline constexpr int kBlocksPerMultiprocessor = 2;
inline constexpr int kBlockThreads = 256;
inline constexpr int kOneShotThreads = 512;

// A channel is one block on every rank. Channels never wait for each other.
inline constexpr int kMaxChannels = 256;
inline constexpr int kMaxChannelPeers = 2048;  // Channels times ranks.
inline constexpr int kMaxRelayBlocks = 32;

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

// Flags repeat after 2^31 calls, so a channel wipes its lines twice as often. The first wipe comes
// early, so that every test run goes through it.
inline constexpr uint32_t kWipePeriod = 1U << 30;
inline constexpr uint32_t kFirstSequence = kWipePeriod - 100;

// What a rank tells each peer at the start of a collective. An address is 0 where the peer cannot
// reach the buffer.
enum HeaderLine { kStampLine, kInputLine, kOutputLine, kHeaderLines };
struct alignas(64) Header {
  Line lines[kHeaderLines];
};

// One channel's queues with one peer, for schedules. The peer writes both counts.
struct Queue {
  uint32_t posted;  // Its messages in this rank's slots.
  uint32_t freed;   // This rank's messages that it has read.
};

// One lane of Send and Recv with one peer. The peer writes every field.
inline constexpr int kMaxPipeDepth = 8;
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
// It goes on with one word per channel and peer, set while that peer may touch this rank's
// user buffers.
inline constexpr uint32_t kLoansAt = 128;

// Where processes share a GPU, a call is staged in rounds, and small calls share a round.
inline constexpr size_t kRoundBytes = size_t{64} << 20;
inline constexpr int kMaxCallsPerRound = 64;
inline constexpr int kRoundRing = 2 * kMaxCallsPerRound;  // How far ranks can be apart.
inline constexpr size_t kSharedRoundSlotBytes = size_t{64} << 10;

struct Geometry {
  int ranks = 0;
  int channels = 0;
  uint32_t mailbox_bytes = 0;
  uint32_t queues_at = 0;   // Queue[channel][peer]
  uint32_t pipes_at = 0;    // Pipe[peer][lane]
  uint32_t headers_at = 0;  // Header[channel][parity][peer], or [round % kRoundRing][peer]
  uint32_t lines_at = 0;    // Line[channel][parity][peer][lines_per_slot]
  uint32_t lines_per_slot = 0;
  uint32_t staging_bytes = 0;
  uint32_t slot_bytes = 0;  // Staging starts with [channel][peer][kQueueDepth] slots, or rounds.
  uint32_t flagged_at = 0;  // The same again for LL and LL128, and all 0 between calls.
  uint32_t flagged_bytes = 0;
  uint32_t flagged_slot_bytes = 0;
  uint32_t pipe_slots_at = 0;  // [other peer][lane][pipe_depth]
  uint32_t pipe_slot_bytes = 0;
  int pipe_lanes = 0;
  int pipe_depth = 0;
};

// One Send or Recv.
struct Transfer {
  static constexpr uint16_t kNone = 0xffff;

  std::byte* buffer;
  uint64_t bytes;
  uint16_t next;  // The following transfer with the same peer and direction.
  int16_t region;
  uint8_t peer;
  uint8_t lanes;
  bool sends;
  bool is_float;
};
inline constexpr int kTransferTableSize = 2 * kMaxRanks * kMaxRanks;

// How far one lane of one direction has come. It outlives a kernel that stops to wait.
struct PipeCursor {
  uint32_t step;
  uint32_t lent_until;  // The step after the last one that lent a user buffer.
  uint64_t messages;
  uint64_t done_bytes;
  uint16_t transfer;
  bool lent;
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

inline constexpr size_t kStateBytes = size_t{2} << 20;
inline constexpr size_t kProgramBytes = size_t{1} << 20;

// Where staging is in host memory, the pairs that do have peer access use this instead.
struct DirectPairs {
  std::byte* staging;
  uint64_t peers;
};

// For rank 0's kernel when it works for all.
struct AgentState {
  static constexpr uint32_t kAccepted = 1, kRefused = 2;

  unsigned long long calls;  // Not among those of any State.
  uint32_t verdict;          // On the mandates. 0 between kernels.
  std::byte* inputs[kMaxRanks];
  std::byte* outputs[kMaxRanks];
};

// For blocks that follow a proxy's orders.
struct RelayState {
  uint32_t positions[kMaxRelayBlocks];  // In their rings.
  uint32_t ended[kMaxRelayBlocks];      // In an earlier pass.
  // Of a whole launch, in the state of its first rank.
  unsigned long long last_busy;
  uint32_t busy_blocks;
  uint32_t has_parked;
};

// Counters live here, not on the CPU, so that graph replays count like any other call.
struct State {
  uint32_t sequences[kMaxChannels];  // From kFirstSequence.
  unsigned long long calls;
  unsigned long long transfer_groups;
  unsigned long long rounds;
  unsigned long long awaited_peers;  // Gathers a launch's parked lanes.
  uint32_t finished_blocks;
  // By rank and peer. The ranks of one context all use the first one's.
  uint32_t claimed_tiles[kMaxRanks][kMaxRanks];
  uint32_t reported;
  uint32_t loans_written_off;
  uint32_t spoiled_stripes[kMaxChannels];
  DirectPairs direct;
  AgentState agent;
  RelayState relay;
  uint32_t sent[kMaxChannelPeers];
  uint32_t received[kMaxChannelPeers];
  PipeCursor cursors[2][kMaxChannelPeers];
  Transfer transfers[kTransferTableSize];
  Region regions[kMaxRegions];
  alignas(16) std::byte programs[kProgramBytes];
};
static_assert(sizeof(State) <= kStateBytes);

// A stream waits until a gate's word is not 0. Kernels work `open`; `forced` is never cleared.
struct alignas(4) Gate {
  uint8_t open;
  uint8_t forced;
};
inline constexpr int kRoundGate = 0;
inline constexpr int kGates = 3;
// Passes over a group's transfers take turns with two gates: each closes the one that it came by.
constexpr int gate_before_pass(int pass) { return 1 + pass % 2; }

// The same for a stream that closes the gate itself, which takes a write of 32 bits.
struct alignas(8) WideGate {
  uint32_t open;
  uint32_t forced;
};

// A collective that a rank's stream leaves to rank 0's kernel. The addresses are rank 0's.
struct Mandate {
  static constexpr uint32_t kGivenFloats = 2;

  Stamp stamp;
  std::byte* input;
  std::byte* output;
  WideGate given, done;
};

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

struct alignas(128) RankBoard {
  uint32_t failed;     // The abort word.
  uint32_t abandoned;  // Abort has returned: leave the buffers alone.
  Gate gates[kGates];
  uint64_t rounds;     // Those that the rank has staged.
  uint64_t calls;      // Likewise.
  uint64_t parked_on;  // The peers for whose transfers it waits at parked_gate.
  uint32_t parked_gate;
  Mandate mandate;
  WaitNote wait;
  MismatchNote mismatch;
  uint8_t absent[kMaxRanks];  // A spinning kernel keeps setting these, and the CPU clears them.
};

struct Board {
  uint32_t tripped;  // Set before any failing kernel ends, so the error is known by then.
  uint64_t delegated_calls;
  uint32_t agent_at_work;  // Set while rank 0's kernel may touch the others' buffers.
  alignas(128) uint64_t ballot;
  RankBoard ranks[kMaxRanks];
};

}  // namespace tutti::cuda
