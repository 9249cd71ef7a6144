// How a rank's proxy thread directs its kernel where a communicator spans several hosts.
//
// The mailbox is then in host memory. It holds a Desk, and a ring of Lines for each block. The
// kernel announces a ticket, and each block follows the orders in its ring until one ends it.
#pragma once

#include "protocol/gpu_memory.h"

namespace tutti::cuda {

inline constexpr int kMaxRelayedRanks = 16384;
inline constexpr int kMaxOrderSources = 2048;

enum class OrderKind : uint8_t {
  Combine,
  Average,
  Scale,           // A last operand is the factor,
  ScaleByAddress,  // or where to find it.
  Spoil,
  End,
};

// Followed by a line for each operand: the sources' addresses, the targets', any factor, a flagged
// slot and its twin for each message to unpack first, and the flagged slots into which to pack the
// last target afterwards.
struct Order {
  uint32_t bytes = 0;
  uint16_t divisor = 1;
  uint16_t sources = 0, targets = 0;
  uint8_t unpacks = 0, packs = 0;
  OrderKind kind = OrderKind::End;
  DataType type = DataType::Uint8;
  ReduceOp op = ReduceOp::Sum;
  Protocol protocol = Protocol::Simple;

  constexpr bool scales() const {
    return kind == OrderKind::Scale || kind == OrderKind::ScaleByAddress;
  }
  constexpr uint32_t factor_at() const { return sources + targets; }
  constexpr uint32_t unpacks_at() const { return factor_at() + uint32_t(scales()); }
  constexpr uint32_t packs_at() const { return unpacks_at() + 2 * unpacks; }
  constexpr uint32_t operands() const { return packs_at() + packs; }
};
inline constexpr uint32_t kOrderLines = 2;
static_assert(sizeof(Order) == kOrderLines * sizeof(uint64_t));

// A step's other targets share two slots, however many peers it sends to. A peer of the island may
// add three for flagged slots.
constexpr uint32_t most_operands(int ranks) {
  return uint32_t(ranks < kMaxOrderSources ? ranks : kMaxOrderSources) + 3 +
         3 * uint32_t(ranks < kMaxRanks ? ranks : kMaxRanks);
}

// A line's flag tells the laps of its ring apart. The ring's length is a power of two.
constexpr uint32_t flag_at(uint32_t position, uint32_t ring_lines) {
  return flag_of(position / ring_lines);
}

struct Desk {
  alignas(64) uint32_t ticket;  // The proxy clears it.
  struct alignas(64) Progress {
    uint32_t position;  // In the block's ring, after the last order that it has finished.
    // The proxy has gone. Each block has its own, as reads of one line queue up.
    uint32_t abandoned;
  } blocks[kMaxRelayBlocks];
};

}  // namespace tutti::cuda
