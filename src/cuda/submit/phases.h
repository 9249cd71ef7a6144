// Finds the shape that the unrolled kernel has built in.
#pragma once

#include <optional>

#include "base/call.h"
#include "protocol/gpu_plan.h"
#include "schedule/plan.h"

namespace tutti::cuda {

// Gives nothing if a plan of one host has another shape. The sizes are left to the call.
std::optional<Phases> phases_of(const Plan& plan, int rank, int ranks);

// With a call's sizes, and without the copies that it makes needless by being in place.
Phases phases_for_call(Phases phases, const Call& call, size_t part_bytes) noexcept;

}  // namespace tutti::cuda
