#include "driver/probe.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>

#include "base/error.h"
#include "base/settings_forms.h"
#include "driver/hip.h"
#include "driver/vendor.h"

namespace tutti::driver {
namespace {

// From cuda.h, which a host-only build lacks.
constexpr int kStubLibraryResult = 34;
constexpr int kMajorVersionAttribute = 75;
constexpr int kGpuDirectAttribute = 116;
constexpr int kDmaBufferAttribute = 124;

template <typename Function>
Function find_in_driver(const char* name) noexcept {
  return library() == nullptr ? nullptr : reinterpret_cast<Function>(dlsym(library(), name));
}

bool is_amd() noexcept { return vendor() == Vendor::Amd; }

Result describe_with_hip(unsigned count, PointerFact* facts, void** answers, const void* pointer) {
  return hip::without_trace(
      hip::functions().hipDrvPointerGetAttributes(count, facts, answers, pointer));
}

}  // namespace

void* library() noexcept {
  static void* const handle = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return handle;
}

int device_count() {
  if (is_amd()) return hip::device_count();
  const auto init = find_in_driver<int (*)(unsigned)>("cuInit");
  const auto get_count = find_in_driver<int (*)(int*)>("cuDeviceGetCount");
  if (init == nullptr || get_count == nullptr) {
    if (!has_nvidia_driver()) return 0;
    fail(ncclUnhandledCudaError,
         "this machine has an NVIDIA GPU, but libcuda.so.1 cannot be loaded; install the driver's "
         "libraries, or set TUTTI_DEVICE=host to use the CPU");
  }
  int count = 0;
  int result = init(0);
  if (result == 0) result = get_count(&count);
  if (result == 0 || result == kNoDevice) return count;
  if (result == kStubLibraryResult && !has_nvidia_driver()) return 0;

  const char* reason = nullptr;
  if (const auto explain = find_in_driver<int (*)(int, const char**)>("cuGetErrorString")) {
    explain(result, &reason);
  }
  fail(ncclUnhandledCudaError,
       "the GPU is unusable: cuInit failed with error {} ({}); check the driver with nvidia-smi, "
       "do not fork after using CUDA, or set TUTTI_DEVICE=host to use the CPU",
       result, reason == nullptr ? "unknown" : reason);
}

bool has_current_context() noexcept {
  // HIP does not tell a thread that has chosen device 0 from one that has chosen none.
  if (int device = 0; is_amd()) return hip::functions().hipGetDevice(&device) == 0 && device != 0;
  const auto get = find_in_driver<int (*)(void**)>("cuCtxGetCurrent");
  void* context = nullptr;
  return get != nullptr && get(&context) == 0 && context != nullptr;
}

void make_context_current(void* context) {
  runtime().set_context(static_cast<ContextHandle>(context));
}

std::optional<GpuTraits> traits_of_gpu(std::string_view bus_id) {
  if (is_amd()) return std::nullopt;
  const auto get = find_in_driver<int (*)(int*, int)>("cuDeviceGet");
  const auto get_bus_id = find_in_driver<int (*)(char*, int, int)>("cuDeviceGetPCIBusId");
  const auto get_attribute = find_in_driver<int (*)(int*, int, int)>("cuDeviceGetAttribute");
  if (get == nullptr || get_bus_id == nullptr || get_attribute == nullptr) return std::nullopt;
  for (int ordinal = 0, device = 0; get(&device, ordinal) == 0; ++ordinal) {
    std::array<char, 32> text{};
    get_bus_id(text.data(), int(text.size()) - 1, device);
    if (upper_case(text.data()) != upper_case(bus_id)) continue;
    int major = 0;
    int supports = 0;
    get_attribute(&major, kMajorVersionAttribute, device);
    get_attribute(&supports, kGpuDirectAttribute, device);
    int exports = 0;
    get_attribute(&exports, kDmaBufferAttribute, device);
    return GpuTraits{major, supports != 0, exports != 0};
  }
  return std::nullopt;
}

const char* name_of(MemoryKind kind) noexcept {
  constexpr std::array kNames{"pageable host memory", "pinned host memory", "managed memory",
                              "GPU device memory"};
  return kNames[size_t(kind)];
}

MemoryProbe::MemoryProbe() noexcept {
  if (!is_amd()) {
    query_ = find_in_driver<Query>("cuPointerGetAttributes");
  } else if (hip::is_loaded()) {
    query_ = describe_with_hip;
  }
}

MemoryKind MemoryProbe::ask_driver(const void* pointer) const noexcept {
  unsigned type = 0;
  unsigned managed = 0;
  std::array attributes{PointerFact::MemoryType, PointerFact::IsManaged};
  std::array<void*, 2> answers{&type, &managed};
  const int result = query_(2, attributes.data(), answers.data(), pointer);
  if (result != 0 || type == 0) return MemoryKind::Pageable;
  if (managed != 0) return MemoryKind::Managed;
  return type == kHostMemoryType ? MemoryKind::Pinned : MemoryKind::Device;
}

}  // namespace tutti::driver
