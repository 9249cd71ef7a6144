// Enqueues the kernels for some calls of ranks that share a context, on one stream.
#pragma once

#include <span>

#include "base/call.h"
#include "cuda/setup/context.h"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

class Encoder;

struct RankCalls {
  const Encoder* encoder;
  std::span<const Call* const> calls;
};

// The ranks have made the same calls, in the same order.
void launch_collectives(const Context& context, std::span<const RankCalls> ranks, CUstream stream);

// Every rank has at least one Send or Recv.
void launch_transfers(const Context& context, std::span<const RankCalls> ranks, CUstream stream);

// Holds the stream until the gate opens.
void wait_at_gate(const View& view, int rank, int gate, CUstream stream);

}  // namespace tutti::cuda
