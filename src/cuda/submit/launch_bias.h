// The last step of RCCL's all-reduce with a bias.
#pragma once

#include "cuda/submit/executor.h"

namespace tutti::cuda {

// The all-reduce is already in the call's stream.
void launch_bias(GpuExecutor& executor, const Call& call);

}  // namespace tutti::cuda
