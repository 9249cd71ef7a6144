// One slice of an unrolled plan in a warp's registers. It has a column for each rank, which holds
// the piece that goes to that rank or comes from it.
#pragma once

#include "cuda/device/accumulator.cuh"
#include "cuda/device/realign.cuh"

namespace tutti::cuda {

// Where the columns of one slice lie. It is in the warp's shared memory, since a lone warp takes
// several cycles for each instruction, and so each lane works out only one column.
struct ColumnPlaces {
  struct alignas(16) Slots {
    uint32_t at[kMostUnrolledRanks];  // From the start of all ranks' staging.
  };
  Piece inputs[kMostUnrolledRanks], outputs[kMostUnrolledRanks];
  Slots scattered, terms, shared, gathered;
};

// A __syncwarp comes between any two uses.
union CombiningScratch {
  Realignment realignment;
  uint64_t terms[kMostUnrolledRanks][kWarpThreads];
};

// For any type and operator. Each run of `columns` of the lane's terms starts with one from each
// rank, and their result replaces the first. Local memory would be slower, as its stores go on to
// the L2 cache.
static __device__ __noinline__ void combine_terms(int columns, DataType type, ReduceOp op,
                                                  int ranks) {
  const Arithmetic arithmetic{type, op, ranks, 0};
  const float weight = weight_of_inputs(arithmetic);
  auto& terms = shared_by_warp<CombiningScratch>().terms;
  with_format(type, [&]<typename Format>(Format) {
    using Wide = typename Format::Wide;
    const Wide identity = identity_of<Wide>(op);
#pragma unroll 1
    for (int first = 0; first < kMostUnrolledRanks; first += columns) {
      Accumulator<Format, uint64_t> sum;
      sum.start(identity);
      with_operator<Wide>(op, weight, [&](auto combine) {
#pragma unroll 1
        for (int rank = 0; rank < ranks; ++rank)
          sum.add(terms[first + rank][lane_index()], combine);
      });
      terms[first][lane_index()] =
          sum.finish(op == ReduceOp::Avg ? Finish::Divide : Finish::Keep, arithmetic);
    }
  });
}

// Each instance is for more than half its number of ranks. A `kCount` of 1 means the first column
// alone, which holds the middle phase's result. A set of columns has a bit for each.
template <int kColumns>
class Columns {
 public:
  static constexpr int kTiles = kTilesInFlight / kColumns;

  // For each tile of a piece, the columns that are long enough to have it.
  struct Extent {
    uint32_t columns[kTiles];

    // How many tiles a column has.
    __device__ int of_column(int column) const {
      int tiles = 0;
#pragma unroll
      for (const uint32_t having : columns)
        tiles += int(uint32_t(column) < kColumns && has(having, column));
      return tiles;
    }
  };

  __device__ Columns(Protocol protocol, int piece_bytes, std::byte* staging)
      : lanes_(protocol),
        payload_(int(tile_payload(protocol))),
        piece_bytes_(piece_bytes),
        staging_(staging + lanes_.lower) {}

  // Lane p gives the piece of column p.
  __device__ __forceinline__ static uint32_t ragged_among(Piece piece) {
    return uint32_t(__ballot_sync(kAllLanes, int(piece.is_ragged())));
  }

  // Lane p gives the bytes of column p.
  __device__ __forceinline__ Extent extent_of(int bytes) const {
    Extent extent{};
    for_each_tile([&](int tile) {
      extent.columns[tile] = uint32_t(__ballot_sync(kAllLanes, int(bytes > tile * payload_)));
    });
    return extent;
  }

  // The pieces have been rounded.
  template <int kCount = kColumns>
  __device__ __forceinline__ void load(const Piece* pieces, uint32_t ragged) {
    for_each<kCount>([&](RowPair& rows, int column, int tile) {
      const Piece piece = pieces[column];
      rows = lanes_.load<false>(piece.at + tile * payload_, piece.bytes - tile * payload_, rows);
    });
    if (among_first<kCount>(ragged) == 0) return;
    const uint32_t own = lane_index() / kLanesPerRest;
    load_rests<Scratch>(pieces[own / kTiles % kCount], int(own % kTiles) * payload_, payload_);
    for_each<kCount>([&](RowPair& rows, int column, int tile) {
      if (!has(ragged, column)) return;
      const Piece piece = pieces[column];
      rows = realign<Scratch>(rows, lanes_, column * kTiles + tile, bytes_of_tile(piece, tile),
                              piece.start);
    });
  }

  template <int kCount = kColumns>
  __device__ __forceinline__ void store(const Piece* pieces, uint32_t wanted, uint32_t ragged) {
    for_each<kCount>([&](RowPair& rows, int column, int tile) {
      const Piece piece = pieces[column];
      lanes_.store<false>(piece.at + tile * payload_,
                          has(wanted & ~ragged, column) ? piece.bytes - tile * payload_ : 0, rows);
    });
    if (among_first<kCount>(wanted & ragged) == 0) return;
    for_each<kCount>([&](RowPair& rows, int column, int tile) {
      if (!has(wanted & ragged, column)) return;
      const Piece piece = pieces[column];
      store_ragged_tile<Scratch>(rows, lanes_, piece.at + tile * payload_,
                                 bytes_of_tile(piece, tile));
    });
  }

  // PreMulSum's products replace the columns that are wanted.
  __device__ __forceinline__ void scale(uint32_t wanted, const Arithmetic& arithmetic) {
    for_each<kColumns>([&](RowPair& rows, int column, int) {
      if (has(wanted, column))
        rows = {scaled(rows.lower, arithmetic), scaled(rows.upper, arithmetic)};
    });
  }

  template <int kCount = kColumns>
  __device__ __forceinline__ void add_flags(uint64_t tag) {
    for_each<kCount>([&](RowPair& rows, int, int) { rows = rows.with_flags(carries(), tag); });
  }

  template <int kCount = kColumns>
  __device__ __forceinline__ void drop_flags() {
    for_each<kCount>([&](RowPair& rows, int, int) { rows = rows.without_flags(carries()); });
  }

  __device__ __forceinline__ void scatter(const uint32_t* slots, const Extent& wanted) {
    __syncwarp();
    for_each<kColumns>([&](RowPair& rows, int column, int tile) {
      rows.to_slot(has(wanted.columns[tile], column), in_slot(slots[column], tile));
    });
  }

  // Sends the first column to several ranks.
  __device__ __forceinline__ void share(const uint32_t* slots, const Extent& wanted, uint64_t tag) {
    __syncwarp();
    for_each<kColumns>([&](RowPair&, int column, int tile) {
      rows_[0][tile]
          .with_flags(carries(), tag)
          .to_slot(has(wanted.columns[tile], column), in_slot(slots[column], tile));
    });
  }

  // The other columns keep what they hold. False if some flags have not come.
  template <int kCount = kColumns>
  __device__ __forceinline__ bool try_receive(const uint32_t* slots, const Extent& wanted,
                                              uint64_t tag) {
    __syncwarp();
    for_each<kCount>([&](RowPair& rows, int column, int tile) {
      rows =
          RowPair::of_slot(has(wanted.columns[tile], column), in_slot(slots[column], tile), rows);
    });
    uint32_t difference = 0;
    for_each<kCount>([&](RowPair& rows, int column, int tile) {
      if (has(wanted.columns[tile], column)) difference |= rows.difference_from(tag);
    });
    return !any_in_warp(difference != 0 && carries());
  }

  // In the order of the ranks, into the first column. What models train with stays in registers.
  __device__ __forceinline__ void combine(DataType type, ReduceOp op, int ranks) {
    const bool adds = op == ReduceOp::Sum || op == ReduceOp::PreMulSum;
    if (adds && add_as_type<false>(type, ranks)) return;
    if (op == ReduceOp::Sum && !is_float(type)) return add_integers(type, ranks);
    if (op == ReduceOp::Avg && add_as_type<true>(type, ranks)) return;
    for_each_tile([&](int tile) { combine_any(tile, type, op, ranks); });
    __syncwarp();
  }

 private:
  static constexpr int kWords = sizeof(RowPair) / sizeof(uint64_t);
  using Scratch = std::conditional_t<kColumns == 1, Realignment, CombiningScratch>;

  template <int kCount>
  __device__ static uint32_t among_first(uint32_t columns) {
    return columns % (1U << kCount);
  }
  __device__ static bool has(uint32_t columns, int column) { return (columns >> column & 1) != 0; }
  __device__ bool carries() const { return lanes_.upper == LanePlaces::kNowhere; }
  __device__ int bytes_of_tile(const Piece& piece, int tile) const {
    return min(piece.bytes - tile * payload_, payload_);
  }
  __device__ std::byte* in_slot(uint32_t slot, int tile) const {
    return staging_ + slot + tile * kTileBytes;
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_tile(Visit&& visit) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile > 0 && tile * payload_ >= piece_bytes_) break;
      visit(tile);
    }
  }

  template <int kCount, typename Visit>
  __device__ __forceinline__ void for_each(Visit&& visit) {
    for_each_tile([&](int tile) {
#pragma unroll
      for (int column = 0; column < kCount; ++column) visit(rows_[column][tile], column, tile);
    });
  }

  // The scratch memory has room for kTiles of each column's words at a time.
  __device__ __forceinline__ void combine_any(int tile, DataType type, ReduceOp op, int ranks) {
    auto& terms = shared_by_warp<CombiningScratch>().terms;
    uint64_t words[kColumns][kWords];
#pragma unroll
    for (int rank = 0; rank < kColumns; ++rank)
      memcpy(words[rank], &rows_[rank][tile], sizeof(RowPair));
#pragma unroll
    for (int first = 0; first < kWords; first += kTiles) {
#pragma unroll
      for (int index = 0; index < kMostUnrolledRanks; ++index) {
        terms[index][lane_index()] = words[index % kColumns][first + index / kColumns];
      }
      combine_terms(kColumns, type, op, ranks);
#pragma unroll
      for (int word = 0; word < kTiles; ++word) {
        words[0][first + word] = terms[word * kColumns][lane_index()];
      }
    }
    memcpy(&rows_[0][tile], words[0], sizeof(RowPair));
  }

  template <typename Format, bool kAverages>
  __device__ __forceinline__ void add(int ranks) {
    constexpr float kWeight = kAverages ? 1.0F / kColumns : 1;
    // With a power of two ranks, the weights alone do the division.
    const Finish how = kAverages && ranks != kColumns ? Finish::Divide : Finish::Keep;
    const auto add_vectors = [&](int tile, uint4 RowPair::*row) {
      Accumulator<Format, uint4> sum;
      sum.start({});
      sum.add(rows_[0][tile].*row, [](float, float first) { return first * kWeight; });
#pragma unroll
      for (int rank = 1; rank < kColumns; ++rank) {
        if (rank > kColumns / 2 && rank >= ranks) break;
        sum.add(rows_[rank][tile].*row, [](float a, float b) { return a + b * kWeight; });
      }
      rows_[0][tile].*row = sum.finish(how, {{}, ReduceOp::Avg, ranks, 0});
    };
    for_each_tile([&](int tile) {
      add_vectors(tile, &RowPair::lower);
      add_vectors(tile, &RowPair::upper);
    });
  }

  // One addition serves any width, if no carry may leave an element's top bit.
  __device__ __forceinline__ void add_integers(DataType type, int ranks) {
    const uint64_t tops = width_of(type) == 1   ? 0x8080808080808080U
                          : width_of(type) == 4 ? 0x8000000080000000U
                                                : 0;
    for_each_tile([&](int tile) {
      uint64_t sums[kWords];
      memcpy(sums, &rows_[0][tile], sizeof sums);
#pragma unroll
      for (int rank = 1; rank < kColumns; ++rank) {
        if (rank > kColumns / 2 && rank >= ranks) break;
        uint64_t terms[kWords];
        memcpy(terms, &rows_[rank][tile], sizeof terms);
#pragma unroll
        for (int k = 0; k < kWords; ++k) {
          sums[k] = ((sums[k] & ~tops) + (terms[k] & ~tops)) ^ ((sums[k] ^ terms[k]) & tops);
        }
      }
      memcpy(&rows_[0][tile], sums, sizeof sums);
    });
  }

  // False if the type is none of these.
  template <bool kAverages>
  __device__ __forceinline__ bool add_as_type(DataType type, int ranks) {
    if (type == DataType::Float32) {
      add<Float32Format, kAverages>(ranks);
    } else if (type == DataType::Bfloat16) {
      add<Bfloat16Format, kAverages>(ranks);
    } else if (type == DataType::Float16) {
      add<Float16Format, kAverages>(ranks);
    } else {
      return false;
    }
    return true;
  }

  LanePlaces lanes_;
  int payload_, piece_bytes_;
  std::byte* staging_;  // At the lane's place in a tile.
  RowPair rows_[kColumns][kTiles]{};
};

}  // namespace tutti::cuda
