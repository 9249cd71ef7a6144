// A rank's numbered one-shot exchanges with all its peers.
//
// The lines that a peer writes go round a ring. A launch runs its calls in trips, each of which
// takes at most half of that. A rank sends a trip's stamps once it has read all earlier lines,
// and its data once it has every peer's stamp for the call before. So no line is overwritten
// unread. Where a call's lines lie does not depend on the trips, so ranks may group differently.
#pragma once

#include <cstring>

#include "cuda/device/collective.cuh"

namespace tutti::cuda {

// The calls of a launch that travel together.
struct Trip {
  int first, end;
};

// The calls of one launch, which are numbered from 0.
template <bool kHasOnlyDirectPeers>
class OneShotChannel {
 public:
  __device__ OneShotChannel(const Rank& rank, const Work* works, int calls)
      : rank_(rank), works_(works), calls_(calls) {}

  // What open() and the first lines need of addresses.
  __device__ uintptr_t addresses() const {
    return uintptr_t(&stored_cursor()) & uintptr_t(ring(0, 0, rank_.index)) &
           uintptr_t(ring(rank_.index, 0, 0));
  }

  __device__ void open() {
    const uint64_t bits = __ldcg(reinterpret_cast<const uint64_t*>(&stored_cursor()));
    memcpy(&cursor_, &bits, sizeof bits);
  }

  __device__ uint32_t flag(int call) const { return flag_of(cursor_.calls + call); }

  __device__ Line* line_to(int peer, int call, uint32_t line) const {
    return ring(peer, peer, rank_.index) + place_of(call, line);
  }
  __device__ Line* line_from(int peer, int call, uint32_t line) const {
    return ring(rank_.index, peer, peer) + place_of(call, line);
  }

  __device__ void send_stamp(int peer, int call) const {
    store_line(stamp_line(peer, peer, rank_.index, call),
               Line::of(uint64_t(works_[call].stamp), flag(call)));
  }

  __device__ __forceinline__ bool wait_for_stamp(int peer, int call) const {
    const Line* const place = stamp_line(rank_.index, peer, peer, call);
    const Stamp stamp = works_[call].stamp;
    for (uint32_t polls = 1;; ++polls) {
      const Line line = load_line(place);
      if (line.has(flag(call)) && Stamp{line.value()} == stamp) return true;
      if (line.has(flag(call)) && agrees(stamp, line.value())) return true;
      if (polls % kPollsPerCheck == 0 && gives_up_on_peer(*this, peer, call)) return false;
    }
  }

  // The slow path of a wait for a line of data. A GPU can stop between its stamp and its data, so
  // this too says who is absent.
  static __device__ __noinline__ bool gives_up_on_line(OneShotChannel channel, int call,
                                                       uint32_t line) {
    const Rank& rank = channel.rank_;
    const Collection collection(channel.works_[call]);
    int absent = rank.index;
#pragma unroll 1
    for (int k = collection.givers(rank.ranks()) - 1; k >= 0; --k) {
      const int peer = collection.first_giver() + k;
      if (peer != rank.index &&
          !load_line(channel.line_from(peer, call, line)).has(channel.flag(call))) {
        absent = peer;
      }
    }
    return gives_up_on_peer(channel, absent, call);
  }

  // One warp of the launch calls this. It also moves on the cursors of the blocks that the launch
  // does not have.
  __device__ void count_calls() const {
    add_if(lane_index() == 0, rank_.state().calls, calls_);
#pragma unroll 1
    for (uint32_t block = gridDim.x + lane_index(); int(block) < geometry().blocks;
         block += kWarpThreads) {
      rank_.state().exchanges[block] = next_cursor();
    }
  }

  // One warp of each block calls this, after a barrier that follows the block's last read of the
  // trip's lines.
  __device__ __forceinline__ void close(Trip trip) const {
    const bool is_final = trip.end == calls_;
    if (is_final && lane_index() == 0) stored_cursor() = next_cursor();
    const bool wipes = (cursor_.calls + trip.end + kWipingCalls) % kWipePeriod < kWipingCalls;
    if (wipes || !is_final) close_in_last_block(*this, trip, wipes);
  }

 private:
  // Out of line, as a small call's time goes to fetching instructions.
  static __device__ __noinline__ bool agrees(Stamp own, uint64_t other) {
    return stamps_agree(own, Stamp{other});
  }

  // One warp calls this.
  __device__ void wipe_lines(Trip trip) const {
#pragma unroll 1
    for (int peer = 0; peer < rank_.ranks(); ++peer) {
#pragma unroll 1
      for (uint32_t line = first_line(trip.first) + lane_index(); line < first_line(trip.end);
           line += kWarpThreads) {
        store_line(line_from(peer, 0, line), {});
      }
    }
    fence(true);  // Lands before the next stamp, which lets peers write here again.
    __syncwarp();
  }

  static __device__ __noinline__ void close_in_last_block(OneShotChannel channel, Trip trip,
                                                          bool wipes) {
    const Rank& rank = channel.rank_;
    uint32_t& closed = rank.state().closed_trips[trip.first];
    const uint32_t others = gridDim.x - 1;
    if (!any_in_warp(lane_index() == 0 && atomicInc(&closed, others) == others)) return;
    if (wipes) channel.wipe_lines(trip);
    if (trip.end == channel.calls_) return;
    const int stamps = channel.works_[trip.end].trip_calls * rank.ranks();
    for (auto index = int(lane_index()); index < stamps; index += kWarpThreads) {
      channel.send_stamp(index % rank.ranks(), trip.end + index / rank.ranks());
    }
  }

  // A stall or a mismatch is reported for the first call that has one. A peer that lacks only a
  // later call may itself be waiting in that one.
  static __device__ __noinline__ bool gives_up_on_peer(OneShotChannel channel, int peer,
                                                       int awaited_call) {
    const Rank& rank = channel.rank_;
    const auto stamp_from = [&](int writer, int call) {
      return load_line(channel.stamp_line(rank.index, writer, writer, call));
    };
    const auto has_matched = [&](int writer, int call) {
      return writer == rank.index ||
             brings_stamp(stamp_from(writer, call), channel.flag(call), channel.works_[call].stamp);
    };
    int call = 0;
    while (call < awaited_call && has_matched(peer, call)) ++call;
    bool is_to_blame = peer != rank.index;
    for (int other = 0; call > 0 && other < rank.ranks(); ++other) {
      is_to_blame = is_to_blame && has_matched(other, call - 1);
    }
    const Occasion occasion = Collection(channel.works_[call]).occasion(channel.calls_ - 1 - call);
    // Only the last block is sure that the launch's calls have been counted.
    if (is_to_blame && blockIdx.x == gridDim.x - 1) {
      const Line line = stamp_from(peer, call);
      if (line.has(channel.flag(call))) check_stamp(rank, occasion, peer, Stamp{line.value()});
    }
    return should_give_up(rank, occasion, is_to_blame ? peer : kNoPeer);
  }

  __device__ const Geometry& geometry() const { return rank_.view.geometry; }
  __device__ ExchangeCursor& stored_cursor() const { return rank_.state().exchanges[blockIdx.x]; }
  __device__ ExchangeCursor next_cursor() const {
    return {cursor_.calls + calls_, cursor_.lines + first_line(calls_)};
  }
  __device__ uint32_t first_line(int call) const {
    return call == 0 ? 0 : works_[call - 1].end_line;
  }
  __device__ uint32_t place_of(int call, uint32_t line) const {
    return geometry().in_ring(cursor_.lines + first_line(call) + line);
  }

  // These lie with their owner, which is this rank or the peer.
  __device__ Line* ring(int owner, int peer, int writer) const {
    return table(owner, peer, geometry().lines_at) + writer * geometry().ring_lines;
  }
  __device__ Line* stamp_line(int owner, int peer, int writer, int call) const {
    return table(owner, peer, geometry().stamps_at) +
           ((cursor_.calls + call) % kCallRing * geometry().ranks + writer);
  }
  __device__ Line* table(int owner, int peer, uint32_t at) const {
    return rank_.in_mailbox<Line>(owner, kHasOnlyDirectPeers ? rank_.index : peer, at);
  }

  Rank rank_;
  const Work* works_;
  int calls_;
  ExchangeCursor cursor_{};
};

}  // namespace tutti::cuda
