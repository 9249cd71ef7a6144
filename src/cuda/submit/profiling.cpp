// What profiler plugins need of a GPU.
#include "cuda/gpu.h"
#include "driver/capture.h"
#include "driver/handles.h"

namespace tutti::cuda {
namespace {

class EventTimer final : public StreamTimer {
 public:
  EventTimer(driver::ContextHandle context, driver::Stream stream)
      : context_(context), stream_(stream), start_(record()) {}

  void stop() override { end_ = record(); }
  bool has_started() noexcept override { return has_passed(start_); }

  std::optional<std::chrono::nanoseconds> elapsed() noexcept override {
    if (!has_passed(end_)) return std::nullopt;
    float elapsed_ms = 0;  // It stays 0 on a GPU that has failed.
    const driver::RelaxedCapture relaxed;
    driver::runtime().elapsed_ms(&elapsed_ms, start_.get(), end_.get());
    return std::chrono::nanoseconds(int64_t(double(elapsed_ms) * 1e6));
  }

 private:
  driver::Event record() const {
    const driver::ContextScope scope(context_);
    const driver::RelaxedCapture relaxed;
    driver::EventHandle created = nullptr;
    driver::check(driver::runtime().create_event(&created, 0), "creating an event");
    driver::Event event(created);
    driver::check(driver::runtime().record_event(created, stream_), "recording an event");
    return event;
  }

  // Only the profiler's own thread asks, so the context may stay current.
  bool has_passed(const driver::Event& event) const noexcept {
    driver::runtime().set_context(context_);
    const driver::RelaxedCapture relaxed;
    return driver::runtime().query_event(event.get()) != driver::kNotReady;
  }

  driver::ContextHandle context_;
  driver::Stream stream_;
  driver::Event start_;
  driver::Event end_;
};

}  // namespace

bool is_captured(const Binding& binding, void* stream) {
  const driver::ContextScope scope(static_cast<driver::ContextHandle>(binding.context));
  return bool(driver::capture_of(static_cast<driver::Stream>(stream)));
}

std::unique_ptr<StreamTimer> start_timer(const Binding& binding, void* stream) {
  return std::make_unique<EventTimer>(static_cast<driver::ContextHandle>(binding.context),
                                      static_cast<driver::Stream>(stream));
}

void run_in_context(const Binding& binding, const std::function<void()>& body) {
  const driver::ContextScope scope(static_cast<driver::ContextHandle>(binding.context));
  body();
}

}  // namespace tutti::cuda
