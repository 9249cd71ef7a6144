#include "comm/kernel_events.h"

#include "base/error.h"
#include "base/thread.h"

namespace tutti::comm {

// NCCL gives the GPU's global timer, which also counts nanoseconds since 1970.
void KernelSpan::begin(const ProfilerPlugin& plugin) noexcept {
  start_ =
      uint64_t(std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1));
  for (void*& event : events_) event = plugin.start_kernel(event, start_);
}

void KernelSpan::end(const ProfilerPlugin& plugin, std::chrono::nanoseconds duration) noexcept {
  if (!has_begun()) begin(plugin);  // A plugin keeps a call's event until its kernel has stopped.
  for (void* event : events_) plugin.stop_kernel(event, start_ + uint64_t(duration.count()));
  events_.clear();
}

void SpanFollower::follow(TimedSpan& timed) {
  const std::lock_guard lock(mutex_);
  if (closes_at_) fail(ncclInvalidUsage, "the communicator has ended");
  if (!thread_.joinable()) thread_ = start_thread([this] { serve(); });
  arrivals_.push_back(std::move(timed));
  changed_.notify_one();
}

void SpanFollower::close(bool calls_have_ended) noexcept {
  {
    const std::lock_guard lock(mutex_);
    closes_at_ = std::chrono::steady_clock::now() + std::chrono::seconds(calls_have_ended ? 1 : 0);
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

// Says whether the span has ended.
bool SpanFollower::advance(TimedSpan& timed) const noexcept {
  if (!timed.span.has_begun()) {
    if (!timed.timer->has_started()) return false;
    timed.span.begin(plugin_);
  }
  const std::optional<std::chrono::nanoseconds> elapsed = timed.timer->elapsed();
  if (elapsed) timed.span.end(plugin_, *elapsed);
  return elapsed.has_value();
}

// A rank's calls run in order, so only the oldest span is worth a look.
void SpanFollower::serve() noexcept {
  constexpr std::chrono::microseconds kNap{200};
  pthread_setname_np(pthread_self(), "tutti-profiler");
  std::list<TimedSpan> spans;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return !spans.empty() || !arrivals_.empty() || closes_at_; });
      spans.splice(spans.end(), arrivals_);
      if (closes_at_ && (spans.empty() || std::chrono::steady_clock::now() >= *closes_at_)) break;
    }
    while (!spans.empty() && advance(spans.front())) spans.pop_front();
    if (!spans.empty()) std::this_thread::sleep_for(kNap);
  }
  for (TimedSpan& timed : spans) {
    if (!advance(timed)) timed.span.end(plugin_, {});
  }
}

}  // namespace tutti::comm
