// One warp's piece of a small Send or Recv within a host: one that fits into its slots at once,
// with flags. It sends the same messages as Flow, in a fraction of the instructions.
#pragma once

#include "cuda/device/columns.cuh"
#include "cuda/device/move.cuh"
#include "cuda/device/pipe.cuh"

namespace tutti::cuda {

// Waits for room, or for the sender's notice. False if the wait failed.
static __device__ __noinline__ bool await_peer(PipeEnd pipe, Stamp stamp, uint32_t step,
                                               uint32_t tries = 0) {
  const auto is_ready = [&] {
    if (pipe.sends) return step - load_acquire(pipe.inbound().freed) < pipe.depth();
    return brings_stamp(load_line(&pipe.notice(step).stamp), step + 1, stamp);
  };
  const Occasion occasion = pipe.occasion(stamp, load_relaxed(pipe.messages()), true);
  return wait_in_warp(false, lane_index() != 0, is_ready,
                      [&](bool) { return pipe.gives_up(occasion, step); }) == Outcome::Done &&
         may_try_again(pipe.rank, occasion, lane_index() == 0 ? pipe.peer : kNoPeer, tries);
}

// Each function is false if the rank has failed.
class Parcel {
 public:
  __device__ Parcel(const Rank& rank, const Transfer& transfer, uint32_t lane)
      : pipe_{rank, transfer.peer, lane, transfer.sends},
        transfer_(transfer),
        offset_(lane * transfer.piece_bytes),
        bytes_(int(min(uint32_t(transfer.bytes()) - offset_, uint32_t{transfer.piece_bytes}))),
        tiles_(transfer.protocol, bytes_, pipe_.staging()),
        poison_(rank.poison()) {}

  __device__ __forceinline__ bool send() {
    const uint32_t step = __ldcg(&pipe_.saved_cursor().step);
    const uint32_t freed = load_relaxed(pipe_.inbound().freed);
    load(transfer_.buffer);
    if (any_in_warp(poison_ != 0)) return false;
    if (any_in_warp(step - freed >= pipe_.depth()) && !await_peer(pipe_, transfer_.stamp, step)) {
      return false;
    }
    const uint32_t slot = pipe_.slot_at(transfer_.protocol, step);
    tiles_.add_flags(pipe_.tag(transfer_, step));
    tiles_.scatter(&slot, tiles_.extent_of(bytes_));
    if (lane_index() != 0) return true;
    pipe_.post(step, transfer_.stamp, 0);
    end_step(step);
    return true;
  }

  __device__ __forceinline__ bool receive() {
    const uint32_t step = __ldcg(&pipe_.saved_cursor().step);
    if (any_in_warp(poison_ != 0)) return false;
    const uint32_t slot = pipe_.slot_at(transfer_.protocol, step);
    const uint64_t tag = pipe_.tag(transfer_, step);
    const auto extent = tiles_.extent_of(bytes_);
#pragma unroll 1
    for (uint32_t tries = 1;; ++tries) {
      const Line notice = load_line(&pipe_.notice(step).stamp);
      const bool has_data = tiles_.try_receive(&slot, extent, tag);
      if (has_data && !any_in_warp(!brings_stamp(notice, step + 1, transfer_.stamp))) break;
      if (tries % kTriesWithWholeTiles == 0 && !await_peer(pipe_, transfer_.stamp, step, tries)) {
        return false;
      }
    }
    tiles_.drop_flags();
    store();
    if (lane_index() != 0) return true;
    // A slot that was read needs no fence: its data has been used by now.
    store_relaxed(pipe_.outbound().freed, step + 1);
    end_step(step);
    return true;
  }

  // Both sides of a transfer from a rank to itself, which has no slots.
  __device__ __forceinline__ bool receive_from(const Transfer& send) {
    load(send.buffer);
    if (any_in_warp(poison_ != 0)) return false;
    store();
    if (lane_index() != 0) return true;
    pipe_.count_transfer();
    PipeEnd{pipe_.rank, pipe_.peer, pipe_.lane, true}.count_transfer();
    return true;
  }

 private:
  using Tiles = Columns<1>;

  __device__ __forceinline__ void load(std::byte* buffer) {
    const Piece piece{buffer + offset_, bytes_, 0, 0};
    const Piece rounded = piece.rounded();
    tiles_.load(&rounded, Tiles::ragged_among(piece));
  }

  __device__ __forceinline__ void store() {
    const Piece piece{transfer_.buffer + offset_, bytes_, 0, 0};
    tiles_.store(&piece, 1, Tiles::ragged_among(piece));
  }

  __device__ void end_step(uint32_t step) const {
    pipe_.saved_cursor().step = step + 1;
    pipe_.count_transfer();
  }

  PipeEnd pipe_;
  const Transfer& transfer_;
  uint32_t offset_;
  int bytes_;
  Tiles tiles_;
  uint32_t poison_;
};

}  // namespace tutti::cuda
