#include "control/stopwatch.h"

#include <algorithm>
#include <span>
#include <utility>

namespace tutti {
namespace {

constexpr Nanoseconds kLongStall = 1'000'000;
// Calls go untimed until they have taken this long, and moved this much.
constexpr Nanoseconds kTimeBetweenTimedCalls = 100'000;
constexpr uint64_t kBytesBetweenTimedCalls = 4096;
constexpr uint64_t kMostUntimedCalls = 1000;
// The first calls are slow for their page faults, and must not stand for many others.
constexpr uint64_t kCallsPerUntimedCall = 8;

// A group's collectives, its Sends and its Recvs run side by side.
size_t strand_of(Collective kind) noexcept {
  return is_point_to_point(kind) ? 1 + size_t(kind == Collective::Recv) : 0;
}

}  // namespace

void Stopwatch::add(Collective kind, size_t segment_bytes) noexcept {
  Statistics::Row* const row = &statistics_.row(kind, segment_bytes);
  if (used_ == 0) strand_weights_ = {};
  size_t index = 0;
  while (index < used_ && shares_[index].row != row) ++index;
  if (index == shares_.size()) return;
  if (index == used_) shares_[used_++] = {row, kind, 0, 0};
  ++shares_[index].calls;
  shares_[index].bytes += segment_bytes;
  strand_weights_[strand_of(kind)] += segment_bytes + 1;
}

void Stopwatch::note_stall(Nanoseconds since, Nanoseconds now) noexcept {
  if (used_ == 0) return;
  if (since != stall_.since) {
    end_stall();
    stall_.since = since;
  }
  stall_.until = now;
  // A wait may last for minutes, and shows while it does.
  const Nanoseconds known = in_long_stalls_ + stall_.length();
  if (stall_.length() >= kLongStall && known - reported_ >= kLongStall) report_waiting(known);
}

// A strand's time is divided among its calls by size.
Nanoseconds Stopwatch::part_of(const Share& share, Nanoseconds time) const noexcept {
  return Nanoseconds(double(time) * double(share.bytes + share.calls) /
                     double(strand_weights_[strand_of(share.kind)]));
}

void Stopwatch::report_waiting(Nanoseconds in_all) noexcept {
  const Nanoseconds more = in_all - std::exchange(reported_, in_all);
  for (const Share& share : std::span(shares_).first(used_)) {
    share.row->waiting.fetch_add(part_of(share, more), std::memory_order_relaxed);
  }
  statistics_.add_time_in_calls(more);
}

void Stopwatch::end_stall() noexcept {
  if (stall_.length() >= kLongStall) in_long_stalls_ += stall_.length();
  if (stall_.length() > longest_.length()) longest_ = stall_;
}

void Stopwatch::account() noexcept {
  const Nanoseconds now = started_ != 0 ? nanoseconds_now() : 0;
  end_stall();
  const Nanoseconds waiting = std::max(in_long_stalls_, longest_.length());
  const Nanoseconds moving = std::max<Nanoseconds>(now - started_ - waiting, 1);
  report_waiting(waiting);
  if (started_ == 0) return;
  std::array<Nanoseconds, 3> moved{};
  for (const Share& share : std::span(shares_).first(used_)) {
    moved[strand_of(share.kind)] += add_moving(share, part_of(share, moving));
  }
  statistics_.add_time_in_calls(std::ranges::max(moved));
  if (used_ != 0 && statistics_.is_recorded()) note_events(now);
}

// The calls that went untimed are taken to be as quick as the quicker of the timed ones around
// them, since either of those may have lost its core for a while.
Nanoseconds Stopwatch::add_moving(const Share& share, Nanoseconds time) const noexcept {
  Statistics::Row& row = *share.row;
  const uint64_t calls = row.calls.load(std::memory_order_relaxed);
  const Nanoseconds each = std::max<Nanoseconds>(time / share.calls, 1);
  const uint64_t untimed = calls - std::min(calls, row.covered + share.calls);
  time += Nanoseconds(untimed) * std::min(each, row.last_moving);
  row.moving.fetch_add(time, std::memory_order_relaxed);
  row.covered = calls;
  row.last_moving = each;
  const uint64_t wanted = std::max(uint64_t(kTimeBetweenTimedCalls / each),
                                   kBytesBetweenTimedCalls / (share.bytes / share.calls + 1));
  const uint64_t pause = std::min({wanted, calls / kCallsPerUntimedCall, kMostUntimedCalls});
  row.next_timed.store(statistics_.is_recorded() ? 0 : calls + pause, std::memory_order_relaxed);
  return time;
}

void Stopwatch::note_events(Nanoseconds now) const noexcept {
  for (const Share& share : std::span(shares_).first(used_)) {
    statistics_.note_event({TimelineEvent::Type::Call, share.kind, share.calls, share.bytes,
                            started_, now - started_});
  }
  if (longest_.length() == 0) return;
  statistics_.note_event(
      {TimelineEvent::Type::Wait, shares_[0].kind, 0, 0, longest_.since, longest_.length()});
}

}  // namespace tutti
