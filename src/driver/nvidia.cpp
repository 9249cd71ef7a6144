// The runtime's table, from CUDA's driver.
#include "driver/api.h"
#include "driver/same_abi.h"

// CUDA 13 gave edges a type.
#if CUDA_VERSION >= 13000
#define TUTTI_NO_EDGE_DATA nullptr,
#else
#define TUTTI_NO_EDGE_DATA
#endif

namespace tutti::driver {
namespace {

#define TUTTI_COMPARE(ours, cuda, hip) static_assert(int(ours) == int(cuda));
TUTTI_COMMON_NUMBERS(TUTTI_COMPARE)
#undef TUTTI_COMPARE

template <typename Ours, typename Theirs>
void adopt(Ours& ours, Theirs theirs) {
  static_assert(kSameAbi<Ours, Theirs>);
  ours = reinterpret_cast<Ours>(reinterpret_cast<void*>(theirs));
}

Result cuda_attribute(int* value, Attribute attribute, int device) {
  constexpr std::array kNumbers{CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS,
                                CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
                                CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
                                CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
                                CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID};
  return api().cuDeviceGetAttribute(value, kNumbers[size_t(attribute)], device);
}

// Only code for sm_90 or later waits for the kernel before it, and graphs need CUDA 12.3.
bool cuda_has_launch_attributes(Function kernel) {
  int architecture = 0;
  int driver_version = 0;
  api().cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel);
  api().cuDriverGetVersion(&driver_version);
  return architecture >= 90 && driver_version >= 12030;
}

Result cuda_launch(const KernelLaunch& launch) {
  std::array<CUlaunchAttribute, 2> attributes{};
  // A fence waits only for the writes of its own domain.
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN;
  attributes[0].value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[1].value.programmaticStreamSerializationAllowed = 1;
  const unsigned count = !launch.has_own_fences ? 0 : launch.may_overlap ? 2 : 1;
  const CUlaunchConfig config{
      launch.blocks, launch.rows,       1,    launch.threads, 1, 1, launch.shared_bytes,
      launch.stream, attributes.data(), count};
  void* argument = launch.argument;
  return api().cuLaunchKernelEx(&config, launch.kernel, &argument, nullptr);
}

Result cuda_create_memory(MemoryHandle* handle, size_t bytes, int device, Sharing sharing) {
  const auto has = [device](CUdevice_attribute attribute) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, attribute, device), "reading a GPU's properties");
    return value != 0;
  };
  CUmemAllocationProp properties{};
  if ((sharing == Sharing::Network || sharing == Sharing::Program) &&
      has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) {
    properties.allocFlags.gpuDirectRDMACapable = 1;
  }
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  if (has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  return api().cuMemCreate(handle, bytes, &properties, 0);
}

Result cuda_retain_mapped(MemoryHandle* handle, void** base, size_t* bytes, const void* address) {
  CUdeviceptr start = 0;
  const CUresult result = api().cuMemGetAddressRange(&start, bytes, to_device(address));
  *base = from_device(start);
  return result != CUDA_SUCCESS ? result : api().cuMemRetainAllocationHandle(handle, *base);
}

Result cuda_capture_info(Stream stream, CaptureStatus* status, unsigned long long* id,
                         GraphHandle* graph, const GraphNode** tail, size_t* count) {
  auto their_status = CUstreamCaptureStatus(*status);
  cuuint64_t their_id = 0;
#if CUDA_VERSION >= 13000
  const CUgraphEdgeData* edges = nullptr;
  const CUresult result =
      api().cuStreamGetCaptureInfo(stream, &their_status, &their_id, graph, tail, &edges, count);
#else
  const CUresult result =
      api().cuStreamGetCaptureInfo(stream, &their_status, &their_id, graph, tail, count);
#endif
  *status = CaptureStatus(their_status);
  *id = their_id;
  return result;
}

Result cuda_operate_on_words(Stream stream, std::span<const WordOperation> operations) {
  std::array<CUstreamBatchMemOpParams, kMostWordOperations> batch;
  unsigned count = 0;
  for (const WordOperation& operation : operations) {
    CUstreamBatchMemOpParams& entry = batch[count++] = {};
    if (operation.kind == WordOperation::WaitUntilAtLeast64) {
      entry.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
      entry.waitValue.address = to_device(operation.word);
      entry.waitValue.value64 = operation.value;
      entry.waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
    } else {
      entry.writeValue.operation = operation.kind == WordOperation::Write64
                                       ? CU_STREAM_MEM_OP_WRITE_VALUE_64
                                       : CU_STREAM_MEM_OP_WRITE_VALUE_32;
      entry.writeValue.address = to_device(operation.word);
      entry.writeValue.value64 = operation.value;
    }
  }
  return api().cuStreamBatchMemOp(stream, count, batch.data(), 0);
}

}  // namespace

Runtime load_nvidia_runtime() {
  const Api& cuda = api();
  Runtime table{};
#define TUTTI_ADOPT(name, theirs, hip, ...) adopt(table.name, cuda.theirs);
  TUTTI_COMMON_FUNCTIONS(TUTTI_ADOPT)
#undef TUTTI_ADOPT
  adopt(table.open_device, cuda.cuDevicePrimaryCtxRetain);
  adopt(table.current_context, cuda.cuCtxGetCurrent);
  adopt(table.set_context, cuda.cuCtxSetCurrent);
  adopt(table.context_id, cuda.cuCtxGetId);
  adopt(table.allocate_pinned, cuda.cuMemAllocHost);
  adopt(table.copy, cuda.cuMemcpyAsync);
  table.attribute = cuda_attribute;
  table.has_launch_attributes = cuda_has_launch_attributes;
  table.launch = cuda_launch;
  table.create_memory = cuda_create_memory;
  table.retain_mapped = cuda_retain_mapped;
  table.capture_info = cuda_capture_info;
  table.operate_on_words = cuda_operate_on_words;
  table.reserve_shared_memory = [](Function kernel, int bytes) -> Result {
    return api().cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  };
  table.enable_peer_access = [](ContextHandle peer) -> Result {
    return api().cuCtxEnablePeerAccess(peer, 0);
  };
  table.wait_until_set = [](Stream stream, const void* word) -> Result {
    return api().cuStreamWaitValue32(stream, to_device(word), 1, CU_STREAM_WAIT_VALUE_GEQ);
  };
  table.add_capture_dependency = [](Stream stream, GraphNode node) -> Result {
    return api().cuStreamUpdateCaptureDependencies(stream, &node, TUTTI_NO_EDGE_DATA 1,
                                                   kAddDependencies);
  };
  table.add_edge = [](GraphHandle graph, GraphNode from, GraphNode to) -> Result {
    return api().cuGraphAddDependencies(graph, &from, &to, TUTTI_NO_EDGE_DATA 1);
  };
  table.remove_edge = [](GraphHandle graph, GraphNode from, GraphNode to) -> Result {
    return api().cuGraphRemoveDependencies(graph, &from, &to, TUTTI_NO_EDGE_DATA 1);
  };
  return table;
}

}  // namespace tutti::driver
