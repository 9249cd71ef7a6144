// The program's own kernel fills a GPU, so that the library's kernels wait for room.
#include <atomic>

#include "collectives/client_kernels.h"
#include "collectives/scenario.h"
#include "support/faults.h"
#include "support/world.h"

extern "C" const char tutti_client_kernels_image[];

namespace tutti::test {
namespace {

// Fills the rank's GPU for as long as it lives.
class Filler {
 public:
  Filler(Rank& rank, Buffer& pinned)
      : rank_(rank), may_end_(*reinterpret_cast<uint32_t*>(pinned.data())) {
    may_end_ = 0;
#if TUTTI_HAS_CUDA
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    CUdevice device = 0;
    int multiprocessors = 0;
    int blocks = 0;
    rank.enter();
    MUST_CUDA(cuModuleLoadData(&module, tutti_client_kernels_image));
    MUST_CUDA(cuModuleGetFunction(&kernel, module, "client_linger"));
    MUST_CUDA(cuCtxGetDevice(&device));
    MUST_CUDA(
        cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    MUST_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kClientThreads, 0));
    LingerArguments given{reinterpret_cast<uint32_t*>(pinned.data())};
    void* argument = &given;
    MUST_CUDA(cuLaunchKernel(kernel, blocks * multiprocessors, 1, 1, kClientThreads, 1, 1, 0,
                             rank.stream(tuttiKindDevice), &argument, nullptr));
#endif
  }
  ~Filler() {
    may_end_ = 1;
    rank_.wait();
  }

 private:
  Rank& rank_;
  std::atomic_ref<uint32_t> may_end_;
};

// Init tests the links between GPUs with a kernel. That one runs only after the abort here, and
// would end the context if its memory had been freed.
TEST(Gpu_Full, AbortedInitKeepsMemoryForItsQueuedKernel) {
  if (gpu_count() == 0) GTEST_SKIP() << "It needs a GPU.";
  const Placement placement{.kind = tuttiKindDevice,
                            .threads_per_process = 2,
                            .environment = {{"TUTTI_GPU_WAIT", "kernel"}}};
  run_world(placement, [](Worker& worker) {
    Rank& rank = worker.first_rank();
    verify(worker.everyone(), {{.count = 3}});
    Buffer pinned(rank, Memory::Pinned, sizeof(uint32_t));
    ncclUniqueId id{};
    if (worker.drives(0)) MUST(ncclGetUniqueId(&id));
    id = worker.broadcast(id, 0);
    {
      std::optional<Filler> filler;
      if (worker.drives(0)) filler.emplace(rank, pinned);
      worker.barrier();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      ncclComm_t comm = nullptr;
      EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, rank.number(), &config), ncclInProgress);
      sleep_seconds(0.5);
      const double start = now_seconds();
      MUST(ncclCommAbort(comm));
      EXPECT_LT(now_seconds() - start, prompt_seconds());
      worker.barrier();
    }
    worker.barrier();
    Communicator next(worker);
    verify(next, {{.count = 3}, {.count = 100'000}});
  });
}

}  // namespace
}  // namespace tutti::test
