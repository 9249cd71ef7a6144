// Finds the shape that the unrolled kernel has built in.
#pragma once

#include <optional>

#include "protocol/gpu_plan.h"
#include "schedule/plan.h"

namespace tutti::cuda {

// Gives nothing if a plan of one host has another shape. The segment's size is left to the call.
std::optional<Phases> phases_of(const Plan& plan, int rank, int ranks);

}  // namespace tutti::cuda
