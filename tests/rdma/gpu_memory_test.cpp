#include <sys/mman.h>

#include "rdma/rig.h"
#include "transport/shared_memory.h"

namespace tutti::test {
namespace {

constexpr const char* kSomeGpu = "0000:01:00.0";
constexpr size_t kGpuBytes = size_t{2} << 20;

// The CPU faults at its address. The card reaches it through the file, and the test through a
// second mapping.
struct PretendedGpuMemory {
  explicit PretendedGpuMemory(Network& network) {
    mprotect(on_gpu.get(), kGpuBytes, PROT_NONE);
    memory = network.register_memory(on_gpu.get(), kGpuBytes, MemoryPlace::Gpu, file.get());
    network.learn_gpu_copy([this](void* to, const void* from, size_t bytes) {
      ++copies;
      std::memcpy(visible(to), visible(from), bytes);
    });
  }

  void* visible(const void* address) const {
    const size_t offset = uintptr_t(address) - uintptr_t(on_gpu.get());
    return offset < kGpuBytes ? view.get() + offset : const_cast<void*>(address);
  }

  void pass(Actor& actor, const Peer& peer, uint64_t call, size_t bytes) const {
    Network& network = *peer.network;
    const Bytes expected = seeded_bytes(bytes, call);
    const Payload payload{on_gpu.get() + call, bytes, memory};
    if (actor.rank == 0) {
      std::copy(expected.begin(), expected.end(), view.get() + call);
      network.send(kToSecond, label_of(call), payload);
    } else {
      network.receive(kToFirst, label_of(call), payload);
    }
    EXPECT_TRUE(peer.drive([&] {
      return (actor.rank == 0 ? network.sent(kToSecond) : network.received(kToFirst)) == call;
    })) << peer.fault();
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), view.get() + call)) << call;
  }

  Fd file = create_shared_memory("pretended GPU", kGpuBytes);
  Mapping on_gpu = map_shared_memory(file, kGpuBytes);
  Mapping view = map_shared_memory(file, kGpuBytes);
  NetworkMemory memory;
  std::atomic<int> copies = 0;
};

Peer gpu_peer(Actor& actor) {
  actor.settings.gdr_level = PathLevel::Sys;
  return Peer(actor, kSomeGpu);
}

TEST(GpuMemory, IsWrittenThroughItsDmaBufAndFlushedOnEachCard) {
  const auto tune = [](fake_verbs::Controls& controls) {
    controls.gpu_writes_lag = controls.has_delays = true;
  };
  run_pair(tune, [](Actor& actor) {
    const Peer peer = gpu_peer(actor);
    ASSERT_TRUE(peer.network->reaches_gpu_memory());
    const PretendedGpuMemory gpu(*peer.network);
    uint64_t call = 0;
    for (const size_t bytes : {1, 0, 200, 8192, 100'000, 1'500'001})
      gpu.pass(actor, peer, ++call, bytes);
    actor.barrier();
    EXPECT_EQ(gpu.copies, 0);
    EXPECT_EQ(fake_verbs::counts().dma_buffers, 4U);
    EXPECT_EQ(fake_verbs::counts().reads, 6U);  // The last message takes both cards.
  });
}

TEST(GpuMemory, IsCopiedOnceNoCardIsLeft) {
  for (int seed = 0; seed < 4; ++seed) {
    const auto tune = [&](fake_verbs::Controls& controls) {
      controls.seed = uint64_t(seed);
      controls.gpu_writes_lag = controls.has_delays = true;
      controls.fault_every = 6;
      controls.retry_milliseconds = 1;
    };
    run_pair(tune, [](Actor& actor) {
      const Peer peer = gpu_peer(actor);
      const PretendedGpuMemory gpu(*peer.network);
      for (uint64_t call = 1; call <= 60; ++call) gpu.pass(actor, peer, call, call * call * 99);
      EXPECT_GT(gpu.copies, 0);
    });
  }
}

TEST(GpuMemory, IsRegisteredByAddressWhereThereIsNoDmaBuf) {
  const auto tune = [](fake_verbs::Controls& controls) { controls.has_peer_memory = true; };
  run_pair(tune, [](Actor& actor) { exchange_at_random(gpu_peer(actor), 1, MemoryPlace::Gpu); });
}

TEST(GpuMemory, IsRefusedWhereTheCardCannotTakeIt) {
  run_pair(nullptr, [](Actor& actor) {
    EXPECT_FALSE(Peer(actor, kSomeGpu).network->reaches_gpu_memory());  // It is too far.
    Bytes bytes(4096);
    EXPECT_THAT(error_of([&] {
                  gpu_peer(actor).network->register_memory(bytes.data(), 4096, MemoryPlace::Gpu,
                                                           -1);
                }),
                is_error(ncclSystemError, "GPU memory on fake0:1"));
  });
}

}  // namespace
}  // namespace tutti::test
