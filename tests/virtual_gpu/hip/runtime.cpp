// A stand-in for libamdhip64. It passes each call on to the virtual GPUs' CUDA driver, so a test
// may make its buffers and streams through either. Where HIP's source differs from CUDA, it acts as
// HIP. Its numbers are from HIP's header, and share nothing with src/driver.
#include <cuda.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "virtual_gpu/driver/machine.h"

namespace {

thread_local CUresult last_error = CUDA_SUCCESS;
auto& cached_mutex = *new std::mutex;
auto& cached_memory = *new std::set<CUmemGenericAllocationHandle>;

// Every call starts the runtime, and a thread that has chosen no device has the first. An error
// stays until hipGetLastError takes it.
CUresult as_hip(auto&& call) {
  CUresult result = cuInit(0);
  if (CUcontext context = nullptr;
      result == CUDA_SUCCESS && cuCtxGetCurrent(&context) == CUDA_SUCCESS && context == nullptr) {
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
  }
  if (result == CUDA_SUCCESS) result = call();
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = result;
  return result;
}

// VIRTUAL_GPUS_DROP_LAUNCH=N makes the process's Nth launch with work do nothing.
bool drops_launch(const void* argument) {
  static const char* const wanted = std::getenv("VIRTUAL_GPUS_DROP_LAUNCH");
  static std::atomic<long> launches = 0;
  void* states = nullptr;  // A warm-up's argument is all zeros.
  std::memcpy(&states, argument, sizeof states);
  return wanted != nullptr && states != nullptr && ++launches == std::atol(wanted);
}

struct HipAllocationProperties {
  int type, handle_types, location_type, device;
  void* metadata;
  unsigned char compression, for_rdma;
  unsigned short usage;
};

}  // namespace

#if CUDA_VERSION >= 13000
#define NO_EDGE_DATA nullptr,
#else
#define NO_EDGE_DATA
#endif

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): HIP fixes these names.
#pragma GCC visibility push(default)
extern "C" {

// All of these take at most six arguments, each in an integer register.
using Word = uintptr_t;
#define FORWARD(hip, cuda)                                                               \
  CUresult hip(Word a, Word b, Word c, Word d, Word e, Word f) {                         \
    const auto theirs = reinterpret_cast<decltype(&hip)>(reinterpret_cast<void*>(cuda)); \
    return as_hip([&] { return theirs(a, b, c, d, e, f); });                             \
  }

// clang-format off
FORWARD(hipDrvGetErrorString, cuGetErrorString)
FORWARD(hipGetDeviceCount, cuDeviceGetCount)
FORWARD(hipGetDevice, cuCtxGetDevice)
FORWARD(hipDeviceGet, cuDeviceGet)
FORWARD(hipDeviceGetName, cuDeviceGetName)
FORWARD(hipDeviceGetUuid, cuDeviceGetUuid)
FORWARD(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId)
FORWARD(hipDeviceTotalMem, cuDeviceTotalMem)
FORWARD(hipDeviceCanAccessPeer, cuDeviceCanAccessPeer)
FORWARD(hipDeviceSynchronize, cuCtxSynchronize)
FORWARD(hipModuleGetFunction, cuModuleGetFunction)
FORWARD(hipMalloc, cuMemAlloc)
FORWARD(hipFree, cuMemFree)
FORWARD(hipHostMalloc, cuMemAllocHost)
FORWARD(hipHostFree, cuMemFreeHost)
FORWARD(hipMemGetInfo, cuMemGetInfo)
FORWARD(hipHostRegister, cuMemHostRegister)
FORWARD(hipHostUnregister, cuMemHostUnregister)
FORWARD(hipHostGetDevicePointer, cuMemHostGetDevicePointer)
FORWARD(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync)
FORWARD(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync)
FORWARD(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync)
FORWARD(hipMemsetD8Async, cuMemsetD8Async)
FORWARD(hipMemRelease, cuMemRelease)
FORWARD(hipMemAddressReserve, cuMemAddressReserve)
FORWARD(hipMemAddressFree, cuMemAddressFree)
FORWARD(hipMemMap, cuMemMap)
FORWARD(hipMemUnmap, cuMemUnmap)
FORWARD(hipMemSetAccess, cuMemSetAccess)
FORWARD(hipMemImportFromShareableHandle, cuMemImportFromShareableHandle)
FORWARD(hipMemGetHandleForAddressRange, cuMemGetHandleForAddressRange)
FORWARD(hipStreamCreateWithFlags, cuStreamCreate)
FORWARD(hipStreamCreateWithPriority, cuStreamCreateWithPriority)
FORWARD(hipStreamDestroy, cuStreamDestroy)
FORWARD(hipStreamSynchronize, cuStreamSynchronize)
FORWARD(hipStreamQuery, cuStreamQuery)
FORWARD(hipStreamGetId, cuStreamGetId)
FORWARD(hipStreamWaitEvent, cuStreamWaitEvent)
FORWARD(hipStreamWriteValue32, cuStreamWriteValue32)
FORWARD(hipEventCreateWithFlags, cuEventCreate)
FORWARD(hipEventDestroy, cuEventDestroy)
FORWARD(hipEventRecord, cuEventRecord)
FORWARD(hipEventQuery, cuEventQuery)
FORWARD(hipEventElapsedTime, cuEventElapsedTime)
FORWARD(hipStreamBeginCapture, cuStreamBeginCapture)
FORWARD(hipStreamEndCapture, cuStreamEndCapture)
FORWARD(hipStreamIsCapturing, cuStreamIsCapturing)
FORWARD(hipThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode)
FORWARD(hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags)
FORWARD(hipGraphLaunch, cuGraphLaunch)
FORWARD(hipGraphUpload, cuGraphUpload)
FORWARD(hipGraphDestroy, cuGraphDestroy)
FORWARD(hipGraphExecDestroy, cuGraphExecDestroy)
FORWARD(hipGraphAddEventRecordNode, cuGraphAddEventRecordNode)
FORWARD(hipUserObjectCreate, cuUserObjectCreate)
FORWARD(hipGraphRetainUserObject, cuGraphRetainUserObject)
// clang-format on

CUresult hipGetLastError() { return std::exchange(last_error, CUDA_SUCCESS); }

CUresult hipRuntimeGetVersion(int* version) {
  const char* other = std::getenv("VIRTUAL_GPUS_HIP_VERSION");
  *version = other != nullptr ? std::atoi(other) : 70226015;
  return CUDA_SUCCESS;
}

CUresult hipSetDevice(int device) {
  return as_hip([&] {
    CUcontext context = nullptr;
    const CUresult result = cuDevicePrimaryCtxRetain(&context, device);
    return result != CUDA_SUCCESS ? result : cuCtxSetCurrent(context);
  });
}

CUresult hipDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr std::pair<int, CUdevice_attribute> kKnown[] = {
      {63, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {66, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES},
      {67, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID},
      {68, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID},
      {69, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID},
      {89, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED}};
  return as_hip([&] {
    for (const auto& [number, theirs] : kKnown) {
      if (number == attribute) return cuDeviceGetAttribute(value, theirs, device);
    }
    return CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult hipModuleLoadData(CUmodule* module, const char* image) {
  return as_hip([&] {
    const bool is_bundle = std::string_view(image).starts_with("__CLANG_OFFLOAD_BUNDLE__");
    return is_bundle ? cuModuleLoadData(module, image) : CUDA_ERROR_INVALID_IMAGE;
  });
}

CUresult hipModuleLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                               unsigned block_x, unsigned block_y, unsigned block_z,
                               unsigned shared_bytes, CUstream stream, void** arguments,
                               void** extra) {
  if (last_error != CUDA_SUCCESS) {
    vgpu::stop("an earlier call's error was left for the program's hipGetLastError");
  }
  if (block_x % 64 != 0) vgpu::stop("a block has a partial wavefront");
  if (drops_launch(arguments[0])) return CUDA_SUCCESS;
  return as_hip([&] {
    return cuLaunchKernel(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, arguments, extra);
  });
}

CUresult hipMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, int kind, CUstream stream) {
  return as_hip([&] {
    return kind == 4 ? cuMemcpyAsync(to, from, bytes, stream) : CUDA_ERROR_INVALID_VALUE;
  });
}

// Unlike CUDA, HIP fails for memory that it does not know.
CUresult hipDrvPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                    CUdeviceptr address) {
  return as_hip([&] {
    unsigned type = 0;
    const CUresult result = cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    return result != CUDA_SUCCESS ? result
                                  : cuPointerGetAttributes(count, attributes, answers, address);
  });
}

// The memory is the current device's, whichever the properties name.
CUresult hipMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                      const HipAllocationProperties* asked, unsigned long long flags) {
  return as_hip([&] {
    const bool is_cached = asked->type == 1;
    if (!is_cached && asked->type != 0x40000000) return CUDA_ERROR_INVALID_VALUE;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CUmemAllocationHandleType(asked->handle_types);
    properties.location.type = CUmemLocationType(asked->location_type);
    cuCtxGetDevice(&properties.location.id);
    const CUresult result = cuMemCreate(handle, bytes, &properties, flags);
    const std::lock_guard lock(cached_mutex);
    cached_memory.erase(*handle);
    if (is_cached) cached_memory.insert(*handle);
    return result;
  });
}

CUresult hipMemExportToShareableHandle(void* fd, CUmemGenericAllocationHandle handle,
                                       CUmemAllocationHandleType type, unsigned long long flags) {
  const std::lock_guard lock(cached_mutex);
  if (cached_memory.contains(handle)) {
    vgpu::stop("cached memory is shared with a peer, whose writes a running kernel may not see");
  }
  return as_hip([&] { return cuMemExportToShareableHandle(fd, handle, type, flags); });
}

CUresult hipStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                    CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  return as_hip(
      [&] { return cuStreamGetCaptureInfo(stream, status, id, graph, nodes, NO_EDGE_DATA count); });
}

CUresult hipStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count,
                                            unsigned flags) {
  return as_hip(
      [&] { return cuStreamUpdateCaptureDependencies(stream, nodes, NO_EDGE_DATA count, flags); });
}

CUresult hipGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                 size_t count) {
  return as_hip([&] { return cuGraphAddDependencies(graph, from, to, NO_EDGE_DATA count); });
}

CUresult hipGraphRemoveDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                    size_t count) {
  return as_hip([&] { return cuGraphRemoveDependencies(graph, from, to, NO_EDGE_DATA count); });
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
