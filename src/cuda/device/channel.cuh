// A block's numbered one-shot exchanges with the same block on every peer.
//
// Each exchange hears from all peers, so two sets of lines are enough: a peer starts exchange
// n + 2 only after this rank's n + 1, which this rank sends after it has read all of n.
#pragma once

#include "cuda/device/collective.cuh"

namespace tutti::cuda {

static __device__ __noinline__ void wipe_exchange(Rank rank, uint32_t row) {
  const Geometry& geometry = rank.view.geometry;
  for (int peer = 0; peer < rank.ranks(); ++peer) {
    if (threadIdx.x == 0) store_line(&rank.inbound<Line>(peer, geometry.stamps_at, row), {});
    Line* const lines = rank.in_mailbox<Line>(rank.index, peer, geometry.lines_at) +
                        (row * geometry.ranks + peer) * geometry.lines_per_slot;
    for (uint32_t i = threadIdx.x; i < geometry.lines_per_slot; i += blockDim.x) {
      store_line(lines + i, {});
    }
  }
  fence(true);  // Lands before the next stamp, which lets peers write here again.
  __syncthreads();
}

template <bool kHasOnlyDirectPeers>
class OneShotChannel {
 public:
  __device__ explicit OneShotChannel(const Rank& rank)
      : rank_(rank), sequence_(kFirstSequence + __ldcg(&rank.state().sequences[blockIdx.x])) {}

  __device__ uint32_t flag() const { return flag_of(sequence_); }

  __device__ Line* lines_to(int peer) const {
    return table(peer, peer, geometry().lines_at) + entry(rank_.index) * geometry().lines_per_slot;
  }
  __device__ Line* lines_from(int peer) const {
    return table(rank_.index, peer, geometry().lines_at) + entry(peer) * geometry().lines_per_slot;
  }

  // True for one thread of each block.
  __device__ void count_call_if(bool counts) const {
    increment_if(counts && blockIdx.x == 0, rank_.state().calls);
  }

  __device__ void send_stamp(int peer, Stamp stamp) const {
    store_line(table(peer, peer, geometry().stamps_at) + entry(rank_.index),
               Line::of(uint64_t(stamp), flag()));
  }

  __device__ __forceinline__ bool wait_for_stamp(int peer, const Occasion& occasion) const {
    const Line* const place = table(rank_.index, peer, geometry().stamps_at) + entry(peer);
    for (uint32_t polls = 1;; ++polls) {
      const Line line = load_line(place);
      if (line.has(flag()) && Stamp{line.value()} == occasion.stamp) return true;
      if (line.has(flag()) && agrees(occasion.stamp, line.value())) return true;
      if (polls % kPollsPerCheck != 0) continue;
      // Other blocks skip calls, so only the first knows which one this is.
      if (blockIdx.x == 0 && line.has(flag())) {
        check_stamp(rank_, occasion, peer, Stamp{line.value()});
      }
      if (should_give_up(rank_, occasion, peer)) return false;
    }
  }

  // The slow path of a wait for a line of data. A GPU can stop between its stamp and its data, so
  // this too says who is absent.
  static __device__ __noinline__ bool gives_up_on_line(OneShotChannel channel, const Work& work,
                                                       uint32_t line) {
    const Rank& rank = channel.rank_;
    const Collection collection(work);
    int absent = kNoPeer;
#pragma unroll 1
    for (int k = collection.givers(rank.ranks()) - 1; k >= 0; --k) {
      const int peer = collection.first_giver() + k;
      if (peer != rank.index && !load_line(channel.lines_from(peer) + line).has(channel.flag()))
        absent = peer;
    }
    return should_give_up(rank, collection.occasion(), absent);
  }

  // The whole block calls this, after a barrier that follows its last read of the exchange.
  __device__ void advance() {
    if (sequence_ % kWipePeriod < 2) wipe_exchange(rank_, row());
    ++sequence_;
    if (threadIdx.x == 0) rank_.state().sequences[blockIdx.x] = sequence_ - kFirstSequence;
  }

 private:
  // Out of line, as a small call's time goes to fetching instructions.
  static __device__ __noinline__ bool agrees(Stamp own, uint64_t other) {
    return stamps_agree(own, Stamp{other});
  }

  __device__ const Geometry& geometry() const { return rank_.view.geometry; }
  __device__ uint32_t row() const { return 2 * blockIdx.x + sequence_ % 2; }
  __device__ uint32_t entry(int writer) const { return row() * geometry().ranks + writer; }
  __device__ Line* table(int owner, int peer, uint32_t at) const {
    return rank_.in_mailbox<Line>(owner, kHasOnlyDirectPeers ? rank_.index : peer, at);
  }

  Rank rank_;
  uint32_t sequence_;
};

}  // namespace tutti::cuda
