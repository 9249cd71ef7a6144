// The queues between a warp that runs an unrolled plan and the same warp of each peer. Lane p keeps
// the one to rank p. The whole warp calls each function, and a wait gives false if it has failed.
#pragma once

#include "cuda/device/collective.cuh"
#include "cuda/device/move.cuh"

namespace tutti::cuda {

__device__ inline bool lane_is_among(uint32_t ranks) {
  return (LaneSet{ranks} >> lane_index() & 1) != 0;
}

// The slow paths, in which a lane that passes null waits for nothing. They are out of line, so that
// a call which need not wait has fewer instructions to fetch.
struct SlowWait {
  Rank rank;
  const Work& work;
  int calls_back;

  // Pairs with the receiver's store in end_receiving.
  __device__ __noinline__ static bool for_room(SlowWait wait, const uint32_t* freed,
                                               uint32_t goal) {
    return wait.until(freed == nullptr, [&] { return has_reached(load_acquire(*freed), goal); });
  }

  // Pairs with the sender's fence in end_sending.
  __device__ __noinline__ static bool for_tag(SlowWait wait, const uint64_t* filled, uint64_t tag) {
    return wait.until(filled == nullptr, [&] { return load_acquire(*filled) == tag; });
  }

  __device__ __noinline__ static bool for_flags(SlowWait wait, const std::byte* tile_end,
                                                uint64_t tag, uint32_t tries) {
    return await_flags(wait.rank, wait.occasion(), int(lane_index()), tile_end, tag, tries);
  }

  __device__ Occasion occasion() const { return Collection(work).occasion(calls_back); }

  template <typename IsReady>
  __device__ __forceinline__ bool until(bool ready, IsReady&& is_ready) const {
    const Outcome outcome = wait_in_warp(false, ready, is_ready, [&](bool) {
      return should_give_up(rank, occasion(), int(lane_index()));
    });
    __syncwarp();
    return outcome == Outcome::Done;
  }
};

// `later` is 1 for a pair's second message in a slice, and else 0.
class UnrolledQueues {
 public:
  __device__ UnrolledQueues(const Rank& rank, const Work& work, int calls_back, QueueCounts& counts)
      : rank_(rank), work_(work), calls_back_(calls_back), counts_(counts) {}

  // From the start of all ranks' staging.
  __device__ uint32_t slot_to_peer(uint32_t later) const {
    return slot(peer(), rank_.index, counts_.sent + later);
  }
  __device__ uint32_t slot_from_peer(uint32_t later) const {
    return slot(rank_.index, peer(), counts_.received + later);
  }

  // For await_room, so that this load can be in flight with others.
  __device__ uint32_t load_freed() const {
    return load_relaxed(queue(rank_.index, min(peer(), rank_.ranks() - 1)).freed);
  }

  __device__ __forceinline__ bool await_room(uint32_t receivers, uint32_t freed) const {
    const uint32_t goal = counts_.sent - 1;
    const bool is_full = lane_is_among(receivers) & !has_reached(freed, goal);
    return !any_in_warp(is_full) ||
           any_in_warp(SlowWait::for_room(slow_wait(), is_full ? &inbound().freed : nullptr, goal));
  }

  __device__ __forceinline__ void end_sending(uint32_t receivers, uint64_t tag) const {
    if (!is_flagged()) {
      __syncwarp();
      if (lane_is_among(receivers)) {
        fence(rank_.view.system_scope);
        store_relaxed(outbound().filled[counts_.sent % 2], tag);
      }
    }
    counts_.sent += uint32_t(lane_is_among(receivers));
  }

  // Flagged messages need no wait before they are loaded.
  __device__ __forceinline__ bool await_messages(uint32_t senders, uint32_t later,
                                                 uint64_t tag) const {
    if (is_flagged()) return true;
    const uint64_t* const filled =
        lane_is_among(senders) ? &inbound().filled[(counts_.received + later) % 2] : nullptr;
    return !any_in_warp(!SlowWait::for_tag(slow_wait(), filled, tag));
  }

  // For the last of each peer's `tiles`, as loads of whole messages are too heavy for a long wait.
  __device__ __forceinline__ bool await_flags(int tiles, uint32_t later, uint64_t tag,
                                              uint32_t tries) const {
    const std::byte* const tile_end =
        tiles > 0 ? rank_.view.staging + slot_from_peer(later) + tiles * kTileBytes : nullptr;
    return !any_in_warp(!SlowWait::for_flags(slow_wait(), tile_end, tag, tries));
  }

  // A slot that was read needs no fence: its data has been used by now.
  __device__ __forceinline__ void end_receiving(uint32_t senders, uint32_t messages) const {
    if (!lane_is_among(senders)) return;
    counts_.received += messages;
    store_relaxed(outbound().freed, counts_.received);
  }

 private:
  __device__ static int peer() { return int(lane_index()); }
  __device__ const Geometry& geometry() const { return rank_.view.geometry; }
  __device__ bool is_flagged() const { return work_.protocol != Protocol::Simple; }
  __device__ SlowWait slow_wait() const { return {rank_, work_, calls_back_}; }

  __device__ uint32_t slot(int owner, int writer, uint32_t message) const {
    return owner * geometry().staging_bytes +
           rank_.slot_of_warp(owner, writer, message) * geometry().slot_bytes;
  }
  __device__ Queue& queue(int owner, int writer) const {
    std::byte* const mailbox = rank_.view.mailboxes + size_t(owner) * geometry().mailbox_bytes;
    return reinterpret_cast<Queue*>(mailbox +
                                    geometry().queues_at)[warp_index() * rank_.ranks() + writer];
  }
  __device__ Queue& inbound() const { return queue(rank_.index, peer()); }
  __device__ Queue& outbound() const { return queue(peer(), rank_.index); }

  Rank rank_;
  const Work& work_;
  int calls_back_;
  QueueCounts& counts_;
};

}  // namespace tutti::cuda
