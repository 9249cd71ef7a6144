// How far the executor trusts AMD's GPUs, on which it has never run.
#pragma once

#include "control/island.h"
#include "cuda/memory/arena.h"
#include "cuda/rank/context.h"

namespace tutti::cuda {

// Turns off the paths that count on more than HIP promises.
Settings settings_for_amd(Settings settings);

// Once in a job's process of rank 0, and at INFO for every communicator.
void warn_of_untried_hardware(const Session& session);

// All of an island's ranks run a small all-reduce with each protocol, and compare the results with
// the CPU's. Says whether LL128 may be used, and throws if another fails. The arena must be
// settled, and its states are to be allocated anew.
bool try_protocols(Island& island, const Context& context, Arena& arena, const Placement& placement,
                   bool links_keep_rows_whole);

}  // namespace tutti::cuda
