// One rank's calls in a group, and their way onto the GPU.
#pragma once

#include <span>
#include <vector>

#include "base/call.h"
#include "driver/capture.h"

namespace tutti::cuda {

class GpuExecutor;

// A group's collectives and its transfers take separate lanes, one after the other.
struct Lane {
  GpuExecutor* executor = nullptr;
  int rank = 0;  // Within its island.
  bool is_transfers = false;
  bool has_met = false;
  std::vector<const Call*> calls;  // Those not launched yet.
  std::vector<driver::Stream> streams;
  driver::Capture capture;
};

// The first calls of a lane.
struct Portion {
  Lane* lane;
  size_t calls;
};

// Launches the portions together on `stream`, after each rank's previous operation, and takes them
// off their lanes. All are transfers, or equally many collectives. The context must be current.
// A fault that is known by now is thrown, and then nothing is launched.
void launch_portions(std::span<const Portion> portions, driver::Stream stream,
                     const driver::Capture& capture, bool are_of_one_thread);

}  // namespace tutti::cuda
