// A benchmark as NCCL calls.
#pragma once

#include "bench/library.h"
#include "bench/workload.h"

namespace tutti::cli::bench {

// One rank's arguments, worked out before the clock starts.
struct Arguments {
  int rank = 0;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  ncclRedOp_t op = ncclSum;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  ncclWindow_t window = nullptr;  // Of the output, if sendrecv is to use puts.
  const std::byte* window_start = nullptr;
};

void issue_call(const Library& library, const Workload& workload, const Arguments& arguments);

}  // namespace tutti::cli::bench
