// Allocating, mapping, sharing and copying memory.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "virtual_gpu/driver/streams.h"

namespace vgpu {
namespace {

using Kind = Region::Kind;
constexpr size_t kGranularity = size_t{2} << 20;
constexpr size_t kLargestAllocation = size_t{16} << 30;

auto& handles = *new std::map<CUmemGenericAllocationHandle, std::shared_ptr<Pages>>;
auto& reservations = *new std::map<std::byte*, size_t, std::greater<>>;

struct IpcHandle {
  pid_t process;
  int descriptor;
  size_t bytes;
};

std::byte* map_anonymous(void* address, size_t bytes, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* memory = mmap(address, bytes, protection, flags, -1, 0);
  require(memory != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(memory);
}

std::shared_ptr<Pages> create_pages(int gpu, size_t bytes) {
  std::shared_ptr<Pages> pages = bytes <= kLargestAllocation ? Pages::create(gpu, bytes) : nullptr;
  require(pages != nullptr, CUDA_ERROR_OUT_OF_MEMORY);
  return pages;
}

Region allocate(Kind kind, size_t bytes, CUcontext context) {
  require(bytes != 0, CUDA_ERROR_INVALID_VALUE);
  const int gpu = context->gpu.number();
  Region region{.bytes = bytes, .kind = kind, .maker = gpu, .granted = ~GpuSet{0}};
  if (kind == Kind::Pinned || kind == Kind::Managed) {
    region.begin = map_anonymous(nullptr, bytes, PROT_READ | PROT_WRITE);
  } else {
    region.granted = only(gpu);
    region.pages = create_pages(gpu, bytes);
    region.begin = region.pages->map(nullptr, bytes);
  }
  add_region(region);
  return region;
}

CUdeviceptr allocate_now(Kind kind, size_t bytes) {
  refuse_during_capture();
  return CUdeviceptr(allocate(kind, bytes, current_context()).begin);
}

Region region_at(const void* begin, std::initializer_list<Kind> kinds) {
  const std::optional<Region> region = find_region(begin);
  require(region && region->begin == begin && std::ranges::count(kinds, region->kind) != 0,
          CUDA_ERROR_INVALID_VALUE, "no allocation of this kind starts there");
  return *region;
}

void free_region(const Region& region) {
  remove_region(region.begin);
  if (region.kind != Kind::Registered) munmap(region.begin, region.bytes);
}

// Freeing and unpinning wait for all of the context's work, as they do on real GPUs.
CUresult free_when_idle(const void* begin, std::initializer_list<Kind> kinds) {
  return answer([&](Lock& lock) {
    refuse_during_capture();
    const Region region = region_at(begin, kinds);
    CUcontext context = primary_context_of(ordinal_of(region.maker));
    wait_for_context(context, lock);
    free_region(region);
    return context->gpu.error;
  });
}

std::optional<Region> known_region(const void* address) {
  std::optional<Region> region = find_region(address);
  return region && region->kind != Kind::Program && !region->awaits_graph ? region : std::nullopt;
}

// The regions that cover a range without a gap, or none.
std::vector<Region> regions_of(const std::byte* begin, size_t bytes) {
  std::vector<Region> regions;
  for (const std::byte* at = begin; at < begin + bytes;) {
    const std::optional<Region> region = find_region(at);
    if (!region) return {};
    at = regions.emplace_back(*region).begin + region->bytes;
  }
  return regions;
}

// False for pageable memory.
bool check_range(const void* begin, size_t bytes, bool must_be_known) {
  const bool is_known = find_region(begin).has_value();
  require(
      is_known ? !regions_of(static_cast<const std::byte*>(begin), bytes).empty() : !must_be_known,
      CUDA_ERROR_INVALID_VALUE, "the range is not within an allocation");
  return is_known;
}

enum class Side { Any, Device };

CUresult copy(void* to, Side to_side, const void* from, Side from_side, size_t bytes,
              CUstream stream, bool waits) {
  return answer([&](Lock& lock) {
    if (bytes == 0) return;
    stream = resolve(stream);
    // A copy from pageable memory takes the data at once, and one to it ends before the call does.
    waits |= !check_range(to, bytes, to_side == Side::Device) && !stream->capture;
    std::shared_ptr<std::string> staged;
    if (!check_range(from, bytes, from_side == Side::Device) && !stream->capture) {
      staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
    }
    const auto run = [=] { return std::memmove(to, staged ? staged->data() : from, bytes), true; };
    enqueue(stream, CU_GRAPH_NODE_TYPE_MEMCPY, {.on_gpu = run}, lock);
    if (waits) wait_for_stream(stream, lock);
  });
}

template <typename Word>
CUresult fill(CUdeviceptr address, Word value, size_t count, CUstream stream) {
  return answer([&](Lock& lock) {
    if (count == 0) return;
    check_range(to_pointer(address), count * sizeof(Word), true);
    const auto run = [=] {
      return std::fill_n(reinterpret_cast<Word*>(address), count, value), true;
    };
    enqueue(resolve(stream), CU_GRAPH_NODE_TYPE_MEMSET, {.on_gpu = run, .rouses_blocks = true},
            lock);
  });
}

CUmemGenericAllocationHandle add_handle(std::shared_ptr<Pages> pages) {
  static CUmemGenericAllocationHandle count = 0;
  if (pages->handle == 0) pages->handle = ++count;
  ++pages->references;
  const CUmemGenericAllocationHandle handle = pages->handle;
  handles[handle] = std::move(pages);
  return handle;
}

const std::shared_ptr<Pages>& pages_of(CUmemGenericAllocationHandle handle) {
  require(handles.contains(handle), CUDA_ERROR_INVALID_VALUE, "the handle has been released");
  return handles[handle];
}

void write_attribute(const std::optional<Region>& found, CUpointer_attribute attribute,
                     void* answer, CUdeviceptr address) {
  const auto give = [&](auto value) { std::memcpy(answer, &value, sizeof value); };
  const Region region = found.value_or(Region{});
  const bool is_on_host = found && !region.pages && region.kind != Kind::Managed;
  const int ordinal = ordinal_of(region.pages ? region.home() : region.maker);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(ordinal < 0 || region.kind == Kind::Mapped || region.kind == Kind::Pool
                      ? uintptr_t{0}
                      : uintptr_t(primary_context_of(ordinal)));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(!found ? 0 : is_on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return give(found ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return give(region.pages ? 0 : address);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return give(region.serial);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(unsigned(region.kind == Kind::Managed));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(ordinal);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return give(unsigned(region.kind == Kind::Plain));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(uintptr_t(region.begin));
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return give(region.bytes);
    default:
      throw Refusal{CUDA_ERROR_NOT_SUPPORTED, "virtual GPUs lack this attribute"};
  }
}

}  // namespace
}  // namespace vgpu

using namespace vgpu;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return answer([&] { *address = allocate_now(Kind::Plain, bytes); });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
  return answer([&] { *address = allocate_now(Kind::Managed, bytes); });
}

CUresult cuMemAllocHost(void** memory, size_t bytes) {
  return answer([&] { *memory = to_pointer(allocate_now(Kind::Pinned, bytes)); });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return cuMemAllocHost(memory, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  return free_when_idle(to_pointer(address), {Kind::Plain, Kind::Managed, Kind::Pool});
}

CUresult cuMemFreeHost(void* memory) { return free_when_idle(memory, {Kind::Pinned}); }

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return answer([&] {
    stream = resolve(stream);
    Region region = allocate(Kind::Pool, bytes, healthy(stream->context));
    *address = CUdeviceptr(region.begin);
    if (!stream->capture) return;
    const auto bring_in = [region] { add_region(region); };
    capture_node(stream, {CU_GRAPH_NODE_TYPE_MEM_ALLOC, stream->context, {.on_host = bring_in}});
    region.awaits_graph = true;
    add_region(region);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return answer([&](Lock& lock) {
    const Region region = region_at(to_pointer(address), {Kind::Pool, Kind::Plain});
    if ((stream = resolve(stream))->capture) {
      stream->capture->graph->keepsakes.emplace_back(nullptr, [=](void*) { free_region(region); });
      return capture_node(stream, {CU_GRAPH_NODE_TYPE_MEM_FREE, stream->context});
    }
    const auto run = [region] { return free_region(region), true; };
    enqueue(stream, CU_GRAPH_NODE_TYPE_MEM_FREE, {.on_gpu = run}, lock);
  });
}

CUresult cuMemHostRegister(void* memory, size_t bytes, unsigned flags) {
  return answer([&] {
    refuse_during_capture();
    auto* begin = static_cast<std::byte*>(memory);
    require(!find_region(begin) && !find_region(begin + bytes - 1),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    const int gpu = current_context()->gpu.number();
    add_region({begin, bytes, Kind::Registered, gpu,
                (flags & CU_MEMHOSTREGISTER_PORTABLE) != 0 ? ~GpuSet{0} : only(gpu)});
  });
}

CUresult cuMemHostUnregister(void* memory) { return free_when_idle(memory, {Kind::Registered}); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned /*flags*/) {
  return answer([&] {
    const std::optional<Region> region = known_region(memory);
    require(region && !region->pages && (region->granted & only(current_context()->gpu.number())),
            CUDA_ERROR_INVALID_VALUE);
    *address = CUdeviceptr(memory);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                CUdeviceptr address) {
  return answer([&] {
    const std::optional<Region> region = known_region(to_pointer(address));
    for (unsigned i = 0; i < count; ++i)
      write_attribute(region, attributes[i], answers[i], address);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (!known_region(to_pointer(address))) return CUDA_ERROR_INVALID_VALUE;
  return cuPointerGetAttributes(1, &attribute, &value, address);
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return answer([&] {
    current_context();
    const std::optional<Region> region = known_region(to_pointer(address));
    require(region.has_value(), CUDA_ERROR_NOT_FOUND);
    if (base != nullptr) *base = CUdeviceptr(region->begin);
    if (bytes != nullptr) *bytes = region->bytes;
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to_pointer(to), Side::Any, to_pointer(from), Side::Any, bytes, stream, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(to_pointer(to), Side::Device, from, Side::Any, bytes, stream, false);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, Side::Any, to_pointer(from), Side::Device, bytes, stream, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to_pointer(to), Side::Device, to_pointer(from), Side::Device, bytes, stream, false);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copy(to_pointer(to), Side::Device, from, Side::Any, bytes, nullptr, true);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copy(to, Side::Any, to_pointer(from), Side::Device, bytes, nullptr, true);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fill(address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return fill(address, value, count, stream);
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return answer([&] { *bytes = kGranularity; });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  return answer([&] {
    require(bytes != 0 && bytes % kGranularity == 0, CUDA_ERROR_INVALID_VALUE,
            "the size is no multiple of the granularity");
    require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED);
    *handle = add_handle(create_pages(gpu_of(properties->location.id), bytes));
    handles[*handle]->is_exportable =
        (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return answer([&] {
    if (--pages_of(handle)->references == 0) handles.erase(handle);
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return answer([&] {
    const std::optional<Region> region = find_region(address);
    require(region && region->kind == Kind::Mapped, CUDA_ERROR_INVALID_VALUE);
    *handle = add_handle(region->pages);
  });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type,
                                      unsigned long long /*flags*/) {
  return answer([&] {
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && pages_of(handle)->is_exportable,
            CUDA_ERROR_INVALID_VALUE);
    const int file = fcntl(pages_of(handle)->descriptor(), F_DUPFD_CLOEXEC, 0);
    require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(descriptor) = file;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType /*type*/) {
  return answer([&] {
    std::shared_ptr<Pages> pages = Pages::open(int(intptr_t(descriptor)));
    require(pages != nullptr, CUDA_ERROR_OPERATING_SYSTEM);
    *handle = add_handle(std::move(pages));
  });
}

// The file behind the pages stands in for a dma-buf.
CUresult cuMemGetHandleForAddressRange(void* descriptor, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType /*type*/,
                                       unsigned long long /*flags*/) {
  return answer([&] {
    const std::optional<Region> region = find_region(to_pointer(address));
    const auto page = size_t(sysconf(_SC_PAGESIZE));
    require(address % page == 0 && bytes % page == 0, CUDA_ERROR_INVALID_VALUE,
            "the range is not one of whole host pages");
    require(region && (region->kind == Kind::Mapped || region->kind == Kind::Plain) &&
                address - CUdeviceptr(region->begin) + bytes <= region->pages->bytes(),
            CUDA_ERROR_NOT_SUPPORTED);
    // The file's own position says where the range begins.
    const std::string path = "/proc/self/fd/" + std::to_string(region->pages->descriptor());
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    lseek(file, off_t(address - CUdeviceptr(region->begin)), SEEK_SET);
    *static_cast<int*>(descriptor) = file;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* base, size_t bytes, size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  return answer([&] {
    require(bytes != 0 && bytes % kGranularity == 0, CUDA_ERROR_INVALID_VALUE,
            "the size is no multiple of the granularity");
    alignment = std::max(alignment, kGranularity);
    std::byte* wide = map_anonymous(nullptr, bytes + alignment, PROT_NONE);
    const size_t head = -uintptr_t(wide) % alignment;
    munmap(wide, head);
    munmap(wide + head + bytes, alignment - head);
    reservations[wide + head] = bytes;
    *base = CUdeviceptr(wide + head);
  });
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t bytes) {
  return answer([&] {
    const auto found = reservations.find(to_pointer(base));
    require(found != reservations.end() && found->second == bytes, CUDA_ERROR_INVALID_VALUE,
            "no such range is reserved");
    for (size_t at = 0; at < bytes; at += kGranularity) {
      require(!find_region(to_pointer(base + at)), CUDA_ERROR_INVALID_VALUE,
              "memory is still mapped there");
    }
    munmap(found->first, bytes);
    reservations.erase(found);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return answer([&] {
    std::byte* const begin = to_pointer(address);
    const auto reserved = reservations.lower_bound(begin);
    const std::shared_ptr<Pages>& pages = pages_of(handle);
    require(reserved != reservations.end() && begin + bytes <= reserved->first + reserved->second &&
                (address | bytes) % kGranularity == 0 && offset == 0 && bytes <= pages->bytes() &&
                !find_region(begin) && !find_region(begin + bytes - 1),
            CUDA_ERROR_INVALID_VALUE,
            "the range is not reserved, free, aligned and of the right size");
    add_region({pages->map(begin, bytes), bytes, Kind::Mapped, kHost, 0, pages});
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return answer([&] {
    region_at(to_pointer(address), {Kind::Mapped});
    const std::vector<Region> regions = regions_of(to_pointer(address), bytes);
    require(!regions.empty() && !regions.back().holds(to_pointer(address + bytes)),
            CUDA_ERROR_INVALID_VALUE, "only whole mappings can be unmapped");
    for (const Region& region : regions) remove_region(region.begin);
    map_anonymous(to_pointer(address), bytes, PROT_NONE);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* grants,
                        size_t count) {
  return answer([&] {
    check_range(to_pointer(address), bytes, true);
    for (Region& region : regions_of(to_pointer(address), bytes)) {
      require(region.kind == Kind::Mapped, CUDA_ERROR_INVALID_VALUE);
      for (const CUmemAccessDesc& grant : std::span(grants, count)) {
        const int gpu = gpu_of(grant.location.id);
        require(Machine::get().reaches(gpu, region.home()), CUDA_ERROR_INVALID_DEVICE);
        region.granted &= ~only(gpu);
        if (grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) region.granted |= only(gpu);
      }
      add_region(region);
    }
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return answer([&] {
    const std::optional<Region> region = find_region(to_pointer(address));
    require(region && region->kind == Kind::Plain, CUDA_ERROR_INVALID_VALUE);
    const IpcHandle fields{getpid(), region->pages->descriptor(), region->bytes};
    std::memcpy(&(*handle = {}), &fields, sizeof fields);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return answer([&] {
    IpcHandle fields{};
    std::memcpy(&fields, &handle, sizeof fields);
    require(fields.process != getpid(), CUDA_ERROR_INVALID_CONTEXT,
            "a process cannot open its own handle");
    const int gpu = current_context()->gpu.number();
    const std::string path = fmt::format("/proc/{}/fd/{}", fields.process, fields.descriptor);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    const std::shared_ptr<Pages> pages = Pages::open(file);
    close(file);
    require(pages != nullptr, CUDA_ERROR_INVALID_HANDLE);
    require(Machine::get().reaches(gpu, pages->gpu()), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    const bool is_granted = gpu == pages->gpu() || flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
    std::byte* const begin = pages->map(nullptr, fields.bytes);
    add_region({begin, fields.bytes, Kind::Ipc, gpu, is_granted ? only(gpu) : 0, pages});
    *address = CUdeviceptr(begin);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return free_when_idle(to_pointer(address), {Kind::Ipc});
}
