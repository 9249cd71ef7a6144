// Owners of the runtime's handles and of virtual memory.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "base/fd.h"
#include "driver/runtime.h"

namespace tutti::driver {

int attribute_of(int device, Attribute attribute);

// The allocation that an address lies in, or a part of it. Nothing if the runtime knows of none.
struct Allocation {
  uintptr_t start = 0;
  size_t bytes = 0;
};
std::optional<Allocation> allocation_at(const void* address) noexcept;
// Enabling peer access maps cudaMalloc's memory on the other GPUs, but not that of pools.
bool is_from_plain_malloc(const void* address) noexcept;

// While some thread captures a graph, the runtime by default refuses every other thread's queries
// and allocations, and spoils the capture. This lifts that for a scope.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept { runtime().exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { runtime().exchange_capture_mode(&mode_); }

 private:
  CaptureMode mode_ = CaptureMode::Relaxed;
};

struct DestroyEvent {
  void operator()(EventHandle event) const noexcept { runtime().destroy_event(event); }
};
using Event = std::unique_ptr<std::remove_pointer_t<EventHandle>, DestroyEvent>;
Event create_event();

struct DestroyStream {
  void operator()(Stream stream) const noexcept { runtime().destroy_stream(stream); }
};
using OwnedStream = std::unique_ptr<std::remove_pointer_t<Stream>, DestroyStream>;
// It does not wait for the default stream, where other ranks' kernels may be.
OwnedStream create_stream();

struct Unpin {
  void operator()(std::byte* memory) const noexcept { runtime().unpin(memory); }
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
  static PhysicalMemory create(int device, size_t bytes, Sharing sharing = Sharing::Peers);
  static PhysicalMemory import_from(const Fd& fd, size_t bytes);
  // The allocation that an address lies in, and where that begins.
  static std::pair<std::byte*, PhysicalMemory> find_mapped_at(std::byte* address);
  PhysicalMemory(PhysicalMemory&& other) noexcept;
  PhysicalMemory& operator=(PhysicalMemory&&) = delete;
  ~PhysicalMemory();

  Fd export_descriptor() const;
  MemoryHandle handle() const noexcept { return handle_; }
  size_t bytes() const noexcept { return bytes_; }

 private:
  PhysicalMemory(MemoryHandle handle, size_t bytes) : handle_(handle), bytes_(bytes) {}
  MemoryHandle handle_;
  size_t bytes_;  // 0 once moved from.
};

struct FreeAddresses {
  size_t bytes = 0;
  void operator()(std::byte* base) const noexcept { runtime().free_addresses(base, bytes); }
};
using AddressRange = std::unique_ptr<std::byte, FreeAddresses>;
AddressRange reserve_addresses(size_t bytes);

struct UnmapDevice {
  size_t bytes = 0;
  void operator()(std::byte* base) const noexcept { runtime().unmap(base, bytes); }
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
