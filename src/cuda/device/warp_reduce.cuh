// One warp's reduction of a step. It goes through the tiles, and for each through the sources in
// order, with several of those in flight whichever tile they belong to. So one loop serves any
// number of sources. Each lane has one pair of rows of each tile.
#pragma once

#include "cuda/device/move.cuh"

namespace tutti::cuda {

template <typename Format>
class WarpReduce {
 public:
  __device__ explicit WarpReduce(Move& move)
      : move_(move),
        places_(move.protocol),
        payload_(tile_payload(move.protocol)),
        sources_(move.sources),
        bytes_(move.operands()->bytes) {}

  // False if a wait for flags failed.
  __device__ __forceinline__ bool run() {
    start_tile();
#pragma unroll 1
    for (uint32_t tries = 1; left_at(at_.tile) > 0; ++tries) {
      RowPair rows[kInFlight];
      if (!fetch(rows)) {
        if (tries % kTriesWithWholeTiles == 0 && !await_last_rows(move_, tries)) return false;
        continue;
      }
#pragma unroll 1
      for (uint32_t first = 0; first < kInFlight && left_at(at_.tile) > 0;) {
        const uint32_t count = min(kInFlight - first, sources_ - at_.source);
        add(rows, first, count);
        first += count;
        at_.source += count;
        if (at_.source == sources_) finish_tile();
      }
    }
    return true;
  }

 private:
  using Wide = typename Format::Wide;
  // The types that models train with get the most code. Narrow elements take more registers once
  // they are widened.
  static constexpr size_t kWidth = sizeof(typename Format::Bits);
  static constexpr uint32_t kInFlight = kWidth == 1                       ? 2
                                        : Format::kIsFloat && kWidth <= 4 ? kTilesInFlight
                                                                          : 4;

  struct Position {
    uint32_t tile = 0, source = 0;
  };

  __device__ int left_at(uint32_t tile) const { return int(bytes_ - tile * payload_); }
  __device__ bool carries() const { return places_.upper == LanePlaces::kNowhere; }

  template <typename Visit>
  __device__ __forceinline__ void for_each(RowPair (&rows)[kInFlight], Visit&& visit) const {
    Position at = at_;
#pragma unroll
    for (RowPair& one : rows) {
      visit(one, move_.operands()[at.source], at.tile);
      if (++at.source == sources_) at = {at.tile + 1, 0};
    }
  }

  // False if some flags have not come.
  __device__ __forceinline__ bool fetch(RowPair (&rows)[kInFlight]) const {
    const bool may_be_flagged = payload_ != kTileBytes;
    for_each(rows, [&](RowPair& one, const Operand& source, uint32_t tile) {
      const bool is_flagged = source.is_flagged();
      const int left = left_at(tile);
      const int limit = is_flagged && left > 0 ? int(kTileBytes) : left;
      const int upper = is_flagged ? places_.lower + int(kUpperRowsAt) : places_.upper;
      const std::byte* const start = source.at + tile * (is_flagged ? kTileBytes : payload_);
      if (may_be_flagged) __syncwarp();
      one = {load_vector_if<true>(places_.lower < limit, start + places_.lower),
             load_vector_if<true>(upper < limit, start + upper)};
    });
    if (!may_be_flagged) return true;
    bool is_late = false;
    for_each(rows, [&](RowPair& one, const Operand& source, uint32_t tile) {
      const bool has_flags = source.is_flagged() & carries();
      is_late |= has_flags & (left_at(tile) > 0) & (one.difference_from(source.tag) != 0);
      one = one.without_flags(has_flags);
    });
    return !any_in_warp(is_late);
  }

  __device__ __forceinline__ void add(const RowPair (&rows)[kInFlight], uint32_t first,
                                      uint32_t count) {
    const Operand* const sources = move_.operands() + at_.source - first;
    float weight = 1;
    with_operator<Wide>(move_.arithmetic.op, weight, [&](auto combine) {
#pragma unroll
      for (uint32_t k = 0; k < kInFlight; ++k) {
        if (k - first >= count) continue;
        weight = sources[k].weight;
        lower_.add(rows[k].lower, combine);
        upper_.add(rows[k].upper, combine);
      }
    });
  }

  __device__ __forceinline__ void start_tile() {
    const Wide identity = identity_of<Wide>(move_.arithmetic.op);
    lower_.start(identity);
    upper_.start(identity);
  }

  __device__ __forceinline__ void finish_tile() {
    const Finish how = move_.finish == Finish::Divide ? Finish::Divide : Finish::Keep;
    const RowPair result{lower_.finish(how, move_.arithmetic),
                         upper_.finish(how, move_.arithmetic)};
    const Operand* target = move_.operands() + sources_;
    const Operand* const end = target + move_.operands()->targets;
    const int left = left_at(at_.tile);
#pragma unroll 1
    for (; target != end; ++target) {
      if (target->is_flagged()) {
        __syncwarp();
        result.with_flags(carries(), target->tag)
            .to_slot(true, target->at + (at_.tile * kTileBytes + places_.lower));
      } else if (target->access == Access::Plain) {
        places_.store<true>(target->at + at_.tile * payload_, left, result);
      } else {
        places_.store<false>(target->at + at_.tile * payload_, left, result);
      }
    }
    at_ = {at_.tile + 1, 0};
    start_tile();
  }

  Move& move_;
  LanePlaces places_;
  uint32_t payload_, sources_, bytes_;
  Position at_;
  Accumulator<Format, uint4> lower_, upper_;
};

template <typename Format>
__device__ __noinline__ bool reduce_tiles(Move& move) {
  assume_shared(&move);
  return WarpReduce<Format>(move).run();
}

}  // namespace tutti::cuda
