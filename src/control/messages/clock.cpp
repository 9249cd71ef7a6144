#include "control/messages/clock.h"

#include <array>
#include <atomic>
#include <mutex>

#include "base/fork_safe_lock.h"

namespace tutti {
namespace {

// A watcher looks at the clock once a tick, so a longer gap is time in which it could not.
constexpr ControlClock::duration kShortestPause = 3 * kControlTick;

struct Pause {
  Moment begin;
  Moment end;
};

struct Pauses {
  std::atomic<pid_t> process{0};  // A forked child has none of its parent's watchers.
  std::atomic<int> watchers{0};
  std::atomic<Moment> last_look{};
  std::atomic<Moment> latest_end{};
  ForkSafeLock lock;
  std::array<Pause, 256> recent{};  // The oldest first.
};

constinit Pauses pauses;

void record_pause(Moment now) noexcept {
  const std::lock_guard lock(pauses.lock);
  const Moment last_look = pauses.last_look;
  if (now - last_look < kShortestPause) return;  // Another thread has done it.
  if (pauses.process == getpid()) {
    // The two oldest become one, so that a long wait still gets their sum.
    pauses.recent[1].begin -= pauses.recent[0].end - pauses.recent[0].begin;
    std::shift_left(pauses.recent.begin(), pauses.recent.end(), 1);
    pauses.recent.back() = {last_look + kControlTick, now};
    pauses.latest_end = now;
  }
  pauses.last_look = now;  // Last, so that whoever sees no gap sees the pause.
}

Moment look_at_clock() noexcept {
  const Moment now = ControlClock::now();
  if (pauses.watchers == 0) return now;
  Moment last_look = pauses.last_look;
  if (now - last_look >= kShortestPause) {
    record_pause(now);
  } else if (now - last_look > kControlTick / 4) {
    pauses.last_look.compare_exchange_strong(last_look, now);
  }
  return now;
}

}  // namespace

PauseWatch::PauseWatch() noexcept {
  const std::lock_guard lock(pauses.lock);
  if (pauses.process.exchange(getpid()) != getpid()) pauses.watchers = 0;
  if (pauses.watchers == 0) pauses.last_look = ControlClock::now();
  ++pauses.watchers;
}

PauseWatch::~PauseWatch() { --pauses.watchers; }

void PauseWatch::look() noexcept { look_at_clock(); }

double seconds_since(Moment start) noexcept {
  const Moment now = look_at_clock();
  ControlClock::duration running = now - start;
  if (start < pauses.latest_end.load()) {
    const std::lock_guard lock(pauses.lock);
    for (const Pause& pause : pauses.recent) {
      running -= std::max(std::min(pause.end, now) - std::max(pause.begin, start), {});
    }
    running = std::max(running, std::min(now - start, {}));
  }
  return std::chrono::duration<double>(running).count();
}

}  // namespace tutti
