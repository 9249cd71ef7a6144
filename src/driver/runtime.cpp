#include "driver/runtime.h"

#include "base/error.h"
#include "driver/vendor.h"

namespace tutti::driver {

#if !TUTTI_HAS_CUDA
Runtime load_nvidia_runtime() {
  fail(ncclInvalidUsage, "this build of Tutti has no support for NVIDIA's GPUs");
}
#endif

const Runtime& runtime() {
  static const Runtime table = vendor() == Vendor::Amd ? load_amd_runtime() : load_nvidia_runtime();
  return table;
}

void fail_with_result(Result result, std::string_view action) {
  const char* reason = nullptr;
  runtime().explain(result, &reason);
  fail(ncclUnhandledCudaError, "{}: {} error {} ({})", action, vendor_facts().runtime, result,
       reason == nullptr ? "unknown" : reason);
}

ContextHandle primary_context(int device) {
  int handle = 0;
  check(runtime().device_at(&handle, device), fmt::format("finding GPU {}", device));
  ContextHandle context = nullptr;
  check(runtime().open_device(&context, handle), fmt::format("opening GPU {}", device));
  return context;
}

ContextScope::ContextScope(ContextHandle context) {
  check(runtime().current_context(&previous_), "reading the current GPU context");
  changed_ = previous_ != context;
  if (changed_) check(runtime().set_context(context), "entering the communicator's GPU context");
}

ContextScope::~ContextScope() {
  if (changed_) runtime().set_context(previous_);
}

}  // namespace tutti::driver
