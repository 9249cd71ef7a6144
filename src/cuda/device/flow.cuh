// One lane of the transfers between a rank and one peer in one direction, tended by one thread.
// It never waits: it offers its warp a copy when there is one to do.
#pragma once

#include <cstring>

#include "cuda/device/move.cuh"
#include "cuda/device/pipe.cuh"
#include "protocol/gpu_network.h"

namespace tutti::cuda {

// Pieces of a user's buffer, and where they go or come from.
struct FlowJob {
  std::byte* own;
  std::byte* other;
  size_t bytes;     // From the first piece's start to the end of the last.
  uint32_t stride;  // From piece to piece.
  uint32_t piece_bytes;
  Protocol protocol;
  bool is_lent;  // `other` is the sender's buffer, and not a slot.
  uint64_t tag;
};

class Flow {
 public:
  // A flow within the host has no `remote_number`. A thread with none to tend passes
  // Transfer::kNone as the route.
  __device__ Flow(const Rank& rank, const Transfer* transfers, uint16_t route, uint32_t lane,
                  uint32_t remote_number, uint32_t remote_lanes, bool resumes)
      : pipe_{rank, 0, lane, false},
        transfers_(transfers),
        remote_number_(remote_number),
        remote_lanes_(remote_lanes) {
    cursor_.transfer = Transfer::kNone;
    if (route == Transfer::kNone) return;
    is_active_ = true;
    is_remote_ = transfers[route].is_remote;
    pipe_.peer = is_remote_ ? kNoPeer : transfers[route].peer;
    pipe_.sends = transfers[route].sends;
    if (!is_remote_ && sends()) freed_ = load_relaxed(pipe_.inbound().freed);
    if (!is_remote_ || resumes) cursor_ = saved_cursor();
    if (resumes) return;
    cursor_.lent = false;
    start(route);
  }

  __device__ int peer() const { return pipe_.peer; }
  __device__ bool sends() const { return pipe_.sends; }
  __device__ bool failed() const { return failed_; }
  __device__ bool pending() const { return has_transfer() || cursor_.lent; }
  __device__ void save() const {
    if (is_active_) saved_cursor() = cursor_;
  }

  // If this returns true, the warp does the job, and then this thread calls commit.
  __device__ __forceinline__ bool prepare() {
    if (!pending()) return false;
    return is_remote_ ? prepare_remote() : sends() ? prepare_send() : prepare_receive();
  }

  __device__ __forceinline__ FlowJob job() const {
    const Transfer& now = transfer();
    std::byte* const own = now.buffer + cursor_.offset;
    const size_t left = now.bytes() - cursor_.offset;
    if (is_remote_) {
      const size_t to_copy = address_ == kPieceHasMoved ? 0 : min(left, size_t{kRemotePieceBytes});
      const ByteRange stripe = remote_stripe(to_copy, remote_lanes_, pipe_.lane);
      std::byte* const slot =
          rank().state().network.piece_slots + (address_ - 1) * kRemotePieceBytes;
      return {own + stripe.offset, slot + stripe.offset, stripe.bytes, kMostPieceBytes,
              kMostPieceBytes,     Protocol::Simple,     false,        0};
    }
    if (address_ != 0) {
      return {own,
              reinterpret_cast<std::byte*>(address_) + cursor_.offset,
              sends() ? 0 : left,
              stride(),
              now.piece_bytes,
              Protocol::Simple,
              true,
              0};
    }
    return {own,
            pipe_.staging() + pipe_.slot_at(now.protocol, cursor_.step),
            min(left, size_t{now.piece_bytes}),
            stride(),
            now.piece_bytes,
            now.protocol,
            false,
            pipe_.tag(now, cursor_.step)};
  }

  __device__ __forceinline__ void commit() {
    const bool is_lent = !is_remote_ && address_ != 0;
    // A slot that was read needs no fence: its data has been used by now.
    if (sends() ? !is_lent && (is_remote_ || transfer().protocol == Protocol::Simple) : is_lent) {
      fence(rank().view.system_scope);
    }
    if (is_remote_) return commit_remote();
    const uint32_t step = cursor_.step++;
    if (sends()) {
      pipe_.post(step, transfer().stamp, address_);
      if (is_lent) {
        cursor_.lent = true;
        cursor_.lent_until = cursor_.step;
      }
    } else {
      return_loan();
      store_relaxed(pipe_.outbound().freed, cursor_.step);
    }
    if (rank().view.gated) wake_peer();
    cursor_.offset += stride();
    if (is_lent || cursor_.offset >= transfer().bytes()) finish_transfer();
  }

  // For a job that was offered, and will not be committed.
  __device__ void return_loan() const {
    if (!is_remote_ && !sends() && address_ != 0) rank().set_loan(peer(), pipe_.lane, false);
  }

  __device__ __forceinline__ Occasion occasion() const {
    const Stamp stamp = has_transfer() ? transfer().stamp : stamp_of({.kind = Collective::Send});
    const uint64_t ended = is_remote_ ? 0 : load_relaxed(pipe_.messages());
    return pipe_.occasion(stamp, ended, has_transfer());
  }

  // The slow path of a wait.
  __device__ void check_health() {
    if (pending()) failed_ = pipe_.gives_up(occasion(), cursor_.step);
  }

  // The caller looks once more afterwards: then it sees the peer's step, or the peer this request.
  // The proxy needs no request.
  __device__ void ask_to_be_woken(int gate_rank, int gate) const {
    if (!pending() || is_remote_) return;
    uint32_t step = cursor_.step + 1;
    if (sends()) step = has_transfer() ? step - pipe_.depth() : cursor_.lent_until;
    Pipe& theirs = pipe_.outbound();
    const WakeRequest request{step, uint16_t(gate_rank), uint16_t(gate)};
    uint64_t word = 0;
    memcpy(&word, &request, sizeof word);
    store_relaxed(sends() ? theirs.on_free : theirs.on_post, word);
    full_fence(rank().view.system_scope);
  }

 private:
  __device__ const Rank& rank() const { return pipe_.rank; }
  __device__ bool has_transfer() const { return cursor_.transfer != Transfer::kNone; }
  __device__ const Transfer& transfer() const { return transfers_[cursor_.transfer]; }
  __device__ uint32_t stride() const { return uint32_t{transfer().lanes} * transfer().piece_bytes; }
  __device__ PipeCursor& saved_cursor() const {
    return is_remote_
               ? rank().state().network.cursors[remote_number_ * kMostRemoteLanes + pipe_.lane]
               : pipe_.saved_cursor();
  }
  __device__ uint32_t& remote_word() const {
    return rank().state().network.page->pieces[remote_number_][cursor_.step % kRemotePieceDepth]
                                              [pipe_.lane];
  }

  // A remote route's pieces are numbered through all its transfers, with a stripe of this lane or
  // not.
  __device__ __forceinline__ void start(uint16_t index) {
    while (index != Transfer::kNone && pipe_.lane >= transfers_[index].lanes) {
      cursor_.step += uint32_t(is_remote_);
      index = transfers_[index].next;
    }
    cursor_.transfer = index;
    cursor_.offset =
        is_remote_ || index == Transfer::kNone ? 0 : pipe_.lane * transfer().piece_bytes;
  }

  __device__ __forceinline__ void finish_transfer() {
    if (!is_remote_) pipe_.count_transfer();
    start(transfer().next);
  }

  __device__ __forceinline__ bool prepare_send() {
    const auto has_room = [&] { return cursor_.step - freed_ < pipe_.depth(); };
    // Pairs with the receiver's commit: it has finished reading.
    if (cursor_.lent || !has_room()) freed_ = load_acquire(pipe_.inbound().freed);
    if (cursor_.lent && has_reached(freed_, cursor_.lent_until)) cursor_.lent = false;
    if (!has_transfer() || !has_room()) return false;
    address_ = cursor_.offset < stride()
                   ? rank().address_for(peer(), transfer().buffer, transfer().region)
                   : 0;
    return true;
  }

  __device__ __forceinline__ bool prepare_receive() {
    const Notice& notice = pipe_.notice(cursor_.step);
    const uint32_t flag = cursor_.step + 1;
    const Line stamp = load_line(&notice.stamp);
    const Line address = load_line(&notice.address);
    // Pairs with the sender's fence in commit.
    if (load_acquire(notice.address.high_flag) != flag || !address.has(flag) ||
        !brings_stamp(stamp, flag, transfer().stamp)) {
      return false;
    }
    address_ = address.value();
    if (address_ == 0) return true;
    rank().set_loan(peer(), pipe_.lane, true);
    full_fence(rank().view.system_scope);
    failed_ = rank().poison() != 0;
    if (failed_) return_loan();
    return !failed_;
  }

  __device__ __forceinline__ bool prepare_remote() {
    address_ = load_acquire(remote_word());
    return address_ != 0;
  }

  __device__ __forceinline__ void commit_remote() {
    store_relaxed(remote_word(), 0);
    ++cursor_.step;
    cursor_.offset += kRemotePieceBytes;
    const size_t bytes = transfer().bytes();
    if (cursor_.offset >= bytes) return finish_transfer();
    if (remote_stripe(bytes - cursor_.offset, remote_lanes_, pipe_.lane).bytes > 0) return;
    ++cursor_.step;  // The last piece is too short to reach this lane.
    finish_transfer();
  }

  __device__ void wake_peer() const {
    full_fence(rank().view.system_scope);
    const Pipe& mine = pipe_.inbound();
    const uint64_t word = load_relaxed(sends() ? mine.on_post : mine.on_free);
    WakeRequest request;
    memcpy(&request, &word, sizeof request);
    if (request.gate != 0 && request.step == cursor_.step) {
      store_relaxed(rank().view.board->ranks[request.rank].gates[request.gate].open, 1);
    }
  }

  PipeEnd pipe_;
  const Transfer* transfers_;
  uint32_t remote_number_, remote_lanes_;
  bool is_active_ = false;
  bool is_remote_ = false;
  bool failed_ = false;
  uint32_t freed_ = 0;
  PipeCursor cursor_{};
  uint64_t address_ = 0;  // The sender's buffer if it is lent, or a remote piece's slot plus 1.
};

}  // namespace tutti::cuda
