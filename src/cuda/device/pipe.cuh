// A rank's end of one lane of Send and Recv within a host. Each step puts a piece in a slot or
// lends a buffer, and a notice announces it.
#pragma once

#include "cuda/device/tile.cuh"
#include "cuda/device/waiting.cuh"

namespace tutti::cuda {

struct PipeEnd {
  Rank rank;
  int peer;
  uint32_t lane;
  bool sends;

  __device__ const Geometry& geometry() const { return rank.view.geometry; }
  __device__ uint32_t depth() const { return geometry().pipe_depth; }
  __device__ uint32_t ring_index(uint32_t step) const { return step & (depth() - 1); }
  __device__ Pipe& inbound() const { return rank.inbound<Pipe>(peer, geometry().pipes_at, lane); }
  __device__ Pipe& outbound() const { return rank.outbound<Pipe>(peer, geometry().pipes_at, lane); }
  __device__ const Notice& notice(uint32_t step) const {
    return inbound().notices[ring_index(step)];
  }
  __device__ PipeCursor& saved_cursor() const {
    return rank.state().pipe_cursors[int(sends)][peer * geometry().pipe_lanes + lane];
  }
  __device__ unsigned long long& messages() const {
    return rank.state().messages[int(sends)][peer];
  }

  // A rank has no slots for itself: it always lends itself the buffer.
  __device__ std::byte* staging() const { return rank.staging(owner(), peer); }
  __device__ uint32_t slot_at(Protocol protocol, uint32_t step) const {
    const int writer = sends ? rank.index : peer;
    const bool is_low = protocol == Protocol::LL;
    const int lanes = is_low ? geometry().low_pipe_lanes() : geometry().pipe_lanes;
    const uint32_t index =
        ((writer - int(writer > owner())) * lanes + lane) * depth() + ring_index(step);
    return is_low ? geometry().low_pipe_slots_at + index * kTileBytes
                  : geometry().pipe_slots_at + index * kMostPieceBytes;
  }
  __device__ uint64_t tag(const Transfer& transfer, uint32_t step) const {
    return message_tag(transfer.protocol, tag_of(rank.view.salt, ~uint64_t{step}, transfer.stamp),
                       step);
  }

  // `address` is that of a lent buffer, or else 0.
  __device__ void post(uint32_t step, Stamp stamp, uint64_t address) const {
    Notice& theirs = outbound().notices[ring_index(step)];
    store_line(&theirs.stamp, Line::of(uint64_t(stamp), step + 1));
    store_line(&theirs.address, Line::of(address, step + 1));
  }

  // Only the first lane counts transfers, once it has left them.
  __device__ void count_transfer() const { add_if(lane == 0, messages(), 1); }
  __device__ Occasion occasion(Stamp stamp, uint64_t ended, bool is_in_transfer) const {
    return {stamp, sends ? Collective::Send : Collective::Recv, 0,
            max(ended + uint64_t(is_in_transfer), uint64_t{1})};
  }

  // The slow path of a wait at `step`.
  __device__ bool gives_up(const Occasion& occasion, uint32_t step) const {
    if (peer != kNoPeer && !sends && lane == 0) {
      const Line line = load_line(&notice(step).stamp);
      if (line.has(step + 1)) check_stamp(rank, occasion, peer, Stamp{line.value()});
    }
    return should_give_up(rank, occasion, peer);
  }

 private:
  __device__ int owner() const { return sends ? peer : rank.index; }
};

}  // namespace tutti::cuda
