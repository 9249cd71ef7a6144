// Tells a profiler plugin when calls really run, which in a stream is after they have returned.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "base/stream_timer.h"
#include "plugin/profiler_plugin.h"

namespace tutti::comm {

// The kernel events of calls that run together.
class KernelSpan {
 public:
  void add(void* call_event) { events_.push_back(call_event); }

  bool has_begun() const noexcept { return start_ != 0; }
  void begin(const ProfilerPlugin& plugin) noexcept;
  // A duration of 0 says that the calls did not finish, so that no bandwidth is made of them.
  void end(const ProfilerPlugin& plugin, std::chrono::nanoseconds duration) noexcept;

 private:
  std::vector<void*> events_;  // Those of the calls, and once begun those of their kernels.
  uint64_t start_ = 0;
};

struct TimedSpan {
  KernelSpan span;
  std::unique_ptr<StreamTimer> timer;
};

// A thread that follows the timers of one rank. It starts with the first.
class SpanFollower {
 public:
  explicit SpanFollower(const ProfilerPlugin& plugin) noexcept : plugin_(plugin) {}
  SpanFollower(const SpanFollower&) = delete;
  ~SpanFollower() { close(false); }

  // The timer has been stopped. If this throws, the span is still the caller's.
  void follow(TimedSpan& timed);
  // Ends every span. Where the calls have ended, their timers get a moment to do so too.
  void close(bool calls_have_ended) noexcept;

 private:
  void serve() noexcept;
  bool advance(TimedSpan& timed) const noexcept;

  const ProfilerPlugin& plugin_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<TimedSpan> arrivals_;
  std::optional<std::chrono::steady_clock::time_point> closes_at_;
  std::thread thread_;
};

}  // namespace tutti::comm
