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

// Followed by a line for each operand: the sources' addresses, then the targets'.
struct Order {
  uint32_t bytes = 0;
  uint32_t divisor = 1;
  uint16_t sources = 0, targets = 0;
  OrderKind kind = OrderKind::End;
  DataType type = DataType::Uint8;
  ReduceOp op = ReduceOp::Sum;
  uint8_t padding = 0;

  constexpr bool scales() const {
    return kind == OrderKind::Scale || kind == OrderKind::ScaleByAddress;
  }
  constexpr uint32_t operands() const { return sources + targets + uint32_t(scales()); }
};
inline constexpr uint32_t kOrderLines = 2;
static_assert(sizeof(Order) == kOrderLines * sizeof(uint64_t));

// A step's other targets share two slots, however many peers it sends to.
constexpr uint32_t most_operands(int ranks) {
  return uint32_t(ranks < kMaxOrderSources ? ranks : kMaxOrderSources) + 3;
}

// A line's flag tells the laps of its ring apart. The ring's length is a power of two.
constexpr uint32_t flag_at(uint32_t position, uint32_t ring_lines) {
  return flag_of(position / ring_lines);
}

struct Desk {
  alignas(64) uint32_t ticket;  // The proxy clears it.
  struct alignas(64) Progress {
    uint32_t position;  // In the block's ring, after the last order that it has finished.
    uint32_t
        abandoned;  // The proxy has gone. Each block has its own, as reads of one line queue up.
  } blocks[kMaxRelayBlocks];
};

}  // namespace tutti::cuda
