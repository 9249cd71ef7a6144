// One rank's recent calls and present wait, in shared memory. Only that rank writes. A reader may
// see a record that is being overwritten, which is good enough for a report.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "control/messages/clock.h"
#include "control/messages/reports.h"

namespace tutti {

// A wait counts as over unless it is noted again this soon.
inline constexpr double kWaitIsCurrentSeconds = 0.4;

class SharedCallRecord {
 public:
  void store(const CallRecord& call) noexcept {
    label_.store(call.number << 24 | uint64_t(call.peer & 0xfffff) << 4 | uint64_t(call.kind),
                 std::memory_order_relaxed);
    stamp_.store(call.stamp, std::memory_order_relaxed);
  }
  CallRecord load() const noexcept;

 private:
  std::atomic<uint64_t> label_;
  std::atomic<Stamp> stamp_;
};

class Journal {
 public:
  static constexpr size_t kCapacity = 32;

  void record_collective(Collective kind, Stamp stamp, int root) noexcept {
    const uint64_t number = collectives() + 1;
    collectives_.store(number, std::memory_order_relaxed);
    record({number, kind, root, stamp});
  }
  void record_transfer(const CallRecord& call) noexcept {
    if (call.kind == Collective::Send) {
      receivers_.store(receivers_.load(std::memory_order_relaxed) | Tally::mark_of(call.peer),
                       std::memory_order_relaxed);
    }
    record(call);
  }

  uint64_t count() const noexcept { return count_.load(std::memory_order_acquire); }
  uint64_t collectives() const noexcept { return collectives_.load(std::memory_order_relaxed); }
  Tally tally() const noexcept;
  // The oldest first.
  std::vector<CallRecord> recent_calls(size_t most = kCapacity) const;

  void note_wait(const CallRecord& call, std::span<const int> absent, Moment since) noexcept;
  std::optional<WaitReport> wait() const;

 private:
  void record(const CallRecord& call) noexcept {
    const uint64_t count = count_.load(std::memory_order_relaxed);
    calls_[count % kCapacity].store(call);
    // Pairs with count(): every entry below count_ has been written.
    count_.store(count + 1, std::memory_order_release);
  }

  std::atomic<uint64_t> count_;
  std::atomic<uint64_t> collectives_;
  std::atomic<uint64_t> receivers_;
  alignas(16) std::array<SharedCallRecord, kCapacity> calls_;

  SharedCallRecord wait_;
  std::array<std::atomic<int>, WaitReport::kMaxAbsentListed> absent_;
  std::atomic<int> absent_count_;
  std::atomic<Moment> waiting_since_;
  std::atomic<Moment> wait_noted_at_;
  std::atomic<uint64_t> count_when_noted_;
};

// What a site's process waits for outside the communicator, for the rest of its host to read.
class SharedDistraction {
 public:
  void note(const Distraction& distraction) noexcept;
  std::optional<Distraction> load() const;

 private:
  std::array<std::atomic<char>, 256> text_;
  std::array<std::atomic<uint64_t>, WaitReport::kMaxAbsentListed> awaited_processes_;
  std::atomic<Moment> noted_at_;
};

}  // namespace tutti
