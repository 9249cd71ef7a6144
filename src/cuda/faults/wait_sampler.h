// Kernels keep no times, but one that has waited a tenth of a millisecond keeps marking the Board.
// So one thread of the process looks at random moments whether each rank's GPU waits for a peer.
#pragma once

#include <functional>
#include <memory>

#include "control/statistics.h"
#include "cuda/faults/watch.h"

namespace tutti::cuda {

// While it lives, the rank's waits are sampled.
class SampledRank {
 public:
  // Time for which `is_timed_elsewhere` holds is left out, as the proxy has counted it.
  SampledRank(Watch& watch, Statistics& statistics, std::function<bool()> is_timed_elsewhere);
  SampledRank(const SampledRank&) = delete;
  SampledRank& operator=(const SampledRank&) = delete;
  ~SampledRank();

 private:
  class Sampler;

  // The sample stands for all the time since `from`. Says whether the GPU has been seen at work.
  bool sample(Nanoseconds from, Nanoseconds now) noexcept;

  Watch& watch_;
  Statistics& statistics_;
  const std::function<bool()> is_timed_elsewhere_;
  uint64_t calls_seen_ = 0;
  std::optional<TimelineEvent> wait_;  // The one that is being recorded.
  std::shared_ptr<Sampler> sampler_;
};

}  // namespace tutti::cuda
