// The runtime's table, from HIP. HIP has no contexts, so a context here stands for a device.
#include "base/error.h"
#include "driver/hip.h"

namespace tutti::driver {
namespace {

#define TUTTI_HIP(name, ...) hip::without_trace(hip::functions().name(__VA_ARGS__))

ContextHandle context_of_device(int device) {
  return reinterpret_cast<ContextHandle>(uintptr_t(device) + 1);
}
int device_of_context(ContextHandle context) { return int(uintptr_t(context) - 1); }

void require_recent_hip() {
  if (hip::device_count() == 0) fail(ncclUnhandledCudaError, "no GPU is visible to this process");
  int version = 0;
  TUTTI_HIP(hipRuntimeGetVersion, &version);
  if (version < hip::kOldestVersion) {
    fail(ncclUnhandledCudaError, "this process has HIP {}, and Tutti needs {} or later",
         hip::release_of(version), hip::release_of(hip::kOldestVersion));
  }
#define TUTTI_REQUIRE(name, ...) \
  if (hip::functions().name == nullptr) fail(ncclUnhandledCudaError, "libamdhip64 lacks " #name);
#define TUTTI_REQUIRE_COMMON(ours, cuda, name, ...) TUTTI_REQUIRE(name, )
  TUTTI_HIP_FUNCTIONS(TUTTI_REQUIRE)
  TUTTI_COMMON_FUNCTIONS(TUTTI_REQUIRE_COMMON)
#undef TUTTI_REQUIRE_COMMON
#undef TUTTI_REQUIRE
}

Result hip_attribute(int* value, Attribute attribute, int device) {
  constexpr int kNever = -1;
  constexpr std::array kNumbers{hip::kMultiprocessors,    hip::kHasVirtualMemory, kNever,
                                hip::kUsesHostPageTables, hip::kPciDomain,        hip::kPciBus,
                                hip::kPciDevice};
  *value = 0;
  const int number = kNumbers[size_t(attribute)];
  return number == kNever ? kSuccess : TUTTI_HIP(hipDeviceGetAttribute, value, number, device);
}

Result hip_current_context(ContextHandle* context) {
  int device = 0;
  const Result result = TUTTI_HIP(hipGetDevice, &device);
  *context = context_of_device(device);
  return result;
}

Result hip_launch(const KernelLaunch& launch) {
  void* argument = launch.argument;
  return TUTTI_HIP(hipModuleLaunchKernel, launch.kernel, launch.blocks, launch.rows, 1,
                   launch.threads, 1, 1, launch.shared_bytes, launch.stream, &argument, nullptr);
}

Result hip_create_memory(MemoryHandle* handle, size_t bytes, int device, Sharing sharing) {
  // HIP takes the memory from the current device, whichever the properties name.
  const ContextScope scope(context_of_device(device));
  // A GPU's cache does not notice what others write to ordinary memory while a kernel runs.
  const bool is_polled = sharing == Sharing::Peers || sharing == Sharing::Network;
  const hip::AllocationProperties properties{
      .type = is_polled ? hip::kUncachedMemory : hip::kCachedMemory,
      .device = device,
      .is_for_rdma = uint8_t(sharing == Sharing::Network || sharing == Sharing::Program)};
  return TUTTI_HIP(hipMemCreate, handle, bytes, &properties, 0);
}

}  // namespace

Runtime load_amd_runtime() {
  require_recent_hip();
  Runtime table{};
#define TUTTI_ADOPT(ours, cuda, name, ...) \
  table.ours = [](auto... arguments) { return TUTTI_HIP(name, arguments...); };
  TUTTI_COMMON_FUNCTIONS(TUTTI_ADOPT)
#undef TUTTI_ADOPT
  table.attribute = hip_attribute;
  table.current_context = hip_current_context;
  table.launch = hip_launch;
  table.create_memory = hip_create_memory;
  table.open_device = [](ContextHandle* context, int device) {
    *context = context_of_device(device);
    return kSuccess;
  };
  table.set_context = [](ContextHandle context) {
    return TUTTI_HIP(hipSetDevice, device_of_context(context));
  };
  table.context_id = [](ContextHandle context, unsigned long long* id) {
    *id = uintptr_t(context);
    return kSuccess;
  };
  // Every kernel may have all of it.
  table.reserve_shared_memory = [](Function, int) { return kSuccess; };
  table.has_launch_attributes = [](Function) { return false; };
  table.allocate_pinned = [](void** memory, size_t bytes) {
    return TUTTI_HIP(hipHostMalloc, memory, bytes, hip::kCoherentHostMemory);
  };
  table.copy = [](void* to, const void* from, size_t bytes, Stream stream) {
    return TUTTI_HIP(hipMemcpyAsync, to, from, bytes, hip::kCopyAnyKind, stream);
  };
  table.capture_info = [](auto... arguments) {
    return TUTTI_HIP(hipStreamGetCaptureInfo_v2, arguments...);
  };
  table.add_capture_dependency = [](Stream stream, GraphNode node) {
    return TUTTI_HIP(hipStreamUpdateCaptureDependencies, stream, &node, 1, kAddDependencies);
  };
  table.add_edge = [](GraphHandle graph, GraphNode from, GraphNode to) {
    return TUTTI_HIP(hipGraphAddDependencies, graph, &from, &to, 1);
  };
  table.remove_edge = [](GraphHandle graph, GraphNode from, GraphNode to) {
    return TUTTI_HIP(hipGraphRemoveDependencies, graph, &from, &to, 1);
  };
  const auto refuse = [](auto...) { return kNotSupported; };
  table.enable_peer_access = refuse;
  table.retain_mapped = refuse;
  table.wait_until_set = refuse;
  table.operate_on_words = refuse;
  return table;
}

#undef TUTTI_HIP

}  // namespace tutti::driver
