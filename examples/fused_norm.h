// The kernels of fused_norm.cpp. Each block takes whole rows of a matrix of floats.
#pragma once

#include <nccl_device.h>

inline constexpr int kNormThreads = 128;
inline constexpr float kEpsilon = 1e-6F;

struct NormArguments {
  ncclDevComm comm;      // With an LSA barrier for each block.
  ncclWindow_t partial;  // Each rank's share of the sum, as a tensor-parallel layer leaves it.
  const float* sum;      // In place of those two, for the kernel that follows an ncclAllReduce.
  float* residual;       // The sum is added to it.
  const float* weights;
  float* normed;
  int rows, width;
};
