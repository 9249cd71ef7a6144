// One lane of the transfers between a rank and one peer in one direction, tended by one thread.
// It never waits: it offers its block a copy when there is one to do.
#pragma once

#include <cstring>

#include "cuda/device/copy.cuh"
#include "cuda/device/rank.cuh"

namespace tutti::cuda {

struct CopyJob {
  std::byte* source;
  std::byte* target;
  size_t bytes;
};

class Flow {
 public:
  // A thread with no lane to tend passes Transfer::kNone as the route.
  __device__ Flow(const Rank& rank, const Transfer* transfers, uint16_t route, int lane,
                  bool resumes)
      : rank_(rank), transfers_(transfers), lane_(lane), active_(route != Transfer::kNone) {
    if (!active_) return;
    peer_ = transfers[route].peer;
    sends_ = transfers[route].sends;
    cursor_ = saved_cursor();
    if (!resumes) {
      cursor_.lent = false;
      start(route);
    }
  }

  __device__ int peer() const { return peer_; }
  __device__ bool failed() const { return failed_; }
  __device__ bool pending() const { return active_ && (has_transfer() || cursor_.lent); }
  __device__ void save() const {
    if (active_) saved_cursor() = cursor_;
  }

  // If this returns true, the block does the job, and then this thread calls commit.
  __device__ bool prepare(CopyJob& job) {
    job.bytes = 0;
    if (!pending()) return false;
    return sends_ ? prepare_send(job) : prepare_receive(job);
  }

  __device__ void commit(const CopyJob& job) {
    fence(rank_.view.system_scope);
    if (!sends_ && address_ != 0) rank_.set_loan(peer_, lane_, false);
    failed_ = job.bytes > kNeverCutShort && rank_.poison() != 0;
    if (failed_) return;
    Pipe& theirs = pipe(peer_, rank_.index);
    const uint32_t step = cursor_.step++;
    if (sends_) {
      Notice& notice = theirs.notices[ring_index(step)];
      store_line(&notice.stamp, Line::of(uint64_t(stamp()), step + 1));
      store_line(&notice.address, Line::of(address_, step + 1));
      if (address_ != 0) {
        cursor_.lent = true;
        cursor_.lent_until = cursor_.step;
      }
    } else {
      store_relaxed(theirs.freed, cursor_.step);
    }
    if (rank_.view.gated) wake_peer();
    cursor_.done_bytes += job.bytes;
    if (address_ != 0 || cursor_.done_bytes == stripe().bytes) {
      ++cursor_.messages;
      start(transfer().next);
    }
    // Data that keeps flowing makes no wait long enough to notice an abort.
    if (has_transfer()) failed_ = rank_.poison() != 0;
  }

  // The slow path of a wait.
  __device__ void check_health() {
    if (!pending()) return;
    const Occasion occasion{has_transfer() ? stamp() : stamp_of_transfer(0),
                            sends_ ? Collective::Send : Collective::Recv,
                            cursor_.messages + (has_transfer() ? 1 : 0)};
    if (!sends_ && lane_ == 0) {
      const Line line = load_line(&next_notice().stamp);
      if (line.has(cursor_.step + 1) && Stamp{line.value()} != stamp()) {
        report_mismatch(rank_, occasion, peer_, Stamp{line.value()});
      }
    }
    failed_ = should_give_up(rank_, occasion, peer_);
  }

  // The caller looks once more afterwards: then it sees the peer's step, or the peer this request.
  __device__ void ask_to_be_woken(int gate_rank, int gate) const {
    if (!pending()) return;
    uint32_t step = cursor_.step + 1;
    if (sends_) step = has_transfer() ? step - depth() : cursor_.lent_until;
    Pipe& theirs = pipe(peer_, rank_.index);
    const WakeRequest request{step, uint16_t(gate_rank), uint16_t(gate)};
    uint64_t word = 0;
    memcpy(&word, &request, sizeof word);
    store_relaxed(sends_ ? theirs.on_free : theirs.on_post, word);
    full_fence(rank_.view.system_scope);
  }

 private:
  __device__ static Stamp stamp_of_transfer(size_t bytes) {
    return stamp_of({.kind = Collective::Send, .count = bytes});
  }

  __device__ const Geometry& geometry() const { return rank_.view.geometry; }
  __device__ uint32_t depth() const { return geometry().pipe_depth; }
  __device__ uint32_t ring_index(uint32_t step) const { return step & (depth() - 1); }
  __device__ bool has_transfer() const { return cursor_.transfer != Transfer::kNone; }
  __device__ const Transfer& transfer() const { return transfers_[cursor_.transfer]; }
  __device__ Stamp stamp() const { return stamp_of_transfer(transfer().bytes); }
  __device__ ByteRange stripe() const {
    if (transfer().lanes == 1) return {0, transfer().bytes};
    return part_of(transfer().bytes, transfer().lanes, lane_);
  }
  __device__ PipeCursor& saved_cursor() const {
    return rank_.state().cursors[int(sends_)][peer_ * geometry().pipe_lanes + lane_];
  }
  __device__ Pipe& pipe(int owner, int peer) const {
    return rank_.in_mailbox<Pipe>(owner, geometry().pipes_at)[peer * geometry().pipe_lanes + lane_];
  }
  __device__ const Notice& next_notice() const {
    return pipe(rank_.index, peer_).notices[ring_index(cursor_.step)];
  }

  // A rank has no slots for itself: it always lends itself the buffer.
  __device__ std::byte* slot(int owner, int from) const {
    const int other = from - int(from > owner);
    const size_t index =
        (other * geometry().pipe_lanes + lane_) * depth() + ring_index(cursor_.step);
    return rank_.staging_between(owner, from) + geometry().pipe_slots_at +
           index * geometry().pipe_slot_bytes;
  }

  __device__ ByteRange next_piece() const {
    const ByteRange range = stripe();
    return {range.offset + cursor_.done_bytes,
            min(range.bytes - cursor_.done_bytes, size_t{geometry().pipe_slot_bytes})};
  }

  __device__ void start(uint16_t index) {
    while (index != Transfer::kNone && lane_ >= transfers_[index].lanes) {
      index = transfers_[index].next;
    }
    cursor_.transfer = index;
    cursor_.done_bytes = 0;
  }

  __device__ bool prepare_send(CopyJob& job) {
    // Pairs with the receiver's fence in commit: it has finished reading.
    const uint32_t freed = load_acquire(pipe(rank_.index, peer_).freed);
    if (cursor_.lent && has_reached(freed, cursor_.lent_until)) cursor_.lent = false;
    if (!has_transfer() || cursor_.step - freed >= depth()) return false;
    address_ = cursor_.done_bytes == 0
                   ? rank_.address_for(peer_, transfer().buffer, transfer().region)
                   : 0;
    if (address_ == 0) {
      const ByteRange piece = next_piece();
      job = {transfer().buffer + piece.offset, slot(peer_, rank_.index), piece.bytes};
    }
    return true;
  }

  __device__ bool prepare_receive(CopyJob& job) {
    const Line their_stamp = load_line(&next_notice().stamp);
    const Line address = load_line(&next_notice().address);
    if (!their_stamp.has(cursor_.step + 1) || !address.has(cursor_.step + 1) ||
        Stamp{their_stamp.value()} != stamp()) {
      return false;
    }
    address_ = address.value();
    if (address_ == 0) {
      fence(rank_.view.system_scope);  // Pairs with the sender's in commit.
      const ByteRange piece = next_piece();
      job = {slot(rank_.index, peer_), transfer().buffer + piece.offset, piece.bytes};
      return true;
    }
    rank_.set_loan(peer_, lane_, true);
    full_fence(rank_.view.system_scope);
    failed_ = rank_.poison() != 0;
    if (failed_) {
      rank_.set_loan(peer_, lane_, false);
      return false;
    }
    const ByteRange range = stripe();
    job = {reinterpret_cast<std::byte*>(address_) + range.offset, transfer().buffer + range.offset,
           range.bytes};
    return true;
  }

  __device__ void wake_peer() const {
    full_fence(rank_.view.system_scope);
    Pipe& mine = pipe(rank_.index, peer_);
    const uint64_t word = load_relaxed(sends_ ? mine.on_post : mine.on_free);
    WakeRequest request;
    memcpy(&request, &word, sizeof request);
    if (request.gate != 0 && request.step == cursor_.step) {
      store_relaxed(rank_.view.board->ranks[request.rank].gates[request.gate].open, 1);
    }
  }

  Rank rank_;
  const Transfer* transfers_;
  int lane_;
  int peer_ = 0;
  bool active_;
  bool sends_ = false;
  bool failed_ = false;
  PipeCursor cursor_{};
  uint64_t address_ = 0;
};

}  // namespace tutti::cuda
