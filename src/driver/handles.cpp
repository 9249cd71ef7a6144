#include "driver/handles.h"

#include <vector>

#include "base/error.h"

namespace tutti::driver {

int attribute_of(int device, Attribute attribute) {
  int value = 0;
  check(runtime().attribute(&value, attribute, device), "reading a GPU's properties");
  return value;
}

std::optional<Allocation> allocation_at(const void* address) noexcept {
  unsigned type = 0;
  Allocation found;  // HIP sets only the low 32 bits of the size.
  std::array facts{PointerFact::MemoryType, PointerFact::RangeStart, PointerFact::RangeBytes};
  std::array<void*, 3> answers{&type, &found.start, &found.bytes};
  const Result result = runtime().describe_pointer(3, facts.data(), answers.data(), address);
  if (result != kSuccess || type == 0) return std::nullopt;
  return found;
}

bool is_from_plain_malloc(const void* address) noexcept {
  PointerFact fact = PointerFact::IsFromPlainMalloc;
  unsigned is_plain = 0;
  void* answer = &is_plain;
  runtime().describe_pointer(1, &fact, &answer, address);
  return is_plain != 0;
}

OwnedStream create_stream() {
  Stream stream = nullptr;
  check(runtime().create_stream(&stream, kNonBlocking), "creating a stream");
  return OwnedStream(stream);
}

Event create_event() {
  EventHandle event = nullptr;
  check(runtime().create_event(&event, kUntimed), "creating an event");
  return Event(event);
}

Pin pin(std::byte* memory, size_t bytes) {
  check(runtime().pin(memory, bytes, kPinForAllDevices),
        fmt::format("pinning {} bytes of host memory", bytes));
  return Pin(memory);
}

std::byte* device_address(std::byte* pinned) {
  void* address = nullptr;
  check(runtime().pinned_address(&address, pinned, 0), "mapping host memory to the GPU");
  return static_cast<std::byte*>(address);
}

PhysicalMemory PhysicalMemory::create(int device, size_t bytes, Sharing sharing) {
  MemoryHandle handle = 0;
  check(runtime().create_memory(&handle, bytes, device, sharing),
        fmt::format("allocating {} bytes on GPU {}", bytes, device));
  return {handle, bytes};
}

PhysicalMemory PhysicalMemory::import_from(const Fd& fd, size_t bytes) {
  MemoryHandle handle = 0;
  check(
      runtime().import_memory(&handle, reinterpret_cast<void*>(intptr_t{fd.get()}), kAsDescriptor),
      "opening a peer's GPU memory");
  return {handle, bytes};
}

std::pair<std::byte*, PhysicalMemory> PhysicalMemory::find_mapped_at(std::byte* address) {
  void* base = nullptr;
  size_t bytes = 0;
  MemoryHandle handle = 0;
  if (runtime().retain_mapped(&handle, &base, &bytes, address) != kSuccess) {
    fail(ncclInvalidArgument, "the memory at {} is not from ncclMemAlloc or cuMemCreate",
         static_cast<void*>(address));
  }
  return {static_cast<std::byte*>(base), PhysicalMemory(handle, bytes)};
}

PhysicalMemory::PhysicalMemory(PhysicalMemory&& other) noexcept
    : handle_(other.handle_), bytes_(std::exchange(other.bytes_, 0)) {}

PhysicalMemory::~PhysicalMemory() {
  if (bytes_ != 0) runtime().release_memory(handle_);
}

Fd PhysicalMemory::export_descriptor() const {
  int fd = -1;
  check(runtime().export_memory(&fd, handle_, kAsDescriptor, 0), "sharing GPU memory with a peer");
  return Fd(fd);
}

Fd export_dma_buffer(std::byte* mapped, size_t bytes, bool over_pcie) noexcept {
  // CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which headers before CUDA 12.8 lack.
  constexpr unsigned kPcieMapping = 1;
  int fd = -1;
  const Result result =
      runtime().export_range(&fd, mapped, bytes, kAsDmaBuffer, over_pcie ? kPcieMapping : 0);
  return Fd(result == kSuccess ? fd : -1);
}

AddressRange reserve_addresses(size_t bytes) {
  void* base = nullptr;
  check(runtime().reserve_addresses(&base, bytes, kPageBytes, nullptr, 0),
        fmt::format("reserving {} bytes of GPU addresses", bytes));
  return AddressRange(static_cast<std::byte*>(base), FreeAddresses{bytes});
}

DeviceMapping map_memory(const PhysicalMemory& memory, std::byte* address,
                         std::span<const int> devices) {
  check(runtime().map(address, memory.bytes(), 0, memory.handle(), 0), "mapping GPU memory");
  DeviceMapping mapping(address, UnmapDevice{memory.bytes()});
  std::vector<Grant> grants;
  for (const int device : devices) grants.push_back({.device = device});
  check(runtime().grant_access(address, memory.bytes(), grants.data(), grants.size()),
        "granting access to GPU memory");
  return mapping;
}

}  // namespace tutti::driver
