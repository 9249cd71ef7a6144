// Enqueues the kernels for some calls of ranks that share a context, on one stream.
#pragma once

#include <span>

#include "base/call.h"
#include "cuda/rank/context.h"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

class Encoder;

struct RankCalls {
  const Encoder* encoder;
  std::span<const Call* const> calls;
};

struct LaunchSite {
  const Context& context;
  driver::Stream stream;
  bool is_captured;
  uint64_t fellows;  // As in View.

  View view_of(const Encoder& lead) const noexcept;
  // Makes the stream wait until the gate opens.
  void wait_at_gate(const Encoder& lead, int gate) const;
};

// The ranks have made the same calls, in the same order.
void launch_collectives(const LaunchSite& site, std::span<const RankCalls> ranks);

// Every rank has at least one Send or Recv.
void launch_transfers(const LaunchSite& site, std::span<const RankCalls> ranks);

}  // namespace tutti::cuda
