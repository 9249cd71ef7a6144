// The CUDA driver's functions, found at run time, for nvidia.cpp and for tests and benchmarks that
// act as CUDA programs. Only for builds where TUTTI_HAS_CUDA is 1.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "driver/runtime.h"

namespace tutti::driver {

// cuda.h turns some of these names into versioned ones, so prototype and symbol always agree.
// clang-format off
#define TUTTI_DRIVER_FUNCTIONS(X) \
  X(cuGetErrorString) X(cuDriverGetVersion) \
  X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetName) X(cuDeviceGetUuid) \
  X(cuDeviceGetPCIBusId) X(cuDeviceCanAccessPeer) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetDevice) X(cuCtxSynchronize) X(cuCtxGetId) \
  X(cuCtxEnablePeerAccess) \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuFuncGetAttribute) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuLaunchKernel) X(cuLaunchKernelEx) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemAllocManaged) \
  X(cuMemAllocAsync) X(cuMemFreeAsync) X(cuMemGetInfo) \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer) \
  X(cuMemcpyAsync) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) \
  X(cuMemsetD8Async) X(cuPointerGetAttributes) \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) X(cuMemAddressReserve) \
  X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) \
  X(cuMemGetAddressRange) X(cuMemRetainAllocationHandle) X(cuDeviceTotalMem) \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  X(cuMemGetHandleForAddressRange) X(cuStreamBatchMemOp) \
  X(cuFuncSetAttribute) X(cuStreamCreateWithPriority) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamQuery) \
  X(cuStreamGetId) X(cuStreamWaitEvent) X(cuStreamWaitValue32) X(cuStreamWriteValue32) X(cuLaunchHostFunc) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
  X(cuEventElapsedTime) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamIsCapturing) X(cuStreamGetCaptureInfo) \
  X(cuStreamUpdateCaptureDependencies) X(cuThreadExchangeStreamCaptureMode) \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphUpload) X(cuGraphDestroy) \
  X(cuGraphExecDestroy) X(cuGraphGetNodes) X(cuGraphNodeGetType) X(cuGraphAddEventWaitNode) \
  X(cuGraphAddEventRecordNode) X(cuGraphAddDependencies) X(cuGraphRemoveDependencies) \
  X(cuUserObjectCreate) X(cuGraphRetainUserObject)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define TUTTI_DECLARE(name) decltype(&::name) name = nullptr;
  TUTTI_DRIVER_FUNCTIONS(TUTTI_DECLARE)
#undef TUTTI_DECLARE
};

// Initializes the driver on first use. Throws if there is no usable GPU.
const Api& api();

inline CUdeviceptr to_device(const void* pointer) noexcept {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline std::byte* from_device(CUdeviceptr address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tutti::driver
