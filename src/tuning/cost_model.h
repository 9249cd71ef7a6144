// The alpha-beta model: latencies on the longest path, plus bytes through the busiest link.
#pragma once

#include "tuning/choice.h"
#include "tuning/cluster.h"

namespace tutti {

// What a search may choose from.
struct Freedom {
  ProtocolSet protocols = ProtocolSet().set();
  int fewest_channels = 1;
  int most_channels = kMostChannels;
  size_t least_chunk_bytes = size_t{128} << 10;
  size_t most_chunk_bytes = kMostChunkBytes;
  size_t most_bytes_of_all_chunks = SIZE_MAX;
};

struct Prediction {
  Choice choice;
  double seconds = 0;
};

// In all of these the algorithm must implement the collective.
double predict_seconds(const Cluster& cluster, const Choice& choice, Collective kind,
                       size_t segment_bytes) noexcept;
// The algorithm's best protocol, channels and chunk.
Prediction predict_best(const Cluster& cluster, Algorithm algorithm, Collective kind,
                        size_t segment_bytes, const Freedom& freedom = {}) noexcept;
// The best of several algorithms.
Prediction predict_winner(const Cluster& cluster, AlgorithmSet entrants, Collective kind,
                          size_t segment_bytes, const Freedom& freedom = {}) noexcept;

// One message to the farthest peer.
double predict_transfer_seconds(const Cluster& cluster, size_t bytes) noexcept;

}  // namespace tutti
