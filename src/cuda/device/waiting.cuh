// How a kernel waits: it tells the CPU whom it waits for, and learns when to give up.
#pragma once

#include "cuda/device/rank.cuh"

// Out of line, the slow paths keep a kernel short. But once some lanes of a warp have called a
// function alone, ptxas takes the warp for split from there on, which costs a third more
// instructions. So a kernel that calls them only from functions of a whole warp has them inline.
#ifdef TUTTI_INLINE_SLOW_PATHS
#define TUTTI_SLOW_PATH static __device__ __forceinline__
#else
#define TUTTI_SLOW_PATH static __device__ __noinline__
#endif

namespace tutti::cuda {

// A waiting thread takes the slow path after this many polls, about a tenth of a millisecond.
inline constexpr uint32_t kPollsPerCheck = 256;

// For a wait that another reports, as the proxy does those for the network.
inline constexpr int kNoPeer = kMaxRanks;

// What a wait is for.
struct Occasion {
  Stamp stamp;
  Collective kind;
  int calls_back = 0;    // How many later collectives have been counted already.
  uint64_t message = 0;  // The number of a Send or Recv.

  __device__ uint64_t call_number(const Rank& rank) const {
    if (message != 0) return message;
    const uint64_t delegated = rank.view.gated ? load_relaxed(rank.view.board->delegated_calls) : 0;
    return load_relaxed(rank.state().calls) + delegated - calls_back;
  }
};

TUTTI_SLOW_PATH void note_wait(Rank rank, Occasion occasion) {
  WaitNote& note = rank.board().wait;
  store_relaxed(note.call_number, occasion.call_number(rank));
  store_relaxed(note.stamp, occasion.stamp);
  store_relaxed(note.kind, occasion.kind);
  store_relaxed(note.id,
                load_relaxed(rank.state().calls) + load_relaxed(rank.state().transfer_groups));
}

__device__ inline bool has_failed(const Rank& rank) {
  return rank.poison() != 0 || load_relaxed(rank.board().failed) != 0;
}

// The whole warp calls this when it has written to peers that may have parked.
__device__ inline void note_progress(const Rank& rank) {
  __syncwarp();
  if (lane_index() != 0 || rank.ranks() == 1) return;
  fence(false);
  store_relaxed(rank.state().has_moved, 1);
}

// Across hosts, a peer's proxy opens that peer's gate when it sees this count change.
TUTTI_SLOW_PATH void publish_progress(Rank rank) {
  if (atomicExch(&rank.state().has_moved, 0) == 0) return;
  fence(true);
  store_relaxed(rank.board().progress, atomicAdd(&rank.state().progress, 1) + 1);
}

// The slow path of a wait: tells the CPU who is absent, and says whether to stop waiting. Hundreds
// of warps may wait for one peer, and reads of one line of host memory queue up. So only one of
// them goes to the Board in each quarter of a millisecond.
TUTTI_SLOW_PATH bool should_give_up(Rank rank, Occasion occasion, int peer) {
  if (rank.poison() != 0) return true;
  const auto now = uint32_t(nanoseconds() >> 18);
  if (atomicExch(&rank.state().last_looks[peer], now) == now) return false;
  if (load_relaxed(rank.board().failed) != 0) {
    store_relaxed(rank.poison_word(), 1);
    return true;
  }
  if (rank.view.gated) publish_progress(rank);
  if (peer == kNoPeer) return false;
  note_wait(rank, occasion);
  fence(true);  // The CPU reads the note once it sees the mark.
  store_relaxed(rank.board().absent[peer], 1);
  return false;
}

// The one place where kernels report that two ranks have made different calls.
TUTTI_SLOW_PATH void check_stamp(Rank rank, Occasion occasion, int peer, Stamp peer_stamp) {
  if (stamps_agree(peer_stamp, occasion.stamp)) return;
  if (atomicExch(&rank.state().reported, 1) != 0) return;
  MismatchNote& note = rank.board().mismatch;
  store_relaxed(note.call_number, occasion.call_number(rank));
  store_relaxed(note.stamp, occasion.stamp);
  store_relaxed(note.peer_stamp, peer_stamp);
  store_relaxed(note.peer, peer);
  fence(true);
  store_relaxed(note.written, 1);
  fence(true);  // Whoever sees the failure finds its reason.
  store_relaxed(rank.board().failed, 1);
  store_relaxed(rank.view.board->tripped, 1);  // A kernel that parks does not get to fail_block.
}

// Another stamp counts as no answer, until a wait's slow path makes a failure of it.
__device__ __forceinline__ bool brings_stamp(const Line& line, uint32_t flag, Stamp stamp) {
  return line.has(flag) && stamps_agree(Stamp{line.value()}, stamp);
}

enum class Outcome : uint8_t { Done, Parked, Failed };

// On a time-sliced GPU a warp waits this long before it parks: enough for its proxy to answer, and
// well under a context switch.
inline constexpr uint64_t kNanosecondsBeforeParking = 30'000;

// The whole warp waits until each lane has found `is_ready` true once. Lanes that have not call
// `gives_up` now and then, and also before the warp parks.
template <typename IsReady, typename GivesUp>
__device__ __forceinline__ Outcome wait_in_warp(bool may_park, bool ready, IsReady&& is_ready,
                                                GivesUp&& gives_up) {
  uint64_t deadline = 0;
#pragma unroll 1
  for (uint32_t polls = 1;; ++polls) {
    if (!ready) ready = is_ready();
    if (!any_in_warp(!ready)) return Outcome::Done;
    if (may_park && polls == 1) deadline = nanoseconds() + kNanosecondsBeforeParking;
    const bool parks = may_park && any_in_warp(nanoseconds() > deadline);
    if (!parks && polls % kPollsPerCheck != 0) continue;
    if (any_in_warp(!ready && gives_up(parks))) return Outcome::Failed;
    if (parks) return Outcome::Parked;
  }
}

}  // namespace tutti::cuda
