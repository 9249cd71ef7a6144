#include "host/submit/group.h"

#include <algorithm>

namespace tutti::host {

// Spins, then yields, then sleeps. Each pause() is followed by another look at every rank.
class Group::Waiter {
 public:
  explicit Waiter(const Group& group) noexcept : group_(group) {}

  void note_progress() noexcept {
    if (announced_) retract();
    pauses_ = 0;
  }

  [[gnu::noinline]] void pause() noexcept {
    if (pauses_ == 0) {
      stalled_since_ = nanoseconds_now();
      find_patience();
    }
    rest();
    const Nanoseconds now = nanoseconds_now();
    group_.for_each_lane([&](Lane& lane) { lane.stopwatch().note_stall(stalled_since_, now); });
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kReportInterval{50};

  void rest() noexcept {
    const int64_t yields = pauses_++ - patience_.spins;
    if (yields < 0) return relax_cpu();

    const Clock::time_point now = Clock::now();
    if (yields == 0) {
      since_ = now;
      futile_yields_ = 0;
      next_report_ = now + kReportInterval;
    }
    Context& context = group_.first_->lane().context();
    const bool is_patient =
        (yields < kMinYields || now - since_ < patience_.yield_time) && context.yields.pays(now);
    if (is_patient && !announced_ && futile_yields_ < kMaxFutileYields) {
      const YieldOutcome yield = yield_core(context.segment, context.rank, now);
      futile_yields_ = yield.effect == Yield::Futile ? futile_yields_ + 1 : 0;
      context.yields.note(context.is_crowded() ? yield.last_yield : now, Clock::now());
    } else if (!announced_) {
      announce();
    } else if (last_looks_ > 0) {
      --last_looks_;
      relax_cpu();
    } else if (now >= next_report_) {
      group_.for_each_lane([&](Lane& lane) { lane.report_wait(since_); });
      next_report_ = now + kReportInterval;
    } else {
      sleep(next_report_ - now);
    }
  }

  void find_patience() noexcept {
    patience_ = {kSpins, kYieldTime};
    group_.for_each_lane([&](Lane& lane) {
      const Patience& own = lane.context().terms.patience;
      patience_ = {std::min(patience_.spins, own.spins),
                   std::min(patience_.yield_time, own.yield_time)};
    });
  }

  void announce() noexcept {
    last_looks_ = 0;
    group_.for_each_lane([&](Lane& lane) {
      lane.context().bells.announce_sleep();
      if (!lane.context().bells.wakers_fence()) last_looks_ = kLastLooks;
    });
    announced_ = true;
  }

  void sleep(Clock::duration limit) noexcept {
    const auto at_most = std::chrono::ceil<std::chrono::microseconds>(limit);
    Lane& first = group_.first_->lane();
    const bool is_alone = group_.first_->next_in_group_ == nullptr;
    if (is_alone && first.awaits_network() && !first.awaits_memory()) {
      first.context().remote->network().sleep(at_most);
    } else {
      sleep_on_bells(at_most);
    }
    retract();
  }

  void sleep_on_bells(std::chrono::microseconds limit) noexcept {
    std::array<const Bells*, kMaxWatchedBells> bells{};
    size_t count = 0;
    group_.for_each_lane([&](Lane& lane) {
      const Context& context = lane.context();
      if (count < bells.size()) bells[count++] = &context.bells;
      if (lane.awaits_network() && !context.remote->watch().begin(context.bells, limit)) {
        limit = std::min(limit, kNapTime);
      }
    });
    Bells::sleep({bells.data(), count}, limit);
    group_.for_each_lane([](Lane& lane) {
      if (lane.context().remote) lane.context().remote->watch().end();
    });
  }

  void retract() noexcept {
    group_.for_each_lane([](Lane& lane) { lane.context().bells.retract_sleep(); });
    announced_ = false;
  }

  const Group& group_;
  Patience patience_{};
  int64_t pauses_ = 0;
  int futile_yields_ = 0;  // In a row.
  int last_looks_ = 0;
  bool announced_ = false;
  Nanoseconds stalled_since_ = 0;
  Clock::time_point since_;
  Clock::time_point next_report_;
};

void record_calls(std::span<const Task> tasks) noexcept {
  for (const Task& task : tasks) {
    if (task.call.is_one_sided()) continue;  // No call of the peer's has to match it.
    HostExecutor::of(task).session().record_call(task.call.kind, stamp_of(task.call),
                                                 task.call.root);
  }
}

void Group::link(HostExecutor& executor) noexcept {
  if (!executor.lane().is_running()) executor.next_in_group_ = std::exchange(first_, &executor);
}

void Group::add(const Task& task) noexcept {
  link(HostExecutor::of(task));
  HostExecutor::of(task).lane().add(task.call);
}

Group::Group(std::span<const Task> tasks) noexcept {
  for (const Task& task : tasks) {
    if (task.executor->statistics().count(task.call)) HostExecutor::of(task).lane().time(task.call);
    add(task);
  }
}

Executor* Group::run_timed(std::span<const Task> tasks) noexcept {
  Group group;
  for (const Task& task : tasks) {
    HostExecutor::of(task).lane().time(task.call);
    group.add(task);
  }
  return group.run();
}

Group Group::settling(HostExecutor& executor) noexcept {
  Group group;
  group.link(executor);
  executor.lane().add_settling();
  return group;
}

[[gnu::flatten]] Executor* Group::run_alone(const Task& task) noexcept {
  HostExecutor& executor = HostExecutor::of(task);
  const Stamp stamp = stamp_of(task.call);
  const bool is_timed = executor.statistics().count(task.call);
  executor.session().record_call(task.call.kind, stamp, task.call.root);
  if (is_timed) return run_timed({&task, 1});
  if (executor.lane().finish_at_once(task.call, stamp)) return nullptr;
  Group group;
  executor.next_in_group_ = std::exchange(group.first_, &executor);
  return group.run();
}

[[gnu::flatten]] Executor* Group::run_transfers(std::span<const Task> tasks) noexcept {
  HostExecutor& executor = HostExecutor::of(tasks[0]);
  bool is_timed = false;
  for (const Task& task : tasks) {
    const Stamp stamp = stamp_of(task.call);
    is_timed |= executor.statistics().count(task.call);
    executor.session().record_call(task.call.kind, stamp, task.call.root);
  }
  if (is_timed) return run_timed(tasks);
  if (executor.lane().transfer_at_once(tasks)) return nullptr;
  Group group;
  executor.next_in_group_ = std::exchange(group.first_, &executor);
  return group.run();
}

[[gnu::flatten]] Executor* Group::run(std::optional<Fault>* fault) noexcept {
  Executor* failed = nullptr;
  Waiter waiter(*this);
  while (first_ != nullptr) {
    bool moved = false;
    for (HostExecutor** link = &first_; *link != nullptr;) {
      HostExecutor& executor = **link;
      const Progress progress = executor.lane().advance();
      moved = moved || progress != Progress::Blocked;
      if (progress != Progress::Done) {
        link = &executor.next_in_group_;
        continue;
      }
      if (executor.lane().gave_up() && failed == nullptr) {
        failed = &executor;
        if (fault != nullptr) *fault = executor.session().fault();
      }
      *link = executor.next_in_group_;
      executor.lane().leave();
    }
    if (moved) {
      waiter.note_progress();
    } else {
      waiter.pause();
    }
  }
  return failed;
}

}  // namespace tutti::host
