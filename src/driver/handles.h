// Owners of CUDA handles and of virtual memory.
#pragma once

#include <memory>
#include <span>

#include "base/fd.h"
#include "driver/api.h"

namespace tutti::driver {

inline CUdeviceptr to_device(const void* pointer) noexcept {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline std::byte* from_device(CUdeviceptr address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

int attribute_of(int device, CUdevice_attribute attribute);

// While some thread captures a graph, CUDA by default refuses every other thread's queries and
// allocations, and spoils the capture. This lifts that for a scope.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept { api().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { api().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

struct DestroyEvent {
  void operator()(CUevent event) const noexcept { api().cuEventDestroy(event); }
};
using Event = std::unique_ptr<CUevent_st, DestroyEvent>;
Event create_event();

struct Unpin {
  void operator()(std::byte* memory) const noexcept { api().cuMemHostUnregister(memory); }
};
using Pin = std::unique_ptr<std::byte, Unpin>;
// Maps host memory into every context. device_address gives its place in the current one.
Pin pin(std::byte* memory, size_t bytes);
std::byte* device_address(std::byte* pinned);

// Sizes and addresses of the memory below are multiples of this.
inline constexpr size_t kPageBytes = size_t{2} << 20;

// GPU memory with no address yet. It lives until its last handle and mapping, in any process, have
// gone, so a peer's death never pulls it from under a kernel.
class PhysicalMemory {
 public:
  static PhysicalMemory create(int device, size_t bytes);
  // Memory that a network card may reach.
  static PhysicalMemory create_for_network(int device, size_t bytes);
  static PhysicalMemory import_from(const Fd& fd, size_t bytes);
  // The allocation that an address lies in, and where that begins.
  static std::pair<std::byte*, PhysicalMemory> find_mapped_at(std::byte* address);
  PhysicalMemory(PhysicalMemory&& other) noexcept;
  PhysicalMemory& operator=(PhysicalMemory&&) = delete;
  ~PhysicalMemory();

  Fd export_descriptor() const;
  CUmemGenericAllocationHandle handle() const noexcept { return handle_; }
  size_t bytes() const noexcept { return bytes_; }

 private:
  static PhysicalMemory create(int device, size_t bytes, bool for_network);
  PhysicalMemory(CUmemGenericAllocationHandle handle, size_t bytes)
      : handle_(handle), bytes_(bytes) {}
  CUmemGenericAllocationHandle handle_;
  size_t bytes_;  // 0 once moved from.
};

struct FreeAddresses {
  size_t bytes = 0;
  void operator()(std::byte* base) const noexcept {
    api().cuMemAddressFree(to_device(base), bytes);
  }
};
using AddressRange = std::unique_ptr<std::byte, FreeAddresses>;
AddressRange reserve_addresses(size_t bytes);

struct UnmapDevice {
  size_t bytes = 0;
  void operator()(std::byte* base) const noexcept { api().cuMemUnmap(to_device(base), bytes); }
};
using DeviceMapping = std::unique_ptr<std::byte, UnmapDevice>;
// Throws if one of the devices cannot reach the memory.
DeviceMapping map_memory(const PhysicalMemory& memory, std::byte* address,
                         std::span<const int> devices);

// Gives none where the driver or the kernel has no DMA-BUF.
Fd export_dma_buffer(std::byte* mapped, size_t bytes, bool over_pcie) noexcept;

// Memory at an address of its own.
struct MappedMemory {
  MappedMemory(PhysicalMemory memory, std::span<const int> devices)
      : physical(std::move(memory)),
        range(reserve_addresses(physical.bytes())),
        mapping(map_memory(physical, range.get(), devices)) {}

  PhysicalMemory physical;
  AddressRange range;
  DeviceMapping mapping;
};

}  // namespace tutti::driver
