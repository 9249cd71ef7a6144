// The step that follows a tensor-parallel layer: all-reduce, add the residual, and RMSNorm. One
// kernel does all three through the device API, and is checked and timed against separate calls.
// Start a process for each GPU: tutti run -n 2 example_fused_norm [ROWS [WIDTH [REPEATS]]]
#include "fused_norm.h"

#include <cuda.h>

#include <chrono>
#include <cmath>

#include "platform.h"

#define CHECK_DRIVER(call) ((call) == CUDA_SUCCESS ? void() : quit(#call, "a CUDA error"))

extern "C" const char tutti_fused_norm_kernels_image[];

namespace {

constexpr int kBlocks = 8;

float share_of(int rank, size_t index) {
  return float((index * 7 + size_t(rank) * 3) % 23) / 8 - 1;
}
float residual_at(size_t index) { return float(index % 5) / 4; }
float weight_at(size_t column) { return 1 + float(column % 3) / 2; }

template <typename ValueAt>
void fill(float* on_gpu, size_t count, ValueAt value_at) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) values[index] = value_at(index);
  CHECK_DRIVER(cuMemcpyHtoD(CUdeviceptr(on_gpu), values.data(), count * sizeof(float)));
  CHECK_DRIVER(cuCtxSynchronize());
}

float* allocate(size_t count) {
  void* memory = nullptr;
  CHECK(ncclMemAlloc(&memory, count * sizeof(float)));
  return static_cast<float*>(memory);
}

bool is_right(const NormArguments& given, int ranks) {
  const auto width = size_t(given.width);
  std::vector<float> normed(size_t(given.rows) * width);
  CHECK_DRIVER(
      cuMemcpyDtoH(normed.data(), CUdeviceptr(given.normed), normed.size() * sizeof(float)));
  for (size_t first = 0; first < normed.size(); first += width) {
    std::vector<double> row(width);
    double squares = 0;
    for (size_t column = 0; column < width; ++column) {
      row[column] = residual_at(first + column);
      for (int rank = 0; rank < ranks; ++rank) row[column] += share_of(rank, first + column);
      squares += row[column] * row[column];
    }
    for (size_t column = 0; column < width; ++column) {
      const double wanted =
          row[column] / std::sqrt(squares / double(width) + kEpsilon) * weight_at(column);
      if (!(std::abs(normed[first + column] - wanted) < 1e-4)) return false;
    }
  }
  return true;
}

}  // namespace

int main(int count, char** words) {
  const auto number = [&](int index, int usual) {
    return std::max(count > index ? std::atoi(words[index]) : usual, 1);
  };
  ncclComm_t comm = nullptr;
  CHECK(tuttiCommInitFromEnv(&comm, tuttiKindDevice, nullptr));
  ncclCommProperties properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  CHECK(ncclCommQueryProperties(comm, &properties));
  if (!properties.deviceApiSupport || properties.nLsaTeams != 1) {
    quit("The fused kernel", "it needs GPUs that all reach each other");
  }

  NormArguments given{};
  given.rows = number(1, 16);
  given.width = number(2, 4096);
  const size_t elements = size_t(given.rows) * size_t(given.width);
  float* const partial = allocate(elements);
  float* const sum = allocate(elements);
  float* const weights = allocate(size_t(given.width));
  given.sum = sum;
  given.weights = weights;
  given.residual = allocate(elements);
  given.normed = allocate(elements);
  fill(partial, elements, [&](size_t index) { return share_of(properties.rank, index); });
  fill(weights, size_t(given.width), weight_at);
  CHECK(ncclCommWindowRegister(comm, partial, elements * sizeof(float), &given.partial,
                               NCCL_WIN_COLL_SYMMETRIC));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = kBlocks;
  CHECK(ncclDevCommCreate(comm, &requirements, &given.comm));

  CUmodule module = nullptr;
  CUstream stream = nullptr;
  CHECK_DRIVER(cuModuleLoadData(&module, tutti_fused_norm_kernels_image));
  CHECK_DRIVER(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  bool all_are_right = true;
  for (const bool is_fused : {false, true}) {
    CUfunction kernel = nullptr;
    CHECK_DRIVER(cuModuleGetFunction(&kernel, module, is_fused ? "fused_norm" : "plain_norm"));
    const auto run = [&](int steps) {
      for (void* argument = &given; steps > 0; --steps) {
        if (!is_fused)
          CHECK(ncclAllReduce(partial, sum, elements, ncclFloat, ncclSum, comm, stream));
        CHECK_DRIVER(cuLaunchKernel(kernel, kBlocks, 1, 1, kNormThreads, 1, 1, 0, stream, &argument,
                                    nullptr));
      }
      CHECK_DRIVER(cuStreamSynchronize(stream));
    };
    fill(given.residual, elements, residual_at);
    fill(given.normed, elements, [](size_t) { return NAN; });
    run(1);
    const bool passes = is_right(given, properties.nRanks);
    all_are_right &= passes;
    const auto start = std::chrono::steady_clock::now();
    run(number(3, 200));
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    std::printf("rank %d, %s: %s, %.1f us a step\n", properties.rank,
                is_fused ? "fused" : "separate", passes ? "right" : "WRONG",
                time.count() / number(3, 200));
  }

  CHECK(ncclDevCommDestroy(comm, &given.comm));
  CHECK(ncclCommWindowDeregister(comm, given.partial));
  CHECK(ncclCommDestroy(comm));
  for (float* memory : {partial, sum, weights, given.residual, given.normed})
    CHECK(ncclMemFree(memory));
  return all_are_right ? 0 : 1;
}
