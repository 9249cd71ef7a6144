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

  // The first takes the marks that were left since the previous sample. The second takes those of
  // the moment since then, and stands for all the time since the previous sample. Both say whether
  // they saw a wait.
  bool clear_marks(Nanoseconds previous, Nanoseconds now) noexcept;
  bool sample(Nanoseconds previous, Nanoseconds now) noexcept;
  bool sees_wait(Nanoseconds now) noexcept;
  void add_wait(Nanoseconds from, Nanoseconds until) noexcept;
  void end_event() noexcept;

  Watch& watch_;
  Statistics& statistics_;
  const std::function<bool()> is_timed_elsewhere_;
  uint64_t calls_seen_ = 0;
  std::optional<uint64_t> calls_at_clearing_;  // Where clear_marks() saw a wait.
  WaitNote wait_{};                            // The latest that was seen.
  Nanoseconds first_seen_ = 0;
  Nanoseconds counted_until_ = 0;
  std::optional<TimelineEvent> event_;
  std::shared_ptr<Sampler> sampler_;
};

}  // namespace tutti::cuda
