// Cuts a launch's one-shots into trips, and gives each call its warps and lines. See channel.cuh.
#pragma once

#include <span>

#include "protocol/gpu_launch.h"

namespace tutti::cuda {

struct OneShotGrid {
  uint32_t blocks, threads;
};

// Completes one rank's works.
OneShotGrid deal_one_shots(std::span<Work> works, const Geometry& geometry) noexcept;

}  // namespace tutti::cuda
