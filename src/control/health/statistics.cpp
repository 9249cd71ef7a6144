#include "control/statistics.h"

#include <algorithm>
#include <span>
#include <utility>

namespace tutti {
namespace {

// A recording ends by itself, so that a command which was killed leaves no cost behind.
constexpr Nanoseconds kRecordingLease = 3 * kSecond;

}  // namespace

std::optional<double> CallFigures::bus_bandwidth(int ranks) const noexcept {
  if (!moving || waiting + *moving <= 0 || bytes == 0 || ranks < 2) return std::nullopt;
  const Pattern pattern = pattern_of(kind);
  const int passes = kind == Collective::AllReduce ? 2 : int(pattern.scatters || pattern.gathers);
  const double factor = passes == 0 ? 1 : passes * (ranks - 1.0) / ranks;
  return factor * double(bytes) / to_seconds(waiting + *moving);
}

std::vector<CallFigures> Statistics::figures(int ranks) const {
  std::vector<CallFigures> all;
  for (size_t index = 0; index < rows_.size(); ++index) {
    const Row& row = rows_[index];
    uint64_t calls = row.calls;
    uint64_t bytes = row.bytes;
    if (index >= kFirstMessageRow) {
      calls += messages_[index - kFirstMessageRow].messages;
      bytes += messages_[index - kFirstMessageRow].bytes;
    }
    if (calls == 0 && row.waiting == 0) continue;
    const auto kind = Collective(index / kSizes);
    const uint64_t segments = segments_of(kind, ranks);
    const Nanoseconds moving = row.moving;
    const Algorithm algorithm = row.algorithm;
    all.push_back({kind, segments * (uint64_t{1} << index % kSizes >> 1), calls, segments * bytes,
                   row.waiting, moving > 0 ? std::optional(moving) : std::nullopt,
                   algorithm != kNoAlgorithm ? std::optional(algorithm) : std::nullopt});
  }
  return all;
}

void Statistics::count_message(Collective kind, size_t bytes) noexcept {
  MessageCount& count = messages_[index_of(kind, bytes) - kFirstMessageRow];
  count.messages.fetch_add(1, std::memory_order_relaxed);
  count.bytes.fetch_add(bytes, std::memory_order_relaxed);
}

Statistics::Mark Statistics::present_mark(uint64_t calls, Nanoseconds now) const noexcept {
  return {now, in_calls_ - overlapped_ + in_messages_, calls, calls_seen_running_};
}

bool Statistics::take_tick(uint64_t calls, Nanoseconds now) noexcept {
  if (is_recorded() && now > recorded_until_) {
    const std::lock_guard lock(recording_mutex_);
    recorder_ = 0;
    recording_ = {};
  }
  const Mark mark = present_mark(calls, now);
  if (mark.calls == 0) return false;
  const Mark before = each_tick_.latest();
  each_tick_.add(mark);
  if (each_second_.count == 0 || now - each_second_.latest().time >= kSecond)
    each_second_.add(mark);
  return mark.calls != before.calls || mark.in_calls != before.in_calls;
}

Statistics::Mark Statistics::mark_nearest(Nanoseconds time, const Mark& present) const noexcept {
  Mark nearest = present;
  for (const Marks* marks : {&each_tick_, &each_second_}) {
    for (const Mark& mark :
         std::span(marks->ring).first(std::min(marks->count, marks->ring.size()))) {
      if (std::abs(mark.time - time) < std::abs(nearest.time - time)) nearest = mark;
    }
  }
  return nearest;
}

TimeWindow Statistics::window(Nanoseconds length, uint64_t calls, Nanoseconds now) const noexcept {
  const Mark present = present_mark(calls, now);
  Mark from = mark_nearest(now - length, present);
  TimeWindow window;
  const auto parts = Nanoseconds(window.size());
  const Nanoseconds part = (now - from.time) / parts;
  for (Nanoseconds index = 0; index < parts; ++index) {
    const Mark to = mark_nearest(now - (parts - 1 - index) * part, present);
    window[size_t(index)] = {
        to.time - from.time, to.in_calls - from.in_calls,
        std::max(to.calls - from.calls, to.calls_seen_running - from.calls_seen_running)};
    from = to;
  }
  return window;
}

Recording Statistics::record(uint64_t recorder, size_t most_events, Nanoseconds now) {
  if (is_recorded() && recorder_ != recorder) return {true, 0, {}};
  Recording fresh;
  fresh.events.reserve(most_events);
  recorded_until_ = now + kRecordingLease;
  const std::lock_guard lock(recording_mutex_);
  recorder_ = most_events == 0 ? 0 : recorder;
  for (Row& row : rows_) row.next_timed.store(0, std::memory_order_relaxed);
  return std::exchange(recording_, std::move(fresh));
}

void Statistics::note_event(const TimelineEvent& event) noexcept {
  const std::lock_guard lock(recording_mutex_);
  if (recording_.events.size() < recording_.events.capacity()) {
    recording_.events.push_back(event);
  } else if (is_recorded()) {
    ++recording_.dropped;
  }
}

}  // namespace tutti
