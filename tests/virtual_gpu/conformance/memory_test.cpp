#include <optional>

#include "virtual_gpu/conformance/rig.h"

namespace tutti::probes {
namespace {

using driver::kPageBytes;
using driver::PhysicalMemory;
using driver::to_device;

uint32_t* first_word(const driver::MappedMemory& memory) {
  return reinterpret_cast<uint32_t*>(memory.range.get());
}

TEST_F(OneGpu, PointersTellTheirKind) {
  const Gpu gpu(0);
  void* pinned = nullptr;
  CUdeviceptr managed = 0;
  OK(CU(cuMemAllocHost)(&pinned, 64));
  OK(CU(cuMemAllocManaged)(&managed, 64, CU_MEM_ATTACH_GLOBAL));
  const driver::MemoryProbe probe;
  EXPECT_EQ(probe.kind_of(gpu.allocate(16) + 15), driver::MemoryKind::Device);
  EXPECT_EQ(probe.kind_of(pinned), driver::MemoryKind::Pinned);
  EXPECT_EQ(probe.kind_of(driver::from_device(managed)), driver::MemoryKind::Managed);
  EXPECT_EQ(probe.kind_of(&probe), driver::MemoryKind::Pageable);
}

TEST_F(OneGpu, ExportedMemoryOutlivesItsMaker) {
  const Gpu gpu(0);
  const std::array devices{0};
  std::optional<driver::MappedMemory> made(std::in_place, PhysicalMemory::create(0, kPageBytes),
                                           devices);
  gpu.store(first_word(*made), 41);
  OK(gpu.finish());
  const Fd descriptor = made->physical.export_descriptor();
  made.reset();
  const driver::MappedMemory opened(PhysicalMemory::import_from(descriptor, kPageBytes), devices);
  EXPECT_EQ(gpu.read(first_word(opened)), 41);
}

TEST_F(OneGpu, AMappingNeedsAGrant) {
  const auto store = [] {
    const Gpu gpu(0);
    const PhysicalMemory memory = PhysicalMemory::create(0, kPageBytes);
    std::byte* const address = driver::reserve_addresses(kPageBytes).release();
    OK(CU(cuMemMap)(to_device(address), kPageBytes, 0, memory.handle(), 0));
    gpu.store(reinterpret_cast<uint32_t*>(address), 1);
    return gpu.finish();
  };
  expect_fault(store, CUDA_ERROR_ILLEGAL_ADDRESS, "GPU 0, to which this one has no access");
}

// The child is this program again, and finds the handle in its environment.
TEST_F(OneGpu, AnotherProcessWritesThroughAnIpcHandle) {
  constexpr const char* kVariable = "TUTTI_TEST_IPC_HANDLE";
  const Gpu gpu(0);
  uint32_t* const word = gpu.allocate();
  CUipcMemHandle handle{};
  OK(CU(cuIpcGetMemHandle)(&handle, to_device(word)));
  std::string text;
  for (const char byte : handle.reserved)
    text += {char('a' + (byte & 15)), char('a' + (byte >> 4 & 15))};
  setenv(kVariable, text.c_str(), 0);

  const auto write = [] {
    CUipcMemHandle parents{};
    const char* digits = std::getenv(kVariable);
    for (char& byte : parents.reserved) {
      byte = char((digits[0] - 'a') | (digits[1] - 'a') << 4);
      digits += 2;
    }
    const Gpu child(0);
    CUdeviceptr address = 0;
    OK(CU(cuIpcOpenMemHandle)(&address, parents, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    child.store(reinterpret_cast<uint32_t*>(address), 42);
    OK(child.finish());
    return CU(cuIpcCloseMemHandle)(address);
  };
  expect_fault(write, CUDA_SUCCESS, nullptr);
  unsetenv(kVariable);
  EXPECT_EQ(gpu.read(word), 42);
}

TEST_F(TwoGpus, APeersMemoryNeedsPeerAccess) {
  const auto store = [] {
    uint32_t* const word = Gpu(1).allocate();
    const Gpu gpu(0);
    gpu.store(word, 1);
    return gpu.finish();
  };
  expect_fault(store, CUDA_ERROR_ILLEGAL_ADDRESS,
               "on GPU 0.*GPU 1, to which this one has no access");
}

TEST_F(TwoGpus, PeerAccessLeavesPoolsOut) {
  const auto store = [] {
    const Gpu owner(1);
    CUdeviceptr pooled = 0;
    OK(CU(cuMemAllocAsync)(&pooled, 4, owner.stream));
    uint32_t* const plain = owner.allocate();
    const Gpu gpu(0);
    OK(CU(cuCtxEnablePeerAccess)(owner.context, 0));
    gpu.store(plain, 1);
    OK(gpu.finish());
    std::fputs("the plain store has worked\n", stderr);
    gpu.store(reinterpret_cast<uint32_t*>(pooled), 1);
    return gpu.finish();
  };
  expect_fault(store, CUDA_ERROR_ILLEGAL_ADDRESS, "has worked.*to which this one has no access");
}

}  // namespace
}  // namespace tutti::probes
