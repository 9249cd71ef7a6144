// The tuner for a GPU executor: what it tells the cost model, and how choices are made to fit.
#pragma once

#include "control/island.h"
#include "cuda/rank/placement.h"
#include "tuning/tuner.h"

namespace tutti::cuda {

// All ranks call this together. `fabric` lacks only what follows from the memory's layout.
Tuner agree_on_gpu_tuner(Session& whole, Fabric fabric, const Placement& placement,
                         const Geometry& geometry, const Settings& settings);

}  // namespace tutti::cuda
