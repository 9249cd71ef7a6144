#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <span>

#include "virtual_gpu/conformance/rig.h"

namespace tutti::probes {
namespace {

constexpr uint32_t kThreads = 1024;

Findings expected_findings(std::span<const uint32_t> block, uint32_t thread) {
  const uint32_t word = block[thread];
  const uint32_t other = block[thread ^ 7];
  const uint64_t pair = uint64_t{other} << 32 | word;
  const auto byte = [&](int index) { return uint32_t(pair >> 8 * index & 0xff); };
  Findings found{
      .ballot = 0,
      .votes = 10000,
      .all_and_any = 1,
      .third = block[thread / 8 * 8 + 3],
      .below = thread % 8 >= 2 ? block[thread - 2] : word,
      .above = thread % 8 < 5 ? block[thread + 3] : word,
      .opposite = other,
      .from_static = block[(thread + 33) % kThreads],
      .from_dynamic = ~block[kThreads - 1 - thread],
      .high_product = uint32_t(uint64_t{word} * other >> 32),
      .bit_counts = uint32_t(std::countl_zero(word) + 100 * (std::countr_zero(word) + 1) +
                             10000 * std::popcount(word)),
      .shifted = uint32_t(pair >> thread % 32),
      .permuted = byte(0) | byte(7) << 8 | byte(2) << 16 | byte(5) << 24,
      .halved = (word & 0x7fff) > 0x7c00 ? 0x7fff : word & 0xffff,
      .larger = (word & other) << 31,
      .smaller = (word | other) << 31};
  for (const uint32_t any : block) found.votes += any & 1;
  for (uint32_t lane = 0; lane < 32; ++lane) {
    const uint32_t theirs = block[thread / 32 * 32 + lane];
    found.ballot |= (theirs >> 1 & 1) << lane;
    if (theirs % 64 == 0) found.all_and_any &= ~1U;
    if (theirs % 64 == 1) found.all_and_any |= 2;
  }
  return found;
}

TEST_F(OneGpu, BuiltinsMatchASerialReference) {
  std::vector<uint32_t> input(6 * kThreads);
  std::ranges::generate(input, std::minstd_rand(test::options().seed));  // It gives no 0.
  const Gpu gpu(0);
  Vocabulary job{gpu.allocate(input.size()), gpu.allocate<Findings>(input.size()),
                 gpu.allocate<Totals>()};
  OK(CU(cuMemcpyHtoDAsync)(driver::to_device(job.input), input.data(), 4 * input.size(),
                           gpu.stream));
  void* arguments = &job;
  OK(CU(cuLaunchKernel)(gpu.kernel("probe_vocabulary"), 3, 2, 1, 64, 16, 1, 4 * kThreads,
                        gpu.stream, &arguments, nullptr));

  using Words = std::array<uint32_t, sizeof(Findings) / 4>;
  const std::vector<Findings> found = gpu.read(job.findings, input.size());
  Totals totals{0, 0, 0, uint32_t(input.size() % 7)};
  for (size_t at = 0; at < input.size(); ++at) {
    const auto block = std::span(input).subspan(at / kThreads * kThreads, kThreads);
    ASSERT_EQ(std::bit_cast<Words>(found[at]),
              std::bit_cast<Words>(expected_findings(block, at % kThreads)))
        << "thread " << at;
    totals.sum += input[at];
    totals.either |= input[at] & input[at ^ 7] & 0xff00ff;
    totals.largest = std::max(totals.largest, input[at]);
  }
  using Four = std::array<uint32_t, 4>;
  EXPECT_EQ(std::bit_cast<Four>(gpu.read(job.totals, 1)[0]), std::bit_cast<Four>(totals));
}

unsigned resident_blocks() {
  return 2 * driver::attribute_of(0, driver::Attribute::Multiprocessors);
}

TEST_F(OneGpu, BlocksThatFitRunTogether) {
  const Gpu gpu(0);
  int per_multiprocessor = 0;
  OK(CU(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&per_multiprocessor,
                                                     gpu.kernel("probe_meeting"), 1024, 0));
  const unsigned blocks = resident_blocks() / 2 * per_multiprocessor;
  const Meeting meeting{gpu.allocate()};
  OK(gpu.launch("probe_meeting", meeting, blocks, 1024));
  EXPECT_EQ(gpu.read(meeting.count), blocks);
}

TEST_F(OneGpu, ATrapSticks) {
  const auto trap = [] {
    const Gpu gpu(0);
    OK(gpu.launch("probe_store", Store{gpu.allocate(), 1, true}));
    CUdeviceptr address = 0;
    return gpu.finish() == CUDA_SUCCESS ? CUDA_SUCCESS : CU(cuMemAlloc)(&address, 4);
  };
  expect_fault(trap, CUDA_ERROR_LAUNCH_FAILED, nullptr);
}

TEST_F(OneGpu, AMisalignedStoreFails) {
  const auto store = [] {
    const Gpu gpu(0);
    gpu.store(reinterpret_cast<uint32_t*>(gpu.allocate<char>(8) + 2), 1);
    return gpu.finish();
  };
  expect_fault(store, CUDA_ERROR_MISALIGNED_ADDRESS, "probe_store.*thread.*is misaligned.*--seed");
}

// The number of stale words that GPU 1 reads from GPU 0.
uint32_t relay(Relay::Way way, Relay::Fence fence, bool reads_at_system_scope = true) {
  const Gpu writer(0);
  const Gpu reader(1);
  for (const auto& [from, to] : {std::pair(&writer, &reader), std::pair(&reader, &writer)}) {
    from->enter();
    CU(cuCtxEnablePeerAccess)(to->context, 0);
    from->kernel("probe_relay");  // Loading it later could wait for the kernel that runs.
  }
  Relay job{reader.allocate(128),
            reader.allocate(),
            writer.allocate(),
            reader.allocate(),
            1000,
            way,
            fence,
            reads_at_system_scope,
            false};
  OK(reader.launch("probe_relay", job, 1, 32));
  job.writes = true;
  OK(writer.launch("probe_relay", job, 1, 32));
  OK(writer.finish());
  return reader.read(job.stale);
}

TEST_F(TwoGpus, AFenceOrdersDataBeforeItsFlag) {
  EXPECT_EQ(relay(Relay::Flag, Relay::SystemScope), 0);
}

// What real GPUs may do, virtual ones must do. Where a real one would hang, they must say so.
class VirtualGpus : public TwoGpus {
 protected:
  void SetUp() override {
    if (!test::gpus_are_virtual()) GTEST_SKIP() << "It is only for virtual GPUs.";
    TwoGpus::SetUp();
  }
};

TEST_F(VirtualGpus, AFlagOvertakesDataWithNoFence) {
  EXPECT_GT(relay(Relay::Flag, Relay::None), 0);
}

TEST_F(VirtualGpus, AFlagOvertakesDataAfterAGpuScopeFence) {
  EXPECT_GT(relay(Relay::Flag, Relay::GpuScope), 0);
}

TEST_F(VirtualGpus, LinesTearOnlyOverPcie) {
  const bool is_pcie = std::string_view(std::getenv("VIRTUAL_GPUS_MACHINE")) == "pcie";
  EXPECT_EQ(relay(Relay::WholeLines, Relay::None) > 0, is_pcie);
}

TEST_F(VirtualGpus, AFlagOfAnotherGpuNeedsSystemScope) {
  expect_fault([] { return relay(Relay::Flag, Relay::SystemScope, false), CUDA_SUCCESS; },
               CUDA_SUCCESS, "has GPU scope, but GPU 0 writes that flag");
}

TEST_F(VirtualGpus, WaitingBlocksMustAllFit) {
  const auto crowd = [] {
    const Gpu gpu(0);
    OK(gpu.launch("probe_meeting", Meeting{gpu.allocate()}, resident_blocks() + 1, 1024));
    return gpu.finish();
  };
  expect_fault(crowd, CUDA_SUCCESS, "1 of the .* blocks of kernel probe_meeting find no room");
}

TEST_F(VirtualGpus, AStorePastAnAllocationFails) {
  const auto overrun = [] {
    const Gpu gpu(0);
    gpu.store(gpu.allocate(3) + 3, 1);
    return gpu.finish();
  };
  expect_fault(overrun, CUDA_SUCCESS, "a store of 4 bytes at .* is in no memory");
}

}  // namespace
}  // namespace tutti::probes
