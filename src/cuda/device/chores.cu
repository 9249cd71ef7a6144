// Small kernels that move no call's data.
#include "cuda/device/failure.cuh"

namespace tutti::cuda {

extern "C" __global__ void tutti_upload(const __grid_constant__ Upload argument) {
  const auto& upload = TUTTI_IN_PLACE(argument);
  for (uint32_t i = threadIdx.x; i < upload.count; i += blockDim.x) {
    upload.target[i] = upload.words[i];
  }
}

extern "C" __global__ void tutti_test_peers(const __grid_constant__ PeerTest argument) {
  const auto& test = TUTTI_IN_PLACE(argument);
  if (test.targets[threadIdx.x] == nullptr) return;
  store_relaxed(*test.targets[threadIdx.x], load_relaxed(*test.sources[threadIdx.x]));
  fence(true);
}

extern "C" __global__ void tutti_end_hold(const __grid_constant__ EndHold argument) {
  const auto& end = TUTTI_IN_PLACE(argument);
  if (end.traps) __trap();
  if (end.board == nullptr || load_relaxed(end.board->abandoned) != 0) return;
  fill_with_nan(end.output, end.bytes, end.type, gridDim.x, blockIdx.x);
}

}  // namespace tutti::cuda
