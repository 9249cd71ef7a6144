// The data's side of a two-shot all-reduce: the three stages of one slice. Each is out of line and
// reads all that it needs from shared memory, which leaves the registers for loads in flight.
#pragma once

#include "cuda/device/accumulator.cuh"
#include "cuda/device/tile.cuh"

namespace tutti::cuda {

// The places of one slice, in the warp's shared memory. A lone warp takes several cycles for each
// instruction, so the lanes work out one rank's each. The other ranks come first, and this one
// last.
template <int kMostRanks>
struct TwoShotPlaces {
  struct alignas(16) Piece {
    std::byte* at;
    int bytes;
  };
  struct alignas(16) Slot {
    std::byte* at;
    uint64_t tag;
  };
  Piece inputs[kMostRanks], outputs[kMostRanks];
  Slot scattered[kMostRanks], shared[kMostRanks], gathered[kMostRanks];
  Slot terms[kMostRanks];  // These go by rank, and this rank's is its input.
  int rank, ranks;
  int largest;  // Of the pieces.
  DataType type;
  bool averages;
};

// Where a stage stopped: at its end, or at a tile for which the lane lacks the flags of some ranks.
struct StageEnd {
  static constexpr int kDone = -1;
  int tile = kDone;
  uint32_t late_ranks = 0;
};

template <int kMostRanks, Protocol kProtocol>
class TwoShotStages {
 public:
  using Places = TwoShotPlaces<kMostRanks>;

  __device__ __noinline__ static void scatter(const Places& places) {
    assume_shared(&places);
#pragma unroll 1
    for (int tile = 0; tile * kPayload < places.largest; tile += kTiles) {
      Rows rows[kOthers];
#pragma unroll
      for (int other = 0; other < kOthers; ++other)
        load<false>(places.inputs[other], tile, rows[other]);
      __syncwarp();
#pragma unroll
      for (int other = 0; other < kOthers; ++other) {
        send(places.scattered[other], places.inputs[other].bytes, tile, rows[other]);
      }
    }
  }

  __device__ __noinline__ static StageEnd sum_and_share(const Places& places, int tile) {
    assume_shared(&places);
#pragma unroll 1
    for (uint32_t tries = 1; tile * kPayload < places.inputs[kOthers].bytes; ++tries) {
      __syncwarp();
      const int own = places.rank;
      const int bytes = places.inputs[kOthers].bytes;
      const auto bytes_for = [&](int rank) { return exists(places, rank) ? bytes : 0; };
      Rows rows[kMostRanks];
#pragma unroll
      for (int rank = 0; rank < kMostRanks; ++rank) {
        fetch(places.terms[rank].at, rank != own, bytes_for(rank), tile, rows[rank]);
      }
      uint32_t late = 0;
#pragma unroll
      for (int rank = 0; rank < kMostRanks; ++rank) {
        late |= uint32_t(unpack(places.terms[rank].tag, carries() && rank != own, bytes_for(rank),
                                tile, rows[rank]))
                << rank;
      }
      if (kIsFlagged && any_in_warp(late != 0)) {
        if (tries >= kEagerTries) return {tile, late};
        continue;
      }
      if (places.averages) {
        add_as_type<true>(places, rows);
      } else {
        add_as_type<false>(places, rows);
      }
      __syncwarp();
#pragma unroll
      for (int other = 0; other < kOthers; ++other)
        send(places.shared[other], bytes_for(other + 1), tile, rows[0]);
      store<false>(places.outputs[kOthers], tile, rows[0]);
      tile += kTiles;
    }
    return {};
  }

  __device__ __noinline__ static StageEnd gather(const Places& places, int tile) {
    assume_shared(&places);
#pragma unroll 1
    for (uint32_t tries = 1; tile * kPayload < places.largest; ++tries) {
      __syncwarp();
      Rows rows[kOthers];
#pragma unroll
      for (int other = 0; other < kOthers; ++other) {
        fetch(places.gathered[other].at, true, places.outputs[other].bytes, tile, rows[other]);
      }
      uint32_t late = 0;
#pragma unroll
      for (int other = 0; other < kOthers; ++other) {
        late |= uint32_t(unpack(places.gathered[other].tag, carries(), places.outputs[other].bytes,
                                tile, rows[other]))
                << other;
      }
      if (kIsFlagged && any_in_warp(late != 0)) {
        // The bits from this rank's on move up by one.
        if (tries >= kEagerTries) return {tile, late + (late >> places.rank << places.rank)};
        continue;
      }
#pragma unroll
      for (int other = 0; other < kOthers; ++other)
        store<false>(places.outputs[other], tile, rows[other]);
      tile += kTiles;
    }
    return {};
  }

 private:
  static constexpr int kOthers = kMostRanks - 1;
  static constexpr int kTiles = kTilesInFlight / kMostRanks;  // Of each piece, at once.
  static constexpr int kPayload = tile_payload(kProtocol);
  static constexpr bool kIsFlagged = kProtocol != Protocol::Simple;
  static constexpr uint32_t kEagerTries = 16;
  using Rows = RowPair[kTiles];
  using Piece = typename Places::Piece;
  using Slot = typename Places::Slot;

  __device__ static bool carries() { return kIsFlagged && carries_flags(kProtocol); }
  // Each kernel is for more than half its number of ranks.
  __device__ static bool exists(const Places& places, int rank) {
    return rank <= kMostRanks / 2 || rank < places.ranks;
  }

  // These four take the tiles of a piece from `tile` on.
  template <bool kIsSlot>
  __device__ __forceinline__ static void load(Piece piece, int tile, Rows& rows) {
#pragma unroll
    for (int k = 0; k < kTiles; ++k) {
      const int at = (tile + k) * kPayload;
      rows[k] = LanePlaces(kProtocol).load<kIsSlot>(piece.at + at, piece.bytes - at);
    }
  }
  template <bool kIsSlot>
  __device__ __forceinline__ static void store(Piece piece, int tile, const Rows& rows) {
#pragma unroll
    for (int k = 0; k < kTiles; ++k) {
      const int at = (tile + k) * kPayload;
      LanePlaces(kProtocol).store<kIsSlot>(piece.at + at, piece.bytes - at, rows[k]);
    }
  }
  __device__ __forceinline__ static void send(Slot slot, int bytes, int tile, const Rows& rows) {
    if constexpr (!kIsFlagged) return store<true>({slot.at, bytes}, tile, rows);
    std::byte* const place = slot.at + (tile * kTileBytes + lane_index() * sizeof(uint4));
#pragma unroll
    for (int k = 0; k < kTiles; ++k) {
      rows[k]
          .with_flags(carries(), slot.tag)
          .to_slot(bytes > (tile + k) * kPayload, place + k * kTileBytes);
    }
  }
  __device__ __forceinline__ static void fetch(std::byte* at, bool is_flagged, int bytes, int tile,
                                               Rows& rows) {
    if constexpr (!kIsFlagged) return load<true>({at, bytes}, tile, rows);
    const LanePlaces places(kProtocol);
    const int upper = is_flagged ? places.lower + int(kUpperRowsAt) : places.upper;
#pragma unroll
    for (int k = 0; k < kTiles; ++k) {
      const int left = bytes - (tile + k) * kPayload;
      const int limit = is_flagged && left > 0 ? int(kTileBytes) : left;
      const std::byte* const start = at + (tile + k) * (is_flagged ? int(kTileBytes) : kPayload);
      rows[k] = {load_vector_if<true>(places.lower < limit, start + places.lower),
                 load_vector_if<true>(upper < limit, start + upper)};
    }
  }

  // Takes the flags out of what was fetched. True if the lane lacks some.
  __device__ __forceinline__ static bool unpack(uint64_t tag, bool has_flags, int bytes, int tile,
                                                Rows& rows) {
    bool is_late = false;
#pragma unroll
    for (int k = 0; k < kTiles; ++k) {
      is_late |= has_flags & (bytes > (tile + k) * kPayload) & (rows[k].difference_from(tag) != 0);
      rows[k] = rows[k].without_flags(has_flags);
    }
    return is_late;
  }

  // In the order of the ranks, into the first.
  template <typename Format, bool kAverages>
  __device__ __forceinline__ static void add(const Places& places, Rows (&rows)[kMostRanks]) {
    const Arithmetic arithmetic{{}, kAverages ? ReduceOp::Avg : ReduceOp::Sum, places.ranks, 0};
    const float weight = kAverages ? weight_of_inputs(arithmetic) : 1;
    const auto add_vectors = [&](int k, uint4 RowPair::*row) {
      Accumulator<Format, uint4> sum;
      sum.start({});
      sum.add(rows[0][k].*row, [&](float, float first) { return first * weight; });
#pragma unroll
      for (int rank = 1; rank < kMostRanks; ++rank) {
        if (exists(places, rank))
          sum.add(rows[rank][k].*row, [&](float a, float b) { return a + b * weight; });
      }
      rows[0][k].*row = sum.finish(kAverages ? Finish::Divide : Finish::Keep, arithmetic);
    };
#pragma unroll
    for (int k = 0; k < kTiles; ++k) {
      add_vectors(k, &RowPair::lower);
      add_vectors(k, &RowPair::upper);
    }
  }

  template <bool kAverages>
  __device__ __forceinline__ static void add_as_type(const Places& places,
                                                     Rows (&rows)[kMostRanks]) {
    if (places.type == DataType::Float32) return add<Float32Format, kAverages>(places, rows);
    if (places.type == DataType::Bfloat16) return add<Bfloat16Format, kAverages>(places, rows);
    add<Float16Format, kAverages>(places, rows);
  }
};

}  // namespace tutti::cuda
