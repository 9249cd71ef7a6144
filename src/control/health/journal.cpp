#include "control/health/journal.h"

#include <algorithm>

namespace tutti {

CallRecord SharedCallRecord::load() const noexcept {
  const uint64_t bits = label_.load(std::memory_order_relaxed);
  return {bits >> 24, Collective(bits & 0xf), int(bits >> 4 & 0xfffff),
          stamp_.load(std::memory_order_relaxed)};
}

Tally Journal::tally() const noexcept {
  const uint64_t calls = count();
  return {calls, collectives(), receivers_,
          calls > 0 ? calls_[(calls - 1) % kCapacity].load() : CallRecord{}};
}

std::vector<CallRecord> Journal::recent_calls(size_t most) const {
  const uint64_t end = count();
  std::vector<CallRecord> calls;
  for (uint64_t i = end - std::min<uint64_t>({end, most, kCapacity}); i < end; ++i) {
    calls.push_back(calls_[i % kCapacity].load());
  }
  return calls;
}

void Journal::note_wait(const CallRecord& call, std::span<const int> absent,
                        Moment since) noexcept {
  wait_.store(call);
  std::copy_n(absent.begin(), std::min(absent.size(), absent_.size()), absent_.begin());
  absent_count_ = int(absent.size());
  waiting_since_ = since;
  count_when_noted_ = count();
  wait_noted_at_ = ControlClock::now();
}

std::optional<WaitReport> Journal::wait() const {
  if (count_when_noted_ != count() || seconds_since(wait_noted_at_) >= kWaitIsCurrentSeconds) {
    return std::nullopt;
  }
  WaitReport wait{wait_.load(), milliseconds_since(waiting_since_), absent_count_, {}};
  const size_t listed = std::min(size_t(wait.absent_count), absent_.size());
  wait.absent.assign(absent_.begin(), absent_.begin() + listed);
  return wait;
}

void SharedDistraction::note(const Distraction& distraction) noexcept {
  const std::string& text = distraction.text;
  const auto& processes = distraction.awaited_processes;
  for (size_t i = 0; i < text_.size(); ++i) text_[i] = i < text.size() ? text[i] : '\0';
  for (size_t i = 0; i < awaited_processes_.size(); ++i) {
    awaited_processes_[i] = i < processes.size() ? processes[i] : 0;
  }
  noted_at_ = ControlClock::now();
}

std::optional<Distraction> SharedDistraction::load() const {
  if (seconds_since(noted_at_) >= kWaitIsCurrentSeconds) return std::nullopt;
  return Distraction{{text_.begin(), std::find(text_.begin(), text_.end(), '\0')},
                     {awaited_processes_.begin(),
                      std::find(awaited_processes_.begin(), awaited_processes_.end(), 0U)}};
}

}  // namespace tutti
