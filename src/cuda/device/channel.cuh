// A block's numbered exchanges with the same block on every peer.
//
// Each exchange hears from all peers, so two sets of lines are enough: a peer starts exchange
// n + 2 only after this rank's n + 1, which this rank sends after it has read all of n.
#pragma once

#include "cuda/device/rank.cuh"

namespace tutti::cuda {

class Channel {
 public:
  __device__ explicit Channel(const Rank& rank)
      : rank_(rank), sequence_(kFirstSequence + __ldcg(&rank.state().sequences[blockIdx.x])) {}
  __device__ Channel(const Rank& rank, uint32_t sequence) : rank_(rank), sequence_(sequence) {}

  __device__ uint32_t sequence() const { return sequence_; }
  __device__ uint32_t flag() const { return flag_of(sequence_); }
  __device__ uint32_t row() const { return 2 * blockIdx.x + sequence_ % 2; }

  __device__ Line* lines(int owner, int from) const {
    const Geometry& geometry = rank_.view.geometry;
    return rank_.in_mailbox<Line>(owner, geometry.lines_at) +
           (row() * geometry.ranks + from) * geometry.lines_per_slot;
  }

  // True for one thread of each block.
  __device__ void count_call_if(bool counts) const {
    increment_if(counts && blockIdx.x == 0, rank_.state().calls);
  }

  __device__ void send_stamp(int peer, Stamp stamp) const {
    store_line(&rank_.header(peer, row(), rank_.index).lines[kStampLine],
               Line::of(uint64_t(stamp), flag()));
  }

  __device__ bool wait_for_stamp(int peer, const Occasion& occasion) const {
    const Line* place = &rank_.header(rank_.index, row(), peer).lines[kStampLine];
    return cuda::wait_for_stamp(rank_, occasion, peer, place, flag(), blockIdx.x == 0);
  }

  // The whole block calls this, after a barrier that follows its last read of the exchange.
  __device__ void advance() {
    if (sequence_ % kWipePeriod < 2) {
      const int ranks = rank_.ranks();
      wipe(rank_.header(rank_.index, row(), 0).lines, ranks * sizeof(Header) / sizeof(Line));
      wipe(lines(rank_.index, 0), ranks * rank_.view.geometry.lines_per_slot);
    }
    ++sequence_;
    if (threadIdx.x == 0) rank_.state().sequences[blockIdx.x] = sequence_ - kFirstSequence;
  }

 private:
  static __device__ __noinline__ void wipe(Line* lines, uint32_t count) {
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) store_line(lines + i, {});
    fence(true);  // Lands before the next stamp, which lets peers write here again.
    __syncthreads();
  }

  Rank rank_;
  uint32_t sequence_;
};

}  // namespace tutti::cuda
