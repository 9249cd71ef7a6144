// What profiler plugins need of a GPU.
#include "cuda/gpu.h"
#include "driver/capture.h"
#include "driver/handles.h"

namespace tutti::cuda {
namespace {

class EventTimer final : public StreamTimer {
 public:
  EventTimer(CUcontext context, CUstream stream)
      : context_(context), stream_(stream), start_(record()) {}

  void stop() override { end_ = record(); }
  bool has_started() noexcept override { return has_passed(start_); }

  std::optional<std::chrono::nanoseconds> elapsed() noexcept override {
    if (!has_passed(end_)) return std::nullopt;
    float elapsed_ms = 0;  // It stays 0 on a GPU that has failed.
    const driver::RelaxedCapture relaxed;
    driver::api().cuEventElapsedTime(&elapsed_ms, start_.get(), end_.get());
    return std::chrono::nanoseconds(int64_t(double(elapsed_ms) * 1e6));
  }

 private:
  driver::Event record() const {
    const driver::ContextScope scope(context_);
    const driver::RelaxedCapture relaxed;
    CUevent created = nullptr;
    driver::check(driver::api().cuEventCreate(&created, CU_EVENT_DEFAULT), "creating an event");
    driver::Event event(created);
    driver::check(driver::api().cuEventRecord(created, stream_), "recording an event");
    return event;
  }

  // Only the profiler's own thread asks, so the context may stay current.
  bool has_passed(const driver::Event& event) const noexcept {
    driver::api().cuCtxSetCurrent(context_);
    const driver::RelaxedCapture relaxed;
    return driver::api().cuEventQuery(event.get()) != CUDA_ERROR_NOT_READY;
  }

  CUcontext context_;
  CUstream stream_;
  driver::Event start_;
  driver::Event end_;
};

}  // namespace

bool is_captured(const Binding& binding, void* stream) {
  const driver::ContextScope scope(static_cast<CUcontext>(binding.context));
  return bool(driver::capture_of(static_cast<CUstream>(stream)));
}

std::unique_ptr<StreamTimer> start_timer(const Binding& binding, void* stream) {
  return std::make_unique<EventTimer>(static_cast<CUcontext>(binding.context),
                                      static_cast<CUstream>(stream));
}

void run_in_context(const Binding& binding, const std::function<void()>& body) {
  const driver::ContextScope scope(static_cast<CUcontext>(binding.context));
  body();
}

}  // namespace tutti::cuda
