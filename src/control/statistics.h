// One rank's statistics, which are always on. Counting a call takes a few instructions. Reading the
// clock would take longer, so of the calls that are over in microseconds only some are timed.
#pragma once

#include <atomic>
#include <bit>
#include <mutex>

#include "base/call.h"
#include "control/activity.h"

namespace tutti {

class Statistics {
 public:
  static constexpr size_t kSizes = std::bit_width(kMaxSegmentBytes) + 1;
  static constexpr size_t kRows = (size_t(Collective::Recv) + 1) * kSizes;
  static constexpr auto kNoAlgorithm = Algorithm(kAlgorithmCount);

  // The calls of one kind whose segments' sizes have the same highest bit.
  struct alignas(64) Row {
    // Only the thread that runs the rank's calls may count. True if this call is to be timed.
    bool count(size_t segment_bytes) noexcept {
      bytes.store(bytes.load(std::memory_order_relaxed) + segment_bytes, std::memory_order_relaxed);
      const uint64_t before = calls.load(std::memory_order_relaxed);
      calls.store(before + 1, std::memory_order_relaxed);
      return before >= next_timed.load(std::memory_order_relaxed);
    }

    std::atomic<uint64_t> calls{0}, bytes{0};
    std::atomic<uint64_t> next_timed{0};
    std::atomic<Nanoseconds> waiting{0}, moving{0};
    std::atomic<Algorithm> algorithm{kNoAlgorithm};
    // For the Stopwatch: the calls that `moving` covers, and the time that the last of them took.
    uint64_t covered = 0;
    Nanoseconds last_moving = 0;
  };

  Row& row(Collective kind, size_t segment_bytes) noexcept {
    return rows_[index_of(kind, segment_bytes)];
  }
  bool count(const Call& call) noexcept {
    return row(call.kind, call.segment_bytes()).count(call.segment_bytes());
  }

  // Any thread may call the rest.
  std::vector<CallFigures> figures(int ranks) const;

  void add_time_in_calls(Nanoseconds time) noexcept {
    in_calls_.fetch_add(time, std::memory_order_relaxed);
  }
  Nanoseconds time_in_calls() const noexcept { return in_calls_.load(std::memory_order_relaxed); }
  // Of the time in calls, this much passed while the program did other work, and so was not lost.
  void add_overlap(Nanoseconds time) noexcept {
    overlapped_.fetch_add(time, std::memory_order_relaxed);
  }
  // Tagged messages run beside the calls, so they have counters of their own.
  void count_message(Collective kind, size_t bytes) noexcept;
  void add_time_in_messages(Nanoseconds time) noexcept {
    in_messages_.fetch_add(time, std::memory_order_relaxed);
  }
  // For calls that the journal misses, because they run in a graph replay.
  void note_calls_seen_running(uint64_t calls) noexcept {
    calls_seen_running_.store(calls, std::memory_order_relaxed);
  }

  // While a timeline is recorded, every call is timed and noted.
  bool is_recorded() const noexcept { return recorder_.load(std::memory_order_relaxed) != 0; }
  void note_event(const TimelineEvent& event) noexcept;

  // These need the control mutex. `calls` is the journal's count. A tick says whether the rank has
  // been in a call since the last one.
  bool take_tick(uint64_t calls, Nanoseconds now) noexcept;
  TimeWindow window(Nanoseconds length, uint64_t calls, Nanoseconds now) const noexcept;
  // Gives what has happened since `recorder` last asked. Unless `most_events` is 0, it goes on
  // recording for a few seconds.
  Recording record(uint64_t recorder, size_t most_events, Nanoseconds now);

 private:
  struct Mark {
    Nanoseconds time = 0;
    Nanoseconds in_calls = 0;
    uint64_t calls = 0, calls_seen_running = 0;
  };
  struct Marks {
    void add(const Mark& mark) noexcept { ring[count++ % ring.size()] = mark; }
    const Mark& latest() const noexcept { return ring[(count - 1) % ring.size()]; }

    std::array<Mark, 64> ring;
    size_t count = 0;
  };

  struct MessageCount {
    std::atomic<uint64_t> messages{0}, bytes{0};
  };
  static constexpr size_t kFirstMessageRow = size_t(Collective::Send) * kSizes;

  static size_t index_of(Collective kind, size_t segment_bytes) noexcept {
    return size_t(kind) * kSizes + size_t(std::countl_zero(2 * segment_bytes + 1) ^ 63);
  }
  Mark present_mark(uint64_t calls, Nanoseconds now) const noexcept;
  Mark mark_nearest(Nanoseconds time, const Mark& present) const noexcept;

  std::array<Row, kRows> rows_;
  std::array<MessageCount, kRows - kFirstMessageRow> messages_;
  std::atomic<Nanoseconds> in_calls_{0}, overlapped_{0}, in_messages_{0};
  std::atomic<uint64_t> calls_seen_running_{0};

  Marks each_tick_, each_second_;

  std::atomic<uint64_t> recorder_{0};
  Nanoseconds recorded_until_ = 0;
  std::mutex recording_mutex_;
  Recording recording_;  // Its capacity is its limit, so that a call never allocates.
};

}  // namespace tutti
