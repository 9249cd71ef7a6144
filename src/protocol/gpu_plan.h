// A Plan as the kernel reads it, and how a call's data is cut among the warps that walk it.
//
// Every warp walks the whole plan of one channel, on its own piece of each part and with its own
// queues to the same warp of each peer. So warps never wait for each other, except that the pieces
// of a channel's warps cross the network as one message.
#pragma once

#include "protocol/gpu_memory.h"

namespace tutti::cuda {

// A channel's code is this head, and then each move followed by its operands.
struct alignas(16) PlanHead {
  uint32_t end;  // Of the last move, in entries of 16 bytes.
  uint16_t parts;
  uint16_t links;  // To and from the network, on the channel that has the most.
  uint16_t root;
  uint8_t algorithm;
};

// One step that combines, or several steps of a phase that copy from one sort of place, whose loads
// are then in flight together. The sources come first.
struct alignas(16) MoveCode {
  uint8_t sources, operands;
  bool combines, completes;
};

enum class Place : uint8_t { Input, Output, FromPeer, ToPeer, FromNetwork, ToNetwork };

struct alignas(16) OperandCode {
  uint16_t part;
  uint16_t index;  // A segment, a peer of the host, or a link to the network.
  // Which of a link's messages in each slice this is, and how many those are.
  uint16_t message, messages;
  Place place;
  uint8_t step;                   // Within the move.
  uint8_t first_target, targets;  // Those of a source's step.
  uint8_t halvings;               // What Avg does to a source. See average_shift.
};
inline constexpr size_t kPlanEntryBytes = 16;
static_assert(sizeof(OperandCode) == kPlanEntryBytes);

inline constexpr size_t kPartUnit = 256;

// A segment is cut into channels, each of those into parts, and each part into slices of one piece
// for each warp of the channel.
struct Slicing {
  size_t segment_bytes, part_bytes;
  uint32_t parts, warps, piece_bytes;

  constexpr uint32_t slice_bytes() const { return warps * piece_bytes; }

  // Up to `most` bytes from `offset` within a part, as a range of the segment.
  constexpr ByteRange range(uint32_t channel, uint32_t part, size_t offset, size_t most) const {
    const size_t part_at = (channel * parts + part) * part_bytes;
    const size_t end = part_at + part_bytes < segment_bytes ? part_at + part_bytes : segment_bytes;
    const size_t start = part_at + offset;
    const size_t left = end > start ? end - start : 0;
    return {start, left < most ? left : most};
  }

  // The bytes of the channel's first part, which is its largest, from `offset` on.
  constexpr size_t bytes_left(uint32_t channel, size_t offset) const {
    return range(channel, 0, offset, SIZE_MAX).bytes;
  }
  // A barrier has no data, and still needs its messages.
  constexpr bool has_work(uint32_t channel, size_t offset) const {
    return (channel == 0 && offset == 0) || bytes_left(channel, offset) > 0;
  }
};

// A plan of up to three phases among a few ranks of one host, which a kernel has unrolled. It
// scatters pieces of the input, gets a piece of its own to share, and gathers pieces into the
// output. Column p is the piece that goes to rank p or comes from it.
inline constexpr int kMostUnrolledRanks = 8;
struct Phases {
  // Its own piece is in the input, or one rank sends it, or all ranks' terms add up to it.
  enum class Middle : uint8_t { None, Load, Relay, Combine };

  size_t segment_bytes, first_part_bytes;
  uint32_t parts, input_segments, output_segments;  // Four bits for each column.
  uint8_t loads, stores;                            // A bit for each column.
  uint8_t scatters, terms, shares, gathers;         // A bit for each peer.
  Middle middle;
  bool gathers_late;    // What it gathers answers what it has scattered, so the next slice goes out
                        // first.
  uint8_t is_two_shot;  // 1 if a slice has two messages for each peer, and not one.
};

// That kernel holds a whole slice in registers.
constexpr uint32_t most_unrolled_tiles(int ranks) { return ranks > 4 ? 1 : ranks > 2 ? 2 : 4; }

// Between GPUs, borrowing the peers' buffers takes longer than that kernel needs for a short call.
constexpr bool is_too_short_to_borrow(Pattern pattern, size_t segment_bytes, int ranks) {
  const size_t segments = pattern.scatters || pattern.gathers ? size_t(ranks) : 1;
  return ranks <= kMostUnrolledRanks && segments * segment_bytes < size_t{2} << 20;
}

// A piece of this size fits into 2 to this power tiles.
constexpr uint32_t tile_shift_of(uint32_t piece_bytes, Protocol protocol) {
  const uint32_t tile = tile_payload(protocol);
  return uint32_t(piece_bytes > tile) + uint32_t(piece_bytes > 2 * tile) +
         uint32_t(piece_bytes > 4 * tile);
}

// A warp's shared memory holds the move at hand, and two tables.
inline constexpr uint32_t kWarpHeadBytes = 384;
inline constexpr uint32_t kQueueEntryBytes = 12;    // For each rank of the host.
inline constexpr uint32_t kOperandEntryBytes = 32;  // For each operand of the largest move.
inline constexpr uint32_t kMostSharedBytes = 48 << 10;

// Spreads the bits of a call's number and stamp. A message's tag is this plus its number, so it
// matches neither an older message, nor one of another call, nor data that was left in the slot.
constexpr uint64_t tag_of(uint64_t salt, uint64_t call, Stamp stamp) {
  uint64_t bits = (salt + call) * 0x9e3779b97f4a7c15U ^ uint64_t(as_plain_bytes(stamp));
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
  return bits ^ bits >> 32;
}

}  // namespace tutti::cuda
