// The kernel for all collectives but the smallest. Every way of moving shares it, as a rank learns
// only from its peers' headers whether a call runs in place, and so that the loops over all types
// are compiled and loaded once.
#include "cuda/device/agent.cuh"
#include "cuda/device/announce.cuh"
#include "cuda/device/failure.cuh"
#include "cuda/device/in_place.cuh"
#include "cuda/device/rounds.cuh"
#include "cuda/device/walker.cuh"

namespace tutti::cuda {
namespace {

using Launch = Batch<kBatchCapacity>;

__device__ const Work* works_of(const Launch& launch) {
  return launch.works + blockIdx.y * launch.calls;
}
__device__ Rank rank_of(const Launch& launch) { return {launch.view, works_of(launch)->rank}; }

// These are out of line, so that none of their values is kept in a register while data moves.
__device__ __noinline__ bool list_round(const Launch& launch, JobList& list, uint32_t turn) {
  __shared__ Rounds::Shared shared;
  const Rank rank = rank_of(launch);
  const Next next = Rounds(rank, launch, shared, list).take_turn(turn);
  if (next != Next::Fail) return next == Next::Move;
  if (launch.pass == launch.last_pass) {
    fail_collectives(rank, works_of(launch), launch.calls);
  } else {
    fail_block(rank);
  }
  return false;
}

__device__ __noinline__ bool list_delegated(const Launch& launch, JobList& list, uint32_t turn) {
  __shared__ PeerBuffers buffers;
  return Agent(launch.view, launch.works[0], buffers, list).take_turn(turn) == Next::Move;
}

// For processes of one host that share a GPU.
__device__ __forceinline__ void run_in_turns(const Launch& launch, JobList& list) {
#pragma unroll 1
  for (uint32_t turn = 0;; ++turn) {
    if (!(launch.last_pass == 0 ? list_delegated(launch, list, turn)
                                : list_round(launch, list, turn))) {
      return;
    }
    __syncthreads();
    carry_out(list);
    __syncthreads();
  }
}

__device__ __forceinline__ bool announce_collectives(const Launch& launch) {
  const Rank rank = rank_of(launch);
  return announce(rank, launch.calls, [&](uint32_t call) {
    const Work& work = works_of(launch)[call];
    const auto& head = *reinterpret_cast<const PlanHead*>(
        rank.own_memory() + launch.view.geometry.plans_at + work.plan_at);
    Announcement announcement{work.stamp,
                              {{work.part_units, work.warps, work.piece_bytes}},
                              head.algorithm,
                              work.channels,
                              head.root};
    announcement.is_captured = launch.view.is_captured;
    return announcement;
  });
}

// One warp does this for the rank.
__device__ __forceinline__ bool open_calls(const Launch& launch, uint64_t first_number) {
  const Rank rank = rank_of(launch);
  if (launch.view.spans_hosts && !announce_collectives(launch)) return false;
  send_headers(rank, works_of(launch), launch.calls, first_number, lane_index(), kWarpThreads);
  if (lane_index() == 0) atomicAdd(&rank.state().calls, launch.calls);
  if (launch.view.gated) note_progress(rank);
  return true;
}

// Gives the number of calls done, from `first` on, or InPlace::kFailed.
__device__ __forceinline__ int run_in_place(const InPlace& in_place, int first,
                                            uint64_t first_number, JobList& list) {
  const int count = in_place.open(first, first_number);
  if (count <= 0) return count;
  if (first + count == in_place.calls()) let_next_kernel_start();
#pragma unroll 1
  for (int call = first; call < first + count; ++call) {
    if (!in_place.list_jobs(call, call == first, list)) continue;
    __syncthreads();
    carry_out(list);
    __syncthreads();
  }
  return __syncthreads_and(int(in_place.give_back())) != 0 ? count : InPlace::kFailed;
}

// The launch's last block closes the gate unless all have ended. The ranks' proxies open it again.
__device__ __noinline__ void leave_pass(const Launch& launch, bool has_ended) {
  const Rank rank = rank_of(launch);
  const Rank lead{launch.view, launch.works[0].rank};
  rank.state().ended[blockIdx.x] = uint32_t(has_ended);
  publish_progress(rank);
  if (!has_ended) atomicOr(&lead.state().has_parked, 1);
  if (!finishes_launch(lead)) return;
  store_relaxed(lead.board().parked_on, atomicExch(&lead.state().awaited_peers, 0));
  store_relaxed(lead.board().gates[kRoundGate].open, atomicExch(&lead.state().has_parked, 0) == 0);
}

// Where a block is in a launch's calls.
struct Progress {
  Outcome outcome = Outcome::Done;  // Of this warp.
  uint64_t first_number = 0;
  int call = 0;
  int in_place_end = 0;  // Of the last calls that were done in place.
  int refused = -1;      // A call for which some rank's buffers are out of reach.
};

// Does the next calls in place. False if there are none to do so, or the rank has failed.
__device__ __forceinline__ bool advance_in_place(const Launch& launch, const InPlace& in_place,
                                                 Progress& at, JobList& list) {
  if (at.call == launch.calls || at.call == at.refused ||
      !works_of(launch)[at.call].offers_buffers())
    return false;
  const int count = __syncthreads_and(int(at.outcome == Outcome::Done)) != 0
                        ? run_in_place(in_place, at.call, at.first_number, list)
                        : InPlace::kFailed;
  if (count == InPlace::kFailed) {
    at.outcome = Outcome::Failed;
    at.call = launch.calls;
  }
  if (count == 0) at.refused = at.call;
  if (count > 0) at.in_place_end = at.call += count;
  return count > 0;
}

__device__ __forceinline__ void open_launch(const Launch& launch, bool is_well, Progress& at) {
  if (!is_well || (launch.pass == 0 && sends_headers() && !open_calls(launch, at.first_number))) {
    at.outcome = Outcome::Failed;
  }
}

__device__ __forceinline__ void run_calls(const Launch& launch, JobList& list) {
  __shared__ InPlace::Shared shared;
  const Rank rank = rank_of(launch);
  const Work* const works = works_of(launch);
  const InPlace in_place(rank, works, launch.calls, shared);
  if (launch.is_brief) let_next_kernel_start();
  Progress at;
  at.first_number = __ldcg(&rank.state().large_calls[blockIdx.x]);

  // A loop of its own keeps the walker's values out of the registers that work in place needs.
  const bool starts_in_place = works->offers_buffers();
  if (starts_in_place) {
    open_launch(launch, !any_in_warp(rank.poison() != 0), at);
    while (advance_in_place(launch, in_place, at, list)) continue;
  }
  if (at.call < launch.calls) {
    const Walker walker(launch);
    const bool is_well = walker.start(at.first_number);
    if (!starts_in_place) {
      open_launch(launch, is_well, at);
      at.call = walker.next_call();
    }
#pragma unroll 1
    while (at.call < launch.calls) {
      if (advance_in_place(launch, in_place, at, list) || at.call == launch.calls) continue;
      if (at.in_place_end > 0) walker.skip_to(at.call);
      if (at.outcome == Outcome::Done) at.outcome = walker.walk_call();
      ++at.call;
    }
    walker.save();
  }

  const bool is_well = at.outcome != Outcome::Failed &&
                       (at.in_place_end == 0 || in_place.await_peers(at.in_place_end));
  if (__syncthreads_and(int(is_well)) == 0) return fail_collectives(rank, works, launch.calls);
  const bool has_ended =
      !launch.view.gated || __syncthreads_and(int(at.outcome == Outcome::Done)) != 0;
  if (threadIdx.x != 0) return;
  const bool had_ended = launch.pass > 0 && __ldcg(&rank.state().ended[blockIdx.x]) != 0;
  if (has_ended && !had_ended)
    rank.state().large_calls[blockIdx.x] = at.first_number + launch.calls;
  if (launch.view.gated) leave_pass(launch, has_ended);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_bulk(const __grid_constant__ Batch<kBatchCapacity> argument) {
  const auto& launch = TUTTI_IN_PLACE(argument);
  if (launch.view.is_warm_up()) return;
  TUTTI_SHARED(JobList, list);
  follow_previous_kernel();
  if (launch.view.gated && !launch.view.spans_hosts) {
    run_in_turns(launch, list);
  } else {
    run_calls(launch, list);
  }
}

}  // namespace tutti::cuda
