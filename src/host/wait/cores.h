// Which ranks share a core, so that a wait can tell whether yielding does any good.
//
// sched_yield may pass over threads outside the caller's scheduling group, above all on a busy
// machine. Each container is a group, and so is each session; MPICH's mpirun starts one per rank.
#pragma once

#include <chrono>

#include "host/segment.h"

namespace tutti::host {

using Instant = std::chrono::steady_clock::time_point;

enum class Yield : uint8_t {
  Harmless,  // Another rank had a turn, or none wants this core.
  Futile,    // A rank that is awake on this core did not get it.
};

struct YieldOutcome {
  Yield effect;
  Instant last_yield;  // Of any rank on this core. Since then, something else has had it.
};
YieldOutcome yield_core(const Segment& segment, int rank, Instant now) noexcept;

// On a busy machine a yield gives another program a whole time slice, while a sleeper runs as soon
// as it is woken. So after slow yields, waits sleep at once for a while. One alone does not count:
// an idle machine has those too, and sleeping is slower there.
class YieldRecord {
 public:
  bool pays(Instant now) const noexcept { return now >= paused_until_; }
  void note(Instant start, Instant end) noexcept;

 private:
  Instant paused_until_;
  Instant wary_until_;
};

}  // namespace tutti::host
