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
      const Nanoseconds cleared = nanoseconds_now();
      for (SampledRank* rank : ranks_) {
        if (rank->clear_marks(previous, cleared)) last_work = cleared;
      }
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

// A kernel that does not have the GPU to itself marks seldom. But between two marks of one wait, it
// has been in that call all along.
bool SampledRank::clear_marks(Nanoseconds previous, Nanoseconds now) noexcept {
  calls_at_clearing_.reset();
  if (!sees_wait(now)) return false;
  calls_at_clearing_ = calls_seen_;
  add_wait(first_seen_, previous);
  return true;
}

bool SampledRank::sample(Nanoseconds previous, Nanoseconds now) noexcept {
  if (!sees_wait(now)) {
    end_event();
    return false;
  }
  // A wait that began during the exposure does not stand for the time before it.
  if (first_seen_ != now || calls_at_clearing_ == calls_seen_)
    add_wait(std::min(first_seen_, previous), now);
  return true;
}

bool SampledRank::sees_wait(Nanoseconds now) noexcept {
  const uint64_t calls = watch_.calls_seen_running();
  statistics_.note_calls_seen_running(calls);
  const std::optional<WaitNote> note = watch_.present_wait();
  if (is_timed_elsewhere_()) {
    counted_until_ = now;
    return false;
  }
  if (!note) return false;
  if (std::exchange(calls_seen_, calls) != calls || note->call_number != wait_.call_number ||
      note->kind != wait_.kind || note->stamp != wait_.stamp || first_seen_ == 0) {
    end_event();
    wait_ = *note;
    first_seen_ = now;
  }
  return true;
}

void SampledRank::add_wait(Nanoseconds from, Nanoseconds until) noexcept {
  from = std::max(from, counted_until_);
  if (until <= from) return;
  counted_until_ = until;
  const size_t bytes = segment_bytes_of(wait_.stamp);
  statistics_.row(wait_.kind, bytes).waiting.fetch_add(until - from, std::memory_order_relaxed);
  statistics_.add_time_in_calls(until - from);
  if (!event_ && statistics_.is_recorded())
    event_ = {TimelineEvent::Type::GpuWait, wait_.kind, 1, bytes, from, 0};
  if (event_) event_->duration = until - event_->start;
}

void SampledRank::end_event() noexcept {
  if (event_) statistics_.note_event(*std::exchange(event_, std::nullopt));
}

}  // namespace tutti::cuda
