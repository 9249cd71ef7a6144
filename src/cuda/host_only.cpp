// What a build without nvcc has in place of the GPU executor.
#include "base/error.h"
#include "cuda/gpu.h"

namespace tutti::cuda {
namespace {

[[noreturn]] void refuse_without_cuda() {
  fail(ncclInvalidUsage,
       "this build of Tutti is host-only, as nvcc was not found; rebuild it with the CUDA toolkit, "
       "or set TUTTI_DEVICE=host to use the CPU");
}

}  // namespace

Binding bind_current_device() { refuse_without_cuda(); }
Binding bind_device(int /*device*/) { refuse_without_cuda(); }
std::unique_ptr<Executor> create_executor(Session& /*session*/, const Settings& /*settings*/,
                                          const Binding& /*binding*/) {
  refuse_without_cuda();
}
void submit(std::span<const Task> /*tasks*/) { refuse_without_cuda(); }
void record_event(const Binding& /*binding*/, void* /*event*/, void* /*stream*/) {
  refuse_without_cuda();
}
bool is_captured(const Binding& /*binding*/, void* /*stream*/) { refuse_without_cuda(); }
std::unique_ptr<StreamTimer> start_timer(const Binding& /*binding*/, void* /*stream*/) {
  refuse_without_cuda();
}
void run_in_context(const Binding& /*binding*/, const std::function<void()>& /*body*/) {
  refuse_without_cuda();
}
void* allocate_memory(size_t /*bytes*/) { refuse_without_cuda(); }
bool free_memory(void* /*memory*/) { return false; }

}  // namespace tutti::cuda
