// The few functions of the CUDA driver that stand in for a network card's DMA.
#include <dlfcn.h>

#include <cstring>
#include <map>
#include <mutex>

#include "wire.h"

namespace strict {
namespace {

constexpr int kDeviceOrdinalAttribute = 9;
constexpr int kRelaxedCaptureMode = 2;
constexpr unsigned kNonBlockingStream = 1;

template <typename... Args>
void call_driver(const char* name, Args... args) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto function = reinterpret_cast<int (*)(Args...)>(driver ? dlsym(driver, name) : nullptr);
  require(function != nullptr && function(args...) == 0, name);
}

struct CopyEngine {
  void* context = nullptr;
  void* stream = nullptr;
};

CopyEngine engine_for(const void* gpu) {
  static std::mutex mutex;
  static std::map<int, CopyEngine> engines;
  int device = 0;
  call_driver("cuPointerGetAttribute", &device, kDeviceOrdinalAttribute, gpu);
  const std::lock_guard lock(mutex);
  CopyEngine& engine = engines[device];
  if (engine.context == nullptr) {
    call_driver("cuDevicePrimaryCtxRetain", &engine.context, device);
    call_driver("cuCtxPushCurrent_v2", engine.context);
    call_driver("cuStreamCreate", &engine.stream, kNonBlockingStream);
    call_driver("cuCtxPopCurrent_v2", &engine.context);
  }
  return engine;
}

}  // namespace

void copy_with_gpu(void* to, const void* from, size_t bytes, const void* gpu) {
  if (is_set_to("STRICT_NET_GPU", "pretend")) {
    std::memcpy(to, from, bytes);
    return;
  }
  CopyEngine engine = engine_for(gpu);
  int capture_mode = kRelaxedCaptureMode;
  call_driver("cuCtxPushCurrent_v2", engine.context);
  call_driver("cuThreadExchangeStreamCaptureMode", &capture_mode);
  call_driver("cuMemcpyAsync", to, from, bytes, engine.stream);
  call_driver("cuStreamSynchronize", engine.stream);
  call_driver("cuThreadExchangeStreamCaptureMode", &capture_mode);
  call_driver("cuCtxPopCurrent_v2", &engine.context);
}

}  // namespace strict
