// Puts, and waits for their signals.
#include "cuda/device/block_copy.cuh"
#include "cuda/device/failure.cuh"
#include "protocol/gpu_relay.h"

namespace tutti::cuda {

// Each row of blocks copies one put. The block that finishes last sends all their signals.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    tutti_put(const __grid_constant__ OneSidedBatch argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  if (batch.view.is_warm_up()) return;
  const Rank rank{batch.view, batch.rank};
  follow_previous_kernel();
  bool is_well = __syncthreads_and(int(rank.poison() == 0)) != 0;
  if (const OneSidedStep& put = batch.steps[blockIdx.y]; is_well && put.bytes != 0) {
    const Fan fan{{&put.source, 1, 0}, {&put.target, 1, 0}, put.bytes};
    copy(fan, Alignment::of(fan), {blockIdx.x, gridDim.x, nullptr, &rank.poison_word()});
  }
  __syncthreads();
  const bool is_last = threadIdx.x == 0 && finishes_last(rank, gridDim.x * gridDim.y, true);
  if (__syncthreads_or(int(is_last)) == 0) return;
  // Poison stays, so this finds any that cut another block's copy short.
  is_well = __syncthreads_and(int(rank.poison() == 0)) != 0;
  if (!is_well) {
    fail_block(rank);
  } else if (threadIdx.x == 0) {
    for (const OneSidedStep* put = batch.steps; put != batch.steps + gridDim.y; ++put) {
      const uint64_t sent = load_relaxed(*put->own_count) + 1;
      store_relaxed(*put->own_count, sent);
      store_relaxed(*put->arrived, sent);
    }
  }
}

// One warp, with a lane for each wait.
extern "C" __global__ void tutti_wait_for_signals(const __grid_constant__ OneSidedBatch argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  if (batch.view.is_warm_up()) return;
  const Rank rank{batch.view, batch.rank};
  const bool has_step = threadIdx.x < batch.count;
  const OneSidedStep& wait = batch.steps[has_step ? threadIdx.x : 0];
  follow_previous_kernel();
  Outcome outcome = Outcome::Failed;
  if (!any_in_warp(rank.poison() != 0)) {
    if (threadIdx.x == 0) atomicAdd(&rank.state().transfer_groups, 1);
    const uint64_t goal = load_relaxed(*wait.own_count) + wait.signals;
    const Occasion occasion{batch.stamp, Collective::Recv, 0, goal | kSignalWaitMark};
    outcome = wait_in_warp(
        false, !has_step, [&] { return load_acquire(*wait.arrived) >= goal; },
        [&](bool /*parks*/) { return should_give_up(rank, occasion, wait.peer); });
    if (has_step) store_relaxed(*wait.own_count, goal);
  }
  if (outcome == Outcome::Failed) fail_block(rank);
}

// A put or a wait whose peer is outside the LSA team. Each block serves one lane.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    tutti_relay(const __grid_constant__ RelayLaunch argument) {
  const auto& launch = TUTTI_IN_PLACE(argument);
  if (launch.view.is_warm_up()) return;
  const Rank rank{launch.view, launch.rank};
  RelayLane& lane = launch.page->lanes[blockIdx.x];
  if (blockIdx.x == 0 && threadIdx.x == 0 && rank.poison() == 0) {
    launch.page->call = launch.call;
    fence(true);
    store_relaxed(launch.page->has_call, 1);
  }
  __shared__ std::byte* ends[2];
  __shared__ uint32_t bytes;
  do {
    __syncthreads();
    bool has_failed = false;
    if (threadIdx.x < kWarpThreads) {
      uint32_t order = RelayLane::Idle;
      has_failed =
          any_in_warp(rank.poison() != 0) ||
          wait_in_warp(
              false, threadIdx.x != 0,
              [&] { return (order = load_acquire(lane.order)) != RelayLane::Idle; },
              [&](bool /*parks*/) { return should_give_up(rank, {}, kNoPeer); }) == Outcome::Failed;
      if (threadIdx.x == 0) {
        ends[0] = reinterpret_cast<std::byte*>(load_relaxed(lane.from));
        ends[1] = reinterpret_cast<std::byte*>(load_relaxed(lane.to));
        bytes = order == RelayLane::Copy ? load_relaxed(lane.bytes) : 0;
      }
    }
    if (__syncthreads_or(int(has_failed)) != 0) {
      fail_block(rank);
      return;
    }
    if (const Fan fan{{&ends[0], 1, 0}, {&ends[1], 1, 0}, bytes}; fan.bytes != 0) {
      copy(fan, Alignment::of(fan), {0, 1, nullptr, nullptr});
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      fence(true);
      store_relaxed(lane.order, RelayLane::Idle);
    }
  } while (bytes != 0);
}

}  // namespace tutti::cuda
