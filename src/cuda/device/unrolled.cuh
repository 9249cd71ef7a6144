// One warp's part in a call whose plan has the shape of Phases. This is what Walker does with that
// plan, in a third of the instructions, and the two send the same messages. So each rank picks
// between them by its own buffers and groups.
#pragma once

#include "cuda/device/columns.cuh"
#include "cuda/device/unrolled_queues.cuh"

namespace tutti::cuda {

static __device__ __noinline__ Arithmetic scaling_of(const Work& work) {
  return Collection(work).arithmetic(1);
}

// Lane p finds the places of column p. A function that may wait is false if the rank has failed.
template <int kColumns>
class UnrolledWalk {
 public:
  __device__ UnrolledWalk(const Rank& rank, const Work& work, const Phases& phases, int calls_back,
                          ColumnPlaces& places, QueueCounts& counts)
      : rank_(rank),
        work_(work),
        phases_(phases),
        places_(places),
        queues_(rank, work, calls_back, counts) {}

  __device__ __forceinline__ bool run(uint64_t number, uint32_t seat) {
    call_tag_ = tag_of(rank_.view.salt, number, work_.stamp);
    size_t offset = seat * work_.piece_bytes;
    if (phases_.gathers_late) return run_ahead(offset);
#pragma unroll 1
    for (slice_ = 0; has_work(offset); offset += slicing().slice_bytes()) {
      if (!run_slice<true, true>(offset) || !next_slice()) return false;
    }
    return true;
  }

 private:
  using Slice = Columns<kColumns>;
  using Extent = typename Slice::Extent;
  static_assert(Slice::kTiles == most_unrolled_tiles(kColumns));

  __device__ static int peer() { return int(lane_index()); }
  __device__ static uint32_t of_column(uint32_t nibbles) { return nibbles >> peer() % 8 * 4 & 15; }

  __device__ Slicing slicing() const {
    return {phases_.segment_bytes, work_.part_units * kPartUnit, 0, work_.warps, work_.piece_bytes};
  }

  // `later` is 1 for a pair's second message in the slice.
  __device__ uint64_t tag(uint32_t later) const {
    return message_tag(Protocol::LL128, call_tag_, (slice_ << phases_.is_two_shot) + later);
  }

  // The lane's piece in the user's buffers. It is empty where the plan does not touch it.
  struct UserPieces {
    Piece input, output;
    int bytes;
  };
  __device__ __forceinline__ UserPieces pieces_at(size_t offset) const {
    const ByteRange range = slicing().range(0, of_column(phases_.parts), offset, work_.piece_bytes);
    const auto piece = [&](const std::byte* buffer, uint32_t segments, uint32_t columns) {
      return Piece{const_cast<std::byte*>(buffer) + of_column(segments) * phases_.segment_bytes +
                       range.offset,
                   lane_is_among(columns) ? int(range.bytes) : 0, 0, 0};
    };
    return {piece(work_.input, phases_.input_segments, phases_.loads),
            piece(work_.output, phases_.output_segments, phases_.stores), int(range.bytes)};
  }

  __device__ __forceinline__ void locate_slots() const {
    places_.scattered.at[peer()] = queues_.slot_to_peer(0);
    places_.shared.at[peer()] = queues_.slot_to_peer(phases_.is_two_shot);
    places_.terms.at[peer()] = queues_.slot_from_peer(0);
    places_.gathered.at[peer()] = queues_.slot_from_peer(phases_.is_two_shot);
  }

  // The first part is the largest. A barrier has no data, and still needs its messages.
  __device__ bool has_work(size_t offset) const {
    return offset < phases_.first_part_bytes || offset == 0;
  }

  // Data that keeps flowing makes no wait long enough to notice an abort.
  __device__ __forceinline__ bool next_slice() {
    constexpr uint32_t kSlicesPerCheck = 16;
    return ++slice_ % kSlicesPerCheck != 0 || !any_in_warp(rank_.poison() != 0);
  }

  // Scatters each slice before it gathers the one before.
  __device__ __forceinline__ bool run_ahead(size_t offset) {
#pragma unroll 1
    for (slice_ = 0;; offset += slicing().slice_bytes()) {
      if (has_work(offset) && !run_slice<true, false>(offset)) return false;
      if (slice_ > 0) {
        --slice_;
        if (!run_slice<false, true>(offset - slicing().slice_bytes())) return false;
        ++slice_;
      }
      if (!has_work(offset)) return true;
      if (!next_slice()) return false;
    }
  }

  // Its first phase, its last, or all.
  template <bool kGives, bool kTakes>
  __device__ __forceinline__ bool run_slice(size_t offset) {
    const uint32_t freed = queues_.load_freed();
    const UserPieces pieces = pieces_at(offset);
    if (peer() < kColumns) {
      places_.inputs[peer()] = pieces.input.rounded();
      places_.outputs[peer()] = pieces.output;
      locate_slots();
    }
    __syncwarp();
    if (!run_phases<kGives, kTakes>(pieces, freed)) return false;
    __syncwarp();
    if (kTakes) queues_.end_receiving(phases_.terms | phases_.gathers, 1 + phases_.is_two_shot);
    return true;
  }

  template <bool kGives, bool kTakes>
  __device__ __forceinline__ bool run_phases(const UserPieces& pieces, uint32_t freed) {
    using enum Phases::Middle;
    const Phases::Middle middle = kGives && kTakes ? phases_.middle : None;
    const int own = rank_.index;
    const uint32_t later = phases_.is_two_shot;
    Slice slice(work_.protocol, work_.piece_bytes, rank_.view.staging);
    const Extent extent = slice.extent_of(pieces.bytes);
    const uint32_t ragged_inputs = Slice::ragged_among(pieces.input);
    const uint32_t ragged_outputs = Slice::ragged_among(pieces.output);
    // The tiles of each of these columns, or for each of them those of this rank's column.
    const auto tiles_of = [&](uint32_t columns, bool are_own = false) {
      Extent tiles;
#pragma unroll
      for (int tile = 0; tile < Slice::kTiles; ++tile) {
        const uint32_t present = extent.columns[tile];
        tiles.columns[tile] = columns & (are_own ? -(present >> own & 1) : present);
      }
      return tiles;
    };

    if (middle == Load) {
      slice.template load<1>(places_.inputs + own, ragged_inputs >> own);
    } else if (kGives && phases_.loads != 0) {
      slice.load(places_.inputs, ragged_inputs);
    }
    if (kGives && fields_of(work_.stamp).op == ReduceOp::PreMulSum) {
      slice.scale(middle == Load ? 1 : phases_.loads, scaling_of(work_));
    }
    if (kGives && middle != Load && phases_.loads != 0) slice.add_flags(tag(0));
    if (kGives && !await_room(freed)) return false;
    if (kGives && phases_.scatters != 0) {
      slice.scatter(places_.scattered.at, tiles_of(phases_.scatters));
      queues_.end_sending(phases_.scatters, tag(0));
    }

    if (middle == Combine) {
      const Extent tiles = tiles_of(phases_.terms, true);
      if (!receive<kColumns>(slice, places_.terms.at, 0, phases_.terms, tiles, 0)) return false;
      const StampFields call = fields_of(work_.stamp);
      slice.combine(call.type, call.op, rank_.ranks());
    } else if (middle == Relay) {
      const int sender = first_lane_of(phases_.terms);
      if (!receive<1>(slice, places_.terms.at, sender, phases_.terms, tiles_of(1, true), 0)) {
        return false;
      }
    }
    if (middle != None && phases_.shares != 0) {
      slice.share(places_.shared.at, tiles_of(phases_.shares, true), tag(later));
      queues_.end_sending(phases_.shares, tag(later));
    }
    if (middle != None) slice.template store<1>(places_.outputs + own, 1, ragged_outputs >> own);

    const uint32_t stores = middle == None ? phases_.stores : phases_.gathers;
    if (stores == 0 || !kTakes) return true;
    const Extent tiles = tiles_of(phases_.gathers);
    if (!receive<kColumns>(slice, places_.gathered.at, 0, phases_.gathers, tiles, later)) {
      return false;
    }
    slice.store(places_.outputs, stores, ragged_outputs);
    return true;
  }

  // A two-shot needs room only once: each later message answers one that its receiver sent after it
  // had read the slot.
  __device__ __forceinline__ bool await_room(uint32_t freed) const {
    const bool has_room = slice_ > 0 && phases_.is_two_shot != 0;
    return queues_.await_room(has_room ? 0 : phases_.scatters | phases_.shares, freed);
  }

  // The messages of `senders` go to the first columns, from the slot of rank `first` on.
  template <int kCount>
  __device__ __forceinline__ bool receive(Slice& slice, const uint32_t* slots, int first,
                                          uint32_t senders, const Extent& tiles,
                                          uint32_t later) const {
    if (!queues_.await_messages(senders, later, tag(later))) return false;
#pragma unroll 1
    for (uint32_t tries = 1; !slice.template try_receive<kCount>(slots + first, tiles, tag(later));
         ++tries) {
      if (tries % kTriesWithWholeTiles == 0 &&
          !queues_.await_flags(tiles.of_column(peer() - first), later, tag(later), tries))
        return false;
    }
    slice.template drop_flags<kCount>();
    return true;
  }

  Rank rank_;
  const Work& work_;
  const Phases& phases_;
  ColumnPlaces& places_;
  UnrolledQueues queues_;
  uint64_t call_tag_ = 0;
  uint32_t slice_ = 0;
};

}  // namespace tutti::cuda
