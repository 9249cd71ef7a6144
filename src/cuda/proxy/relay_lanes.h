// The CPU's side of the lanes on which a kernel copies between GPU memory and pinned slots.
#pragma once

#include <algorithm>
#include <span>

#include "cuda/faults/board.h"
#include "protocol/gpu_network.h"
#include "protocol/gpu_relay.h"
#include "schedule/footprint.h"

namespace tutti::cuda {

// Each lane has a slot for either direction, as a put's slot is busy until the network has sent it.
class RelayLanes {
 public:
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kSlotBytes = kRemotePieceBytes + 128;
  static constexpr size_t kBytes = kPageBytes + 2 * kSlotBytes * kMostRelayLanes;
  static_assert(sizeof(RelayPage) <= kPageBytes);

  // Both addresses are of the same kBytes of pinned memory.
  RelayLanes(std::byte* for_cpu, std::byte* for_gpu) noexcept
      : for_cpu_(for_cpu), for_gpu_(for_gpu), page_(*new (for_cpu) RelayPage{}) {}

  RelayPage& page() const noexcept { return page_; }
  RelayPage* page_for_gpu() const noexcept { return reinterpret_cast<RelayPage*>(for_gpu_); }
  bool is_idle(uint32_t lane) const noexcept {
    return read_board(page_.lanes[lane].order) == RelayLane::Idle;
  }
  // Whether a copy that is under way writes to any of these bytes.
  bool write_to(const std::byte* place, size_t bytes) const noexcept {
    for (uint32_t lane = 0; lane < kMostRelayLanes; ++lane) {
      const RelayLane& copy = page_.lanes[lane];
      if (!is_idle(lane) && overlap(place, bytes, reinterpret_cast<void*>(copy.to), copy.bytes)) {
        return true;
      }
    }
    return false;
  }

  // Gives the place where the bytes will be once the lane is idle again.
  std::byte* copy_out(uint32_t lane, const std::byte* from, size_t bytes) const noexcept {
    const size_t at = slot_like(from, lane);
    order_copy(lane, from, for_gpu_ + at, bytes);
    return for_cpu_ + at;
  }
  void copy_in(uint32_t lane, std::byte* to, std::span<const std::byte> bytes) const noexcept {
    const size_t at = slot_like(to, kMostRelayLanes + lane);
    std::ranges::copy(bytes, for_cpu_ + at);
    order_copy(lane, for_gpu_ + at, to, bytes.size());
  }
  void end(uint32_t lane) const noexcept { write_board(page_.lanes[lane].order, RelayLane::End); }

 private:
  // The kernel makes wide accesses only where both ends are aligned alike.
  static size_t slot_like(const std::byte* other_end, uint32_t slot) noexcept {
    return kPageBytes + slot * kSlotBytes + uintptr_t(other_end) % 128;
  }
  void order_copy(uint32_t lane, const std::byte* from, std::byte* to,
                  size_t bytes) const noexcept {
    RelayLane& copy = page_.lanes[lane];
    copy.from = uintptr_t(from);
    copy.to = uintptr_t(to);
    copy.bytes = uint32_t(bytes);
    write_board(copy.order, RelayLane::Copy);
  }

  std::byte* for_cpu_;
  std::byte* for_gpu_;
  RelayPage& page_;
};

}  // namespace tutti::cuda
