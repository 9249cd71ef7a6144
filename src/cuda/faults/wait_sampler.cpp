#include "cuda/faults/wait_sampler.h"

#include <sys/prctl.h>

#include <condition_variable>
#include <random>

#include "base/thread.h"

namespace tutti::cuda {

class SampledRank::Sampler {
 public:
  static std::shared_ptr<Sampler> of_process() {
    // Never destroyed, as a thread may make a communicator while the process exits.
    static auto* const shared = new std::pair<std::mutex, std::weak_ptr<Sampler>>;
    const std::lock_guard lock(shared->first);
    std::shared_ptr<Sampler> sampler = shared->second.lock();
    if (!sampler) shared->second = sampler = std::make_shared<Sampler>();
    return sampler;
  }

  ~Sampler() {
    {
      const std::lock_guard lock(mutex_);
      quits_ = true;
    }
    quitting_.notify_one();
    thread_.join();
  }

  void add(SampledRank* rank) {
    const std::lock_guard lock(mutex_);
    ranks_.push_back(rank);
  }
  void remove(SampledRank* rank) noexcept {
    const std::lock_guard lock(mutex_);
    std::erase(ranks_, rank);
  }

 private:
  using Microseconds = std::chrono::microseconds;

  // A waiting kernel renews its mark within this time.
  static constexpr Microseconds kExposure{400};
  // Pauses are random, so that they cannot fall into step with the program.
  static constexpr Microseconds kLongestPause{8'000};
  static constexpr Microseconds kLongestIdlePause{100'000};
  static constexpr Nanoseconds kIdleAfter = 2 * kSecond;

  void run() noexcept {
    pthread_setname_np(pthread_self(), "tutti-sampler");
    prctl(PR_SET_TIMERSLACK, 1000UL);
    std::unique_lock lock(mutex_);
    const auto pause = [&](Microseconds time) {
      return !quitting_.wait_for(lock, time, [this] { return quits_; });
    };
    Nanoseconds previous = nanoseconds_now();
    Nanoseconds last_work = 0;
    std::minstd_rand random{uint32_t(previous)};
    for (Microseconds longest{1}; pause(Microseconds(random() % uint64_t(longest.count())));) {
      for (SampledRank* rank : ranks_) rank->watch_.take_marks();
      if (!pause(kExposure)) return;
      const Nanoseconds now = nanoseconds_now();
      bool is_recorded = false;
      for (SampledRank* rank : ranks_) {
        if (rank->sample(previous, now)) last_work = now;
        is_recorded |= rank->statistics_.is_recorded();
      }
      previous = now;
      longest = now - last_work < kIdleAfter ? kLongestPause : kLongestIdlePause;
      if (is_recorded) longest = Microseconds{1};
    }
  }

  std::mutex mutex_;
  std::condition_variable quitting_;
  bool quits_ = false;
  std::vector<SampledRank*> ranks_;
  std::thread thread_ = start_thread([this] { run(); });
};

SampledRank::SampledRank(Watch& watch, Statistics& statistics,
                         std::function<bool()> is_timed_elsewhere)
    : watch_(watch),
      statistics_(statistics),
      is_timed_elsewhere_(std::move(is_timed_elsewhere)),
      sampler_(Sampler::of_process()) {
  sampler_->add(this);
}

SampledRank::~SampledRank() { sampler_->remove(this); }

bool SampledRank::sample(Nanoseconds from, Nanoseconds now) noexcept {
  const uint64_t calls = watch_.calls_seen_running();
  const bool has_gone_on = std::exchange(calls_seen_, calls) != calls;
  statistics_.note_calls_seen_running(calls);
  std::optional<WaitNote> note = watch_.present_wait();
  if (is_timed_elsewhere_()) note.reset();
  if (wait_ && (!note || has_gone_on)) statistics_.note_event(*std::exchange(wait_, std::nullopt));
  if (!note) return has_gone_on;

  const size_t bytes = segment_bytes_of(note->stamp);
  statistics_.row(note->kind, bytes).waiting.fetch_add(now - from, std::memory_order_relaxed);
  statistics_.add_time_in_calls(now - from);
  if (!wait_ && statistics_.is_recorded())
    wait_ = {TimelineEvent::Type::GpuWait, note->kind, 1, bytes, from, 0};
  if (wait_) wait_->duration = now - wait_->start;
  return true;
}

}  // namespace tutti::cuda
