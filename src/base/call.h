#pragma once

#include "base/types.h"

namespace tutti {

// The most that one call may move per segment: 1 TiB.
inline constexpr size_t kMaxSegmentBytes = (size_t{1} << 40) - 1;

// PreMulSum's factor. A rank multiplies its own input by it and rounds to the element type.
struct Scalar {
  uint64_t value = 0;       // The element's bits in the low bytes, or its address.
  bool by_address = false;  // Read when the call runs.
};

// Makes a Send a put or a bare signal, which the peer need not receive, and a Recv a wait for
// signals.
struct OneSided {
  static constexpr int kSignalsPerContext = 1 << 16;

  union {
    uint64_t offset = 0;  // Of a put, in bytes.
    uint64_t awaited_signals;
  };
  uint32_t window = 0;  // By the order of registration, from 1. 0 for a bare signal.
  int32_t signal = -1;  // Which of the pair's counters; -1 in any other call.
};

// One rank's part in one operation, with its arguments already checked. A buffer that the rank
// does not use is null. Only Send, Recv and Barrier may have a count of 0.
struct Call {
  Collective kind = Collective::Barrier;
  DataType type = DataType::Uint8;
  ReduceOp op = ReduceOp::Sum;
  int root = 0;  // The peer, for Send and Recv; 0 where a call has neither.
  const void* input = nullptr;
  void* output = nullptr;  // For a put on a GPU, its place in the peer's window.
  size_t count = 0;        // Elements per segment, as NCCL counts them.
  Scalar scalar;
  void* stream = nullptr;
  OneSided one_sided{};
  const void* bias = nullptr;  // RCCL's: a segment that this rank then combines with its output.

  constexpr bool is_one_sided() const noexcept { return one_sided.signal >= 0; }
  constexpr size_t segment_bytes() const noexcept { return count * width_of(type); }
  // A bias is neither scaled nor averaged.
  constexpr ReduceOp bias_op() const noexcept {
    return op == ReduceOp::Avg || op == ReduceOp::PreMulSum ? ReduceOp::Sum : op;
  }
};

}  // namespace tutti
