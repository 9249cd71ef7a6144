// Times a rank's calls, one group after another, for its Statistics. One thread at a time uses it.
//
// A stall is a stretch of a call in which nothing moves. Data that flows over a network leaves many
// short ones, and a late peer a long one. So the longest stall counts as waiting for peers, and so
// do all of over a millisecond. The rest of the call counts as moving data.
#pragma once

#include "control/statistics.h"

namespace tutti {

class Stopwatch {
 public:
  explicit Stopwatch(Statistics& statistics) noexcept : statistics_(statistics) {}

  Statistics& statistics() const noexcept { return statistics_; }

  // Without this, only the group's stalls are measured, which costs a call no time.
  void start() noexcept {
    if (started_ == 0) started_ = nanoseconds_now();
  }
  // The call has been counted.
  void add(Collective kind, size_t segment_bytes) noexcept;
  // Nothing has moved in this time. Calls with the same `since` lengthen one stall.
  void note_stall(Nanoseconds since, Nanoseconds now) noexcept;
  void stop() noexcept {
    if (used_ == 0 && started_ == 0) return;
    if (started_ != 0 || stall_.since != 0) account();
    cancel();
  }
  // Ends the group, and drops its times.
  void cancel() noexcept {
    used_ = 0;
    started_ = in_long_stalls_ = reported_ = 0;
    stall_ = longest_ = {};
  }

 private:
  struct Share {
    Statistics::Row* row;
    Collective kind;
    uint32_t calls;
    uint64_t bytes;
  };
  struct Stall {
    Nanoseconds length() const noexcept { return until - since; }

    Nanoseconds since = 0, until = 0;
  };

  void end_stall() noexcept;
  Nanoseconds part_of(const Share& share, Nanoseconds time) const noexcept;
  void report_waiting(Nanoseconds in_all) noexcept;
  void account() noexcept;
  Nanoseconds add_moving(const Share& share, Nanoseconds time) const noexcept;
  void note_events(Nanoseconds now) const noexcept;

  Statistics& statistics_;
  std::array<Share, 64> shares_{};  // Calls of yet other kinds and sizes go untimed.
  size_t used_ = 0;
  std::array<uint64_t, 3> strand_weights_{};
  Nanoseconds started_ = 0;
  Stall stall_, longest_;
  Nanoseconds in_long_stalls_ = 0;
  Nanoseconds reported_ = 0;  // What the statistics already hold of this group's waiting.
};

}  // namespace tutti
