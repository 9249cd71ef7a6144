#include "driver/api.h"

#include <dlfcn.h>

#include "base/error.h"
#include "driver/probe.h"

namespace tutti::driver {
namespace {

void* require_function(const char* name) {
  void* function = dlsym(library(), name);
  if (function == nullptr) {
    fail(ncclUnhandledCudaError, "the NVIDIA driver lacks {}; this build needs one for CUDA {}.0",
         name, CUDA_VERSION / 1000);
  }
  return function;
}

Api load_api() {
  if (device_count() == 0) fail(ncclUnhandledCudaError, "no GPU is visible to this process");
  Api loaded;
#define TUTTI_QUOTE(name) #name
#define TUTTI_LOAD(name) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(require_function(TUTTI_QUOTE(name)));
  TUTTI_DRIVER_FUNCTIONS(TUTTI_LOAD)
#undef TUTTI_LOAD
#undef TUTTI_QUOTE
  return loaded;
}

}  // namespace

const Api& api() {
  static const Api functions = load_api();
  return functions;
}

}  // namespace tutti::driver
