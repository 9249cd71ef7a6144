#pragma once

#include "tuning/cluster.h"

namespace tutti {

// Within one host the executors pipeline a call themselves, so only the algorithm matters.
double one_host_seconds(const Cluster& cluster, Algorithm algorithm, Protocol protocol,
                        Collective kind, size_t segment_bytes) noexcept;

}  // namespace tutti
