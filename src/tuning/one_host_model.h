#pragma once

#include "tuning/cluster.h"

namespace tutti {

// Whether a call through slots runs on the GPU's unrolled kernel, which is the quicker one.
bool gpus_unroll(Algorithm algorithm, Protocol protocol, Medium medium, int ranks) noexcept;

// Within one host the executors pipeline a call themselves, so only the algorithm matters.
double one_host_seconds(const Cluster& cluster, Algorithm algorithm, Protocol protocol,
                        Collective kind, size_t segment_bytes) noexcept;

}  // namespace tutti
