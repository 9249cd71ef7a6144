// The functions that CUDA's driver and HIP have in the same form: X(ours, CUDA's, HIP's,
// parameters). A GPU's addresses are pointers here. nvidia.cpp checks the parameters against
// cuda.h, and tests/amd/hip_header.cpp against HIP's header.
#pragma once

// clang-format off
#define TUTTI_COMMON_FUNCTIONS(X) \
  X(explain, cuGetErrorString, hipDrvGetErrorString, Result, const char**) \
  X(device_at, cuDeviceGet, hipDeviceGet, int*, int) \
  X(device_name, cuDeviceGetName, hipDeviceGetName, char*, int, int) \
  X(device_uuid, cuDeviceGetUuid, hipDeviceGetUuid, Uuid*, int) \
  X(device_bus_id, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, char*, int, int) \
  X(device_bytes, cuDeviceTotalMem, hipDeviceTotalMem, size_t*, int) \
  X(can_access_peer, cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, int*, int, int) \
  X(context_device, cuCtxGetDevice, hipGetDevice, int*) \
  X(synchronize_context, cuCtxSynchronize, hipDeviceSynchronize, void) \
  X(load_module, cuModuleLoadData, hipModuleLoadData, Module*, const void*) \
  X(find_kernel, cuModuleGetFunction, hipModuleGetFunction, Function*, Module, const char*) \
  X(allocate, cuMemAlloc, hipMalloc, void**, size_t) \
  X(deallocate, cuMemFree, hipFree, void*) \
  X(free_pinned, cuMemFreeHost, hipHostFree, void*) \
  X(memory_info, cuMemGetInfo, hipMemGetInfo, size_t*, size_t*) \
  X(pin, cuMemHostRegister, hipHostRegister, void*, size_t, unsigned) \
  X(unpin, cuMemHostUnregister, hipHostUnregister, void*) \
  X(pinned_address, cuMemHostGetDevicePointer, hipHostGetDevicePointer, void**, void*, unsigned) \
  X(copy_to_device, cuMemcpyHtoDAsync, hipMemcpyHtoDAsync, void*, const void*, size_t, Stream) \
  X(copy_to_host, cuMemcpyDtoHAsync, hipMemcpyDtoHAsync, void*, const void*, size_t, Stream) \
  X(copy_on_device, cuMemcpyDtoDAsync, hipMemcpyDtoDAsync, void*, const void*, size_t, Stream) \
  X(fill, cuMemsetD8Async, hipMemsetD8Async, void*, uint8_t, size_t, Stream) \
  X(describe_pointer, cuPointerGetAttributes, hipDrvPointerGetAttributes, \
    unsigned, PointerFact*, void**, const void*) \
  X(release_memory, cuMemRelease, hipMemRelease, MemoryHandle) \
  X(reserve_addresses, cuMemAddressReserve, hipMemAddressReserve, \
    void**, size_t, size_t, void*, uint64_t) \
  X(free_addresses, cuMemAddressFree, hipMemAddressFree, void*, size_t) \
  X(map, cuMemMap, hipMemMap, void*, size_t, size_t, MemoryHandle, uint64_t) \
  X(unmap, cuMemUnmap, hipMemUnmap, void*, size_t) \
  X(grant_access, cuMemSetAccess, hipMemSetAccess, void*, size_t, const Grant*, size_t) \
  X(export_memory, cuMemExportToShareableHandle, hipMemExportToShareableHandle, \
    void*, MemoryHandle, int, uint64_t) \
  X(import_memory, cuMemImportFromShareableHandle, hipMemImportFromShareableHandle, \
    MemoryHandle*, void*, int) \
  X(export_range, cuMemGetHandleForAddressRange, hipMemGetHandleForAddressRange, \
    void*, void*, size_t, int, uint64_t) \
  X(create_stream, cuStreamCreate, hipStreamCreateWithFlags, Stream*, unsigned) \
  X(create_stream_with_priority, cuStreamCreateWithPriority, hipStreamCreateWithPriority, \
    Stream*, unsigned, int) \
  X(destroy_stream, cuStreamDestroy, hipStreamDestroy, Stream) \
  X(synchronize_stream, cuStreamSynchronize, hipStreamSynchronize, Stream) \
  X(query_stream, cuStreamQuery, hipStreamQuery, Stream) \
  X(stream_id, cuStreamGetId, hipStreamGetId, Stream, unsigned long long*) \
  X(wait_for_event, cuStreamWaitEvent, hipStreamWaitEvent, Stream, EventHandle, unsigned) \
  X(write_word, cuStreamWriteValue32, hipStreamWriteValue32, Stream, void*, uint32_t, unsigned) \
  X(create_event, cuEventCreate, hipEventCreateWithFlags, EventHandle*, unsigned) \
  X(destroy_event, cuEventDestroy, hipEventDestroy, EventHandle) \
  X(record_event, cuEventRecord, hipEventRecord, EventHandle, Stream) \
  X(query_event, cuEventQuery, hipEventQuery, EventHandle) \
  X(elapsed_ms, cuEventElapsedTime, hipEventElapsedTime, float*, EventHandle, EventHandle) \
  X(begin_capture, cuStreamBeginCapture, hipStreamBeginCapture, Stream, CaptureMode) \
  X(end_capture, cuStreamEndCapture, hipStreamEndCapture, Stream, GraphHandle*) \
  X(capture_status, cuStreamIsCapturing, hipStreamIsCapturing, Stream, CaptureStatus*) \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, \
    CaptureMode*) \
  X(instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, \
    Executable*, GraphHandle, uint64_t) \
  X(launch_graph, cuGraphLaunch, hipGraphLaunch, Executable, Stream) \
  X(upload_graph, cuGraphUpload, hipGraphUpload, Executable, Stream) \
  X(destroy_graph, cuGraphDestroy, hipGraphDestroy, GraphHandle) \
  X(destroy_executable, cuGraphExecDestroy, hipGraphExecDestroy, Executable) \
  X(add_record_node, cuGraphAddEventRecordNode, hipGraphAddEventRecordNode, \
    GraphNode*, GraphHandle, const GraphNode*, size_t, EventHandle) \
  X(create_user_object, cuUserObjectCreate, hipUserObjectCreate, \
    UserObject*, void*, void (*)(void*), unsigned, unsigned) \
  X(retain_user_object, cuGraphRetainUserObject, hipGraphRetainUserObject, \
    GraphHandle, UserObject, unsigned, unsigned)

// The same for numbers: X(ours, CUDA's, HIP's).
#define TUTTI_COMMON_NUMBERS(X) \
  X(kSuccess, CUDA_SUCCESS, hipSuccess) \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory) \
  X(kDeinitialized, CUDA_ERROR_DEINITIALIZED, hipErrorDeinitialized) \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, hipErrorNoDevice) \
  X(kNotReady, CUDA_ERROR_NOT_READY, hipErrorNotReady) \
  X(kPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, hipErrorPeerAccessAlreadyEnabled) \
  X(kNotSupported, CUDA_ERROR_NOT_SUPPORTED, hipErrorNotSupported) \
  X(kRefusedInCapture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, hipErrorStreamCaptureUnsupported) \
  X(kNonBlocking, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking) \
  X(kUntimed, CU_EVENT_DISABLE_TIMING, hipEventDisableTiming) \
  X(kWaitOutsideCapture, CU_EVENT_WAIT_EXTERNAL, hipEventWaitExternal) \
  X(kPinForAllDevices, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP, \
    hipHostRegisterPortable | hipHostRegisterMapped) \
  X(kAsDescriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, hipMemHandleTypePosixFileDescriptor) \
  X(kAsDmaBuffer, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, hipMemRangeHandleTypeDmaBufFd) \
  X(kDeviceLocation, CU_MEM_LOCATION_TYPE_DEVICE, hipMemLocationTypeDevice) \
  X(kReadAndWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, hipMemAccessFlagsProtReadWrite) \
  X(kHostMemoryType, CU_MEMORYTYPE_HOST, hipMemoryTypeHost) \
  X(kNoDestructorSync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, hipUserObjectNoDestructorSync) \
  X(kMoveToGraph, CU_GRAPH_USER_OBJECT_MOVE, hipGraphUserObjectMove) \
  X(kAddDependencies, CU_STREAM_ADD_CAPTURE_DEPENDENCIES, hipStreamAddCaptureDependencies) \
  X(CaptureMode::Relaxed, CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed) \
  X(CaptureStatus::None, CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone) \
  X(CaptureStatus::Active, CU_STREAM_CAPTURE_STATUS_ACTIVE, hipStreamCaptureStatusActive) \
  X(PointerFact::MemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE) \
  X(PointerFact::IsManaged, CU_POINTER_ATTRIBUTE_IS_MANAGED, HIP_POINTER_ATTRIBUTE_IS_MANAGED) \
  X(PointerFact::IsFromPlainMalloc, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, \
    HIP_POINTER_ATTRIBUTE_IS_LEGACY_HIP_IPC_CAPABLE) \
  X(PointerFact::RangeStart, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR) \
  X(PointerFact::RangeBytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, HIP_POINTER_ATTRIBUTE_RANGE_SIZE)
// clang-format on
