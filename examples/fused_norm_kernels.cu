#include "fused_norm.h"

namespace {

__device__ float sum_over_block(float value) {
  __shared__ float of_warps[kNormThreads / 32];
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  __syncthreads();  // The previous row's sums have been read.
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (const float each : of_warps) sum += each;
  return sum;
}

template <typename SumAt>
__device__ void add_and_normalize(const NormArguments& given, SumAt sum_at) {
  for (int row = int(blockIdx.x); row < given.rows; row += int(gridDim.x)) {
    const size_t first = size_t(row) * given.width;
    float squares = 0;
    for (int column = int(threadIdx.x); column < given.width; column += kNormThreads) {
      const float value = given.residual[first + column] += sum_at(first + column);
      squares += value * value;
    }
    const float scale = 1 / sqrtf(sum_over_block(squares) / float(given.width) + kEpsilon);
    for (int column = int(threadIdx.x); column < given.width; column += kNormThreads) {
      given.normed[first + column] = given.residual[first + column] * scale * given.weights[column];
    }
  }
}

}  // namespace

// All ranks add in rank order, so all get the same bits.
extern "C" __global__ void fused_norm(const __grid_constant__ NormArguments given) {
  ncclLsaBarrierSession<ncclCoopCta> barrier({}, given.comm, ncclTeamTagLsa{}, blockIdx.x);
  barrier.sync({}, cuda::memory_order_acq_rel);  // Every rank's share is ready.
  add_and_normalize(given, [&](size_t index) {
    float sum = 0;
    for (int peer = 0; peer < given.comm.lsaSize; ++peer) {
      sum += static_cast<const float*>(ncclGetLsaPointer(given.partial, 0, peer))[index];
    }
    return sum;
  });
  barrier.sync({}, cuda::memory_order_acq_rel);  // No rank reads this one's share any more.
}

extern "C" __global__ void plain_norm(const __grid_constant__ NormArguments given) {
  add_and_normalize(given, [&](size_t index) { return given.sum[index]; });
}
