// Timing the calls in a host stream.
#include <atomic>

#include "host/host.h"

namespace tutti::host {
namespace {

// When a stream reached a point, or 0 until then. The callback shares it, as it may run last.
using StreamMark = std::shared_ptr<std::atomic<std::chrono::nanoseconds>>;

StreamMark mark_stream(void* stream) {
  auto mark = std::make_shared<StreamMark::element_type>();
  auto share = std::make_unique<StreamMark>(mark);
  add_stream_callback(
      stream,
      [](ncclResult_t, void* data) {
        const std::unique_ptr<StreamMark> owned(static_cast<StreamMark*>(data));
        (*owned)->store(std::chrono::steady_clock::now().time_since_epoch());
      },
      share.get());
  [[maybe_unused]] const StreamMark* now_the_callbacks = share.release();
  return mark;
}

class CallbackTimer final : public StreamTimer {
 public:
  explicit CallbackTimer(void* stream) : stream_(stream), start_(mark_stream(stream)) {}

  void stop() override { end_ = mark_stream(stream_); }
  bool has_started() noexcept override { return start_->load().count() != 0; }
  std::optional<std::chrono::nanoseconds> elapsed() noexcept override {
    const std::chrono::nanoseconds end = end_->load();
    return end.count() != 0 ? std::optional(end - start_->load()) : std::nullopt;
  }

 private:
  void* stream_;
  StreamMark start_;
  StreamMark end_;
};

}  // namespace

std::unique_ptr<StreamTimer> start_timer(void* stream) {
  return std::make_unique<CallbackTimer>(stream);
}

}  // namespace tutti::host
