#pragma once

#include <vector>

#include "control/executor.h"

namespace tutti::cuda {

// Enqueues a group's one-sided calls, each rank's in their order, and empties the list. Their
// executors have begun submitting.
void launch_one_sided(std::vector<const Task*>& tasks);

}  // namespace tutti::cuda
