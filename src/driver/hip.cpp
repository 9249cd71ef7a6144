#include "driver/hip.h"

#include <dlfcn.h>

#include "base/error.h"
#include "driver/kfd.h"

namespace tutti::driver::hip {
namespace {

// Two copies would not know each other's streams. Some of PyTorch's wheels bring one under the last
// name, and an older release is found so that it can be refused.
void* find_loaded_copy() noexcept {
  for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"}) {
    if (void* loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  }
  return nullptr;
}

Functions find_functions() noexcept {
  void* library = find_loaded_copy();
  for (const char* path : {"libamdhip64.so.7", "/opt/rocm/lib/libamdhip64.so.7"}) {
    if (library == nullptr) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  Functions found;
  if (library == nullptr) return found;
#define TUTTI_FIND(name, ...) \
  found.name = reinterpret_cast<decltype(found.name)>(dlsym(library, #name));
#define TUTTI_FIND_COMMON(ours, cuda, name, ...) TUTTI_FIND(name, )
  TUTTI_HIP_FUNCTIONS(TUTTI_FIND)
  TUTTI_COMMON_FUNCTIONS(TUTTI_FIND_COMMON)
#undef TUTTI_FIND_COMMON
#undef TUTTI_FIND
  return found;
}

}  // namespace

bool is_loaded() noexcept { return find_loaded_copy() != nullptr; }

const Functions& functions() noexcept {
  static const Functions found = find_functions();
  return found;
}

Result without_trace(Result result) noexcept {
  if (result != kSuccess && result != kNotReady) functions().hipGetLastError();
  return result;
}

int device_count() {
  if (functions().hipGetDeviceCount == nullptr) {
    if (!has_supported_amd_gpu()) return 0;
    fail(ncclUnhandledCudaError,
         "this machine has an AMD GPU, but libamdhip64.so.7 cannot be loaded; install ROCm {} or "
         "later, or set TUTTI_DEVICE=host to use the CPU",
         release_of(kOldestVersion));
  }
  int count = 0;
  const Result result = without_trace(functions().hipGetDeviceCount(&count));
  if (result == kSuccess) return count;
  if (result == kNoDevice) return 0;
  fail(ncclUnhandledCudaError,
       "the GPU is unusable: hipGetDeviceCount failed with error {}; check the driver with "
       "rocminfo, do not fork after using HIP, or set TUTTI_DEVICE=host to use the CPU",
       result);
}

std::string release_of(int version) {
  return fmt::format("{}.{}", version / 10'000'000, version / 100'000 % 100);
}

}  // namespace tutti::driver::hip
