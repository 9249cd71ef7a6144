#include "driver/handles.h"

#include <vector>

#include "base/error.h"

namespace tutti::driver {

int attribute_of(int device, CUdevice_attribute attribute) {
  int value = 0;
  check(api().cuDeviceGetAttribute(&value, attribute, device), "reading a GPU's properties");
  return value;
}

Event create_event() {
  CUevent event = nullptr;
  check(api().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
  return Event(event);
}

Pin pin(std::byte* memory, size_t bytes) {
  constexpr unsigned kFlags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
  check(api().cuMemHostRegister(memory, bytes, kFlags),
        fmt::format("pinning {} bytes of host memory", bytes));
  return Pin(memory);
}

std::byte* device_address(std::byte* pinned) {
  CUdeviceptr address = 0;
  check(api().cuMemHostGetDevicePointer(&address, pinned, 0), "mapping host memory to the GPU");
  return from_device(address);
}

PhysicalMemory PhysicalMemory::create(int device, size_t bytes) {
  return create(device, bytes, false);
}

PhysicalMemory PhysicalMemory::create_for_network(int device, size_t bytes) {
  return create(
      device, bytes,
      attribute_of(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0);
}

PhysicalMemory PhysicalMemory::create(int device, size_t bytes, bool for_network) {
  CUmemAllocationProp properties{};
  properties.allocFlags.gpuDirectRDMACapable = for_network ? 1 : 0;
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  if (attribute_of(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0) {
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  CUmemGenericAllocationHandle handle = 0;
  check(api().cuMemCreate(&handle, bytes, &properties, 0),
        fmt::format("allocating {} bytes on GPU {}", bytes, device));
  return {handle, bytes};
}

PhysicalMemory PhysicalMemory::import_from(const Fd& fd, size_t bytes) {
  CUmemGenericAllocationHandle handle = 0;
  check(api().cuMemImportFromShareableHandle(&handle, from_device(CUdeviceptr(fd.get())),
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "opening a peer's GPU memory");
  return {handle, bytes};
}

std::pair<std::byte*, PhysicalMemory> PhysicalMemory::find_mapped_at(std::byte* address) {
  CUdeviceptr base = 0;
  size_t bytes = 0;
  CUmemGenericAllocationHandle handle = 0;
  if (api().cuMemGetAddressRange(&base, &bytes, to_device(address)) != CUDA_SUCCESS ||
      api().cuMemRetainAllocationHandle(&handle, from_device(base)) != CUDA_SUCCESS) {
    fail(ncclInvalidArgument, "the memory at {} is not from ncclMemAlloc or cuMemCreate",
         static_cast<void*>(address));
  }
  return {from_device(base), PhysicalMemory(handle, bytes)};
}

PhysicalMemory::PhysicalMemory(PhysicalMemory&& other) noexcept
    : handle_(other.handle_), bytes_(std::exchange(other.bytes_, 0)) {}

PhysicalMemory::~PhysicalMemory() {
  if (bytes_ != 0) api().cuMemRelease(handle_);
}

Fd PhysicalMemory::export_descriptor() const {
  int fd = -1;
  check(
      api().cuMemExportToShareableHandle(&fd, handle_, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
      "sharing GPU memory with a peer");
  return Fd(fd);
}

Fd export_dma_buffer(std::byte* mapped, size_t bytes, bool over_pcie) noexcept {
  // CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which headers before CUDA 12.8 lack.
  constexpr unsigned kPcieMapping = 1;
  int fd = -1;
  const CUresult result = api().cuMemGetHandleForAddressRange(&fd, to_device(mapped), bytes,
                                                              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                                              over_pcie ? kPcieMapping : 0);
  return Fd(result == CUDA_SUCCESS ? fd : -1);
}

AddressRange reserve_addresses(size_t bytes) {
  CUdeviceptr base = 0;
  check(api().cuMemAddressReserve(&base, bytes, kPageBytes, 0, 0),
        fmt::format("reserving {} bytes of GPU addresses", bytes));
  return AddressRange(from_device(base), FreeAddresses{bytes});
}

DeviceMapping map_memory(const PhysicalMemory& memory, std::byte* address,
                         std::span<const int> devices) {
  check(api().cuMemMap(to_device(address), memory.bytes(), 0, memory.handle(), 0),
        "mapping GPU memory");
  DeviceMapping mapping(address, UnmapDevice{memory.bytes()});
  std::vector<CUmemAccessDesc> grants;
  for (const int device : devices) {
    grants.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  check(api().cuMemSetAccess(to_device(address), memory.bytes(), grants.data(), grants.size()),
        "granting access to GPU memory");
  return mapping;
}

}  // namespace tutti::driver
