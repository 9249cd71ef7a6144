// How much memory a proxy has for messages in flight.
#pragma once

#include <algorithm>
#include <bit>

#include "base/types.h"

namespace tutti::cuda {

// There are three areas: for messages to the island, to the network, and from the network. Each
// starts with a pool for collectives, which every call cuts anew, and ends with one for transfers.
// The island's is followed by slots for LL and LL128, which peers write, and their unpacked twins.
struct SlotSizes {
  static constexpr size_t kMebibyte = size_t{1} << 20;
  static constexpr size_t kSpareBytes = 8 * kMebibyte;
  static constexpr size_t kUnpackedBytes = 2 * kMebibyte;
  static constexpr size_t kFlaggedBytes = 2 * kUnpackedBytes;

  // On a time-sliced GPU, every turn should find a lot to do.
  SlotSizes(int ranks, bool gated) noexcept
      : near_collectives(32 * kMebibyte),
        far_collectives((gated ? 32 : 16) * kMebibyte),
        piece(std::clamp(std::bit_floor(8 * kMebibyte / size_t(ranks)), size_t{1024}, kMebibyte)) {}

  // Every peer is sure of one piece, so a Send that is not received holds up no other.
  size_t transfers(int peers) const noexcept {
    return round_up(size_t(peers) * piece + kSpareBytes, 2 * kMebibyte);
  }
  size_t flagged_at(int island_ranks) const noexcept {
    return near_collectives + transfers(island_ranks);
  }
  size_t near_area(int island_ranks) const noexcept {
    return island_ranks == 1 ? 0 : flagged_at(island_ranks) + kFlaggedBytes + kUnpackedBytes;
  }
  size_t far_area(int ranks) const noexcept { return far_collectives + transfers(ranks); }

  size_t near_collectives, far_collectives;
  size_t piece;  // Of a transfer.
};

}  // namespace tutti::cuda
