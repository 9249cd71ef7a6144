// Where every collective opens. Each rank posts the call's number and stamp, with a payload, and
// compares a peer's stamps before it uses anything of that peer's.
//
// A rank that needs nothing from some others may go on to later calls, and compare afterwards. It
// reuses a call's place once it has seen every rank post the call after that one.
#pragma once

#include <vector>

#include "host/rank/context.h"

namespace tutti::host {

class Board {
 public:
  explicit Board(Context& context)
      : context_(context),
        own_(context.segment.state(context.rank)),
        matched_(size_t(context.ranks)) {}

  uint64_t posted() const noexcept { return posted_; }
  Stamp last_stamp() const noexcept { return pinned_notice(context_.rank, posted_).stamp.load(); }

  // Whether the next call may be posted. A full board waits until it is half empty, so that a rank
  // which runs ahead stays off the lines that the others are writing.
  bool has_room(size_t payload_bytes) noexcept {
    const size_t depth = payload_bytes <= kSmallPayloadBytes ? kBoardDepth : kLargePayloadDepth;
    return posted_ - verified_ < depth - 1 || verify(posted_ - depth / 2);
  }
  // In the next call, every rank will wait for all others, and read no payload of its own.
  //
  // In a run of such calls, two ranks swap trays: each writes the lines that it has just read, and
  // so owns. A line then crosses between the cores once for each call, and not twice.
  void expect_exchange() noexcept {
    if (context_.ranks == 2 && last_exchange_ == posted_) on_trays_ = posted_ + 1;
    last_exchange_ = posted_ + 1;
  }
  bool next_is_on_trays() const noexcept { return on_trays_ > posted_; }
  std::byte* next_payload(size_t bytes) const noexcept {
    return payload_at(context_.rank, posted_ + 1, bytes, is_in_step());
  }
  // A payload that bypasses the cache should not be prefetched.
  void post(Stamp stamp, size_t payload_bytes, bool prefetches_payload = false) noexcept;

  // Whether every rank has posted all of this rank's calls alike. Raises a mismatch.
  bool agreed() noexcept { return verified_ == posted_ || verify(posted_); }
  // The same, with a few more looks where ranks have a core each.
  bool agreed_shortly() noexcept;
  // The same for one peer, who must wake everyone when it posts.
  bool agreed_shortly_with(int peer) noexcept;
  // For the last call posted, once it is agreed with that rank.
  const std::byte* payload(int rank, size_t bytes) const noexcept {
    const Notice& posted = notice(rank, posted_);
    const bool in_step = bytes > Notice::kInlineBytes && posted.payload[0] != std::byte{0};
    return payload_at(rank, posted_, bytes, in_step);
  }

  // Raises the earliest mismatch among the calls posted so far. Any thread may call this.
  void look_for_mismatch() const noexcept;

  // The call that the last wait found missing, and the ranks that have not made it.
  struct Missing {
    uint64_t call;
    Stamp stamp;
  };
  std::optional<Missing> find_absent(std::vector<int>& absent) const;

 private:
  Notice& pinned_notice(int rank, uint64_t call) const noexcept {
    return context_.segment.state(rank).notices[call % kBoardDepth];
  }
  // A call on trays is pinned to the board as well, for ranks that made another call.
  Notice& notice(int rank, uint64_t call) const noexcept {
    return call == on_trays_ ? context_.segment.tray(rank, call) : pinned_notice(rank, call);
  }
  // Every rank has then finished with all payloads but the last.
  bool is_in_step() const noexcept { return verified_ == posted_; }
  std::byte* payload_at(int rank, uint64_t call, size_t bytes, bool in_step) const noexcept {
    if (bytes <= Notice::kInlineBytes) return notice(rank, call).payload.data();
    if (call == on_trays_) return payload_after(notice(rank, call));
    return in_step || bytes > kSmallPayloadBytes ? context_.segment.payload(rank, call, in_step)
                                                 : context_.segment.small_payload(rank, call);
  }
  bool has_posted(int rank, uint64_t call) const noexcept {
    return context_.segment.state(rank).has_posted(call);
  }
  std::optional<Mismatch> compare(int peer, uint64_t call) const noexcept;
  bool matches(int peer, uint64_t first, uint64_t last) const noexcept;
  uint64_t verified_by_anyone() const noexcept;
  [[gnu::noinline]] bool verify(uint64_t last) noexcept;
  void note_verified(uint64_t call) noexcept;

  Context& context_;
  RankState& own_;
  uint64_t posted_ = 0;
  uint64_t verified_ = 0;
  uint64_t last_exchange_ = 0;
  uint64_t on_trays_ = 0;
  uint64_t awaited_ = 0;  // Ranks below `arrived_` have posted this call.
  int arrived_ = 0;
  std::optional<int> awaited_peer_;  // Where the last wait was for that rank alone.
  std::vector<uint64_t> matched_;    // Each peer agrees with this rank up to this call.
};

}  // namespace tutti::host
