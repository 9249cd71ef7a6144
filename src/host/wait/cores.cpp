#include "host/wait/cores.h"

#include <sched.h>

#include <algorithm>

namespace tutti::host {

// All of this is a hint, so nothing is ordered. A wrong answer only changes when a wait sleeps.
YieldOutcome yield_core(const Segment& segment, int rank, Instant now) noexcept {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const int core = sched_getcpu() + 1;
  std::atomic<int>& own_core = segment.state(rank).core;
  if (own_core.load(kRelaxed) != core) own_core.store(core, kRelaxed);

  auto& cores = segment.common().cores;
  CommonState::Core& shared = cores[size_t(core) % cores.size()];
  shared.last_to_yield.store(rank, kRelaxed);
  shared.last_yield.store(now, kRelaxed);
  sched_yield();
  if (shared.last_to_yield.load(kRelaxed) != rank) {
    return {Yield::Harmless, std::max(now, shared.last_yield.load(kRelaxed))};
  }

  for (int peer = 0; peer < int(segment.geometry().ranks); ++peer) {
    const RankState& state = segment.state(peer);
    if (peer != rank && state.core.load(kRelaxed) == core && state.asleep.load(kRelaxed) == 0) {
      return {Yield::Futile, now};
    }
  }
  return {Yield::Harmless, now};
}

void YieldRecord::note(Instant start, Instant end) noexcept {
  if (end - start < kSlowYieldTime) return;
  const auto pause =
      std::min<Instant::duration>((end - start) * kPausePerSlowYield, kMaxYieldPause);
  paused_until_ = start < wary_until_ ? end + pause : end;
  wary_until_ = paused_until_ + pause;
}

}  // namespace tutti::host
