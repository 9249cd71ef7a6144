// Starting the driver, and its devices, contexts and modules.
#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

#include "virtual_gpu/driver/api.h"
#include "virtual_gpu/driver/streams.h"

struct CUmod_st {
  CUcontext context;
  std::map<std::string, CUfunc_st> functions;
};

namespace vgpu {
namespace {

constexpr size_t kMemoryBytes = size_t{16} << 30;

enum class Stage { Fresh, Started, Forked };
std::atomic<Stage> stage = Stage::Fresh;
auto& visible_gpus = *new std::vector<int>;
auto& primary_contexts = *new std::map<CUdevice, CUctx_st>;
thread_local CUcontext current = nullptr;
thread_local std::vector<CUcontext> pushed_contexts;

// The handler runs once. The instruction then faults again, for a debugger or a core dump.
void explain_crash(int signal, siginfo_t* info, void* /*context*/) {
  if (running != nullptr) {
    warn(fmt::format("{}: {} at {}", describe_running_thread(), strsignal(signal), info->si_addr));
  } else if (signal == SIGSEGV && info->si_code == SEGV_PKUERR) {
    warn(fmt::format("the CPU has touched GPU memory at {}", info->si_addr));
  }
  if (info->si_code <= 0) raise(signal);
}

void watch_for_crashes() {
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_sigaction = explain_crash;
    action.sa_flags = SA_SIGINFO | SA_RESETHAND;
    sigaction(signal, &action, nullptr);
  }
}

int attribute_of(CUdevice_attribute attribute, int gpu) {
  const Model model = Machine::get().model(gpu);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return model.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return model.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return model.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return Machine::pci_bus(gpu);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return Machine::get().lanes();
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return kMostSharedBytes;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT:
      return model.architecture >= 90 ? 4 : 1;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return 1;
    default:
      return 0;
  }
}

void copy_text(char* target, int room, const std::string& text) {
  std::snprintf(target, room, "%s", text.c_str());
}

}  // namespace

CUresult answer_with(const std::function<CUresult(Lock&)>& body, const char* function) {
  if (stage != Stage::Started) return CUDA_ERROR_NOT_INITIALIZED;
  Lock lock(driver().mutex);
  try {
    return body(lock);
  } catch (const Refusal& refusal) {
    if (refusal.misuse != nullptr) warn(fmt::format("{}: {}", function, refusal.misuse));
    return refusal.result;
  }
}

int gpu_of(CUdevice ordinal) {
  require(size_t(ordinal) < visible_gpus.size(), CUDA_ERROR_INVALID_DEVICE);
  return visible_gpus[ordinal];
}

int ordinal_of(int gpu) {
  const auto found = std::ranges::find(visible_gpus, gpu);
  return found == visible_gpus.end() ? CU_DEVICE_INVALID : int(found - visible_gpus.begin());
}

CUcontext primary_context_of(CUdevice ordinal) {
  return &primary_contexts.try_emplace(ordinal, ordinal, gpu_of(ordinal)).first->second;
}

CUcontext healthy(CUcontext context) {
  require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  require(context->gpu.error == CUDA_SUCCESS, context->gpu.error);
  return context;
}

CUcontext current_context() { return healthy(current); }

void wait_for_context(CUcontext context, Lock& lock) {
  wait_for(Tasks(context->gpu.unended.begin(), context->gpu.unended.end()), lock);
}

}  // namespace vgpu

using namespace vgpu;

CUresult cuInit(unsigned /*flags*/) {
  if (stage == Stage::Forked) return CUDA_ERROR_NOT_INITIALIZED;
  const Lock lock(driver().mutex);
  if (stage == Stage::Fresh) {
    visible_gpus = Machine::get().find_visible();
    if (visible_gpus.empty()) return CUDA_ERROR_NO_DEVICE;
    watch_for_crashes();
    pthread_atfork(nullptr, nullptr, [] { stage = Stage::Forked; });
    stage = Stage::Started;
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  static const auto& texts = *new std::map<CUresult, const char*>{
      {CUDA_SUCCESS, "no error"},
      {CUDA_ERROR_INVALID_VALUE, "invalid argument"},
      {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
      {CUDA_ERROR_NOT_INITIALIZED, "initialization error"},
      {CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"},
      {CUDA_ERROR_INVALID_CONTEXT, "invalid device context"},
      {CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"},
      {CUDA_ERROR_NOT_FOUND, "named symbol not found"},
      {CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"}};
  *text = texts.contains(error) ? texts.at(error) : "see CUresult in cuda.h";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return answer([&] { *count = int(visible_gpus.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return answer([&] { *device = ordinal_of(gpu_of(ordinal)); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return answer([&] { *value = attribute_of(attribute, gpu_of(device)); });
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  return answer([&] { copy_text(name, room, Machine::get().model(gpu_of(device)).name); });
}

CUresult cuDeviceGetPCIBusId(char* id, int room, CUdevice device) {
  return answer([&] { copy_text(id, room, Machine::bus_id(gpu_of(device))); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return answer([&] {
    copy_text(uuid->bytes, sizeof uuid->bytes, fmt::format("virtual GPU {:03}", gpu_of(device)));
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  return answer([&] { *bytes = kMemoryBytes; });
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return answer([&] {
    *total = kMemoryBytes;
    *available =
        kMemoryBytes - std::min(kMemoryBytes, bytes_in_use(current_context()->gpu.number()));
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return answer(
      [&] { *can = int(device != peer && Machine::get().reaches(gpu_of(device), gpu_of(peer))); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return answer([&] { *context = primary_context_of(device); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) { return CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext* context) {
  return answer([&] { *context = current; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return answer([&] { current = context; });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return answer([&] { pushed_contexts.push_back(std::exchange(current, context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return answer([&] {
    require(current != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    if (context != nullptr) *context = current;
    current = pushed_contexts.empty() ? nullptr : pushed_contexts.back();
    if (!pushed_contexts.empty()) pushed_contexts.pop_back();
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return answer([&] {
    require(current != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    *device = current->ordinal;
  });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return answer([&] { *id = (context == nullptr ? current_context() : context)->ordinal + 1; });
}

CUresult cuCtxSynchronize() {
  return answer([&](Lock& lock) {
    refuse_during_capture();
    wait_for_context(current_context(), lock);
    return current->gpu.error;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned /*flags*/) {
  return answer([&] {
    const int from = current_context()->gpu.number();
    const int to = healthy(peer)->gpu.number();
    require(from != to && Machine::get().reaches(from, to), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(!has_peer_access(from, to), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    set_peer_access(from, to, true);
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return answer([&] {
    const int from = current_context()->gpu.number();
    require(has_peer_access(from, healthy(peer)->gpu.number()), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    set_peer_access(from, peer->gpu.number(), false);
  });
}

// The image is for real GPUs. Every module here has all kernels.
CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  return answer([&] { *module = new CUmod_st{current_context(), {}}; });
}

CUresult cuModuleUnload(CUmodule /*module*/) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return answer([&] {
    const std::optional<Kernel> kernel = Kernel::find(name);
    require(kernel.has_value(), CUDA_ERROR_NOT_FOUND,
            "compile-kernels has found no such kernel with one __grid_constant__ argument");
    *function = &module->functions.try_emplace(name, module->context, *kernel).first->second;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return answer([&] {
    const bool is_version =
        attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION || attribute == CU_FUNC_ATTRIBUTE_BINARY_VERSION;
    *value = is_version ? Machine::get().model(function->context->gpu.number()).architecture : 0;
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) {
      *value = function->kernel.traits.most_threads;
    }
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return answer([&] {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    require(size_t(value) <= kMostSharedBytes, CUDA_ERROR_INVALID_VALUE);
    function->most_shared_bytes = value;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
  return answer(
      [&] { *blocks = function->kernel.blocks_per_multiprocessor(threads, shared_bytes); });
}
