// The built-in RDMA transport with GPU ranks. The stand-in's cards reach only virtual GPUs.
#include <cstdlib>

#include "collectives/scenario.h"
#include "support/programs.h"
#include "support/world.h"

namespace tutti::test {
namespace {

constexpr const char* kSlotsOnGpu = "slots for NET/IB in GPU memory";

void expect_of_gpu_ranks(const Environment& variables, const std::vector<std::string>& in_log) {
  if (std::getenv("VIRTUAL_GPUS") == nullptr) GTEST_SKIP() << "It needs virtual GPUs.";
  Environment environment = with_verbs();
  environment.insert(
      environment.end(),
      {{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "NET"}, {"NCCL_NET_GDR_LEVEL", "SYS"}});
  environment.insert(environment.end(), variables.begin(), variables.end());
  run_world({.kind = tuttiKindDevice, .processes = 2, .environment = environment, .hosts = {0, 1}},
            [&](Worker& worker) {
              for (int round = 0; round < 4; ++round) {
                verify(worker.everyone(), {{.count = 1}, {.count = 3001}, {.count = 100'000}});
              }
              worker.barrier();
              const std::string log = worker.board().log_of_round();
              for (const std::string& part : in_log) EXPECT_THAT(log, testing::HasSubstr(part));
            });
}

TEST(Gpu_Direct, RegistersSlotsThroughADmaBuf) { expect_of_gpu_ranks({}, {kSlotsOnGpu}); }

TEST(Gpu_Direct, RegistersSlotsByAddressAndFlushes) {
  expect_of_gpu_ranks({{"FAKE_VERBS_GPU", "peermem"}, {"NCCL_NET_FORCE_FLUSH", "1"}},
                      {kSlotsOnGpu, "with flushes"});
}

TEST(Gpu_Direct, GivesWayToHostMemoryWhereTheCardHasNeither) {
  expect_of_gpu_ranks({{"FAKE_VERBS_GPU", "none"}},
                      {"no dma-buf", "slots for NET/IB in pinned host"});
}

TEST(Gpu_Direct, UsesNoDmaBufWhereToldNotTo) {
  expect_of_gpu_ranks({{"NCCL_DMABUF_ENABLE", "0"}},
                      {"NCCL_DMABUF_ENABLE is 0", "slots for NET/IB in pinned host"});
}

TEST(Gpu_Direct, GoesOnOverTcpWithSlotsInGpuMemory) {
  expect_of_gpu_ranks({{"FAKE_VERBS_FAULT_EVERY", "10"}, {"FAKE_VERBS_CARDS", "1"}},
                      {kSlotsOnGpu, "goes on over TCP"});
}

}  // namespace
}  // namespace tutti::test
