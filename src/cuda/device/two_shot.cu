// The kernels for a lone all-reduce of the common kind. They open and end a call as the bulk kernel
// does, but are much shorter, which is what counts at middle sizes.
#include "cuda/device/failure.cuh"
#include "cuda/device/headers.cuh"
#include "cuda/device/two_shot.cuh"

namespace tutti::cuda {
namespace {

template <int kMostRanks>
__device__ __forceinline__ void run_call(const Batch<1>& batch) {
  if (batch.view.is_warm_up()) return;
  const Work& work = batch.works[0];
  const Rank rank{batch.view, work.rank};
  const Geometry& geometry = batch.view.geometry;
  follow_previous_kernel();
  if (batch.is_brief) let_next_kernel_start();

  State& state = rank.state();
  const int peer = min(int(lane_index()), rank.ranks() - 1);
  const uint32_t poison = rank.poison();
  const uint64_t number = __ldcg(&state.large_calls[blockIdx.x]);
  const QueueCounts counts = state.queue_counts[warp_index() * rank.ranks() + peer];
  const uint32_t freed =
      load_relaxed(rank.inbound<Queue>(peer, geometry.queues_at, warp_index()).freed);
  bool is_well = !any_in_warp(poison != 0);

  const auto warps = uint32_t(geometry.warps());
  const uint32_t index = place_of_warp(work, number, warps);
  if (is_well && sends_headers()) {
    send_headers(rank, &work, 1, number, lane_index(), kWarpThreads);
    if (lane_index() == 0) atomicAdd(&state.calls, 1);
  }
  if (is_well && index == warps - 1) {
    is_well = await_headers(rank, Collection(work).occasion(), number, false, [](int, bool) {}) ==
              Outcome::Done;
  }
  if (is_well && index < uint32_t{work.channels} * work.warps) {
    __shared__ TwoShotPlaces<kMostRanks> of_warps[kMostBlockThreads / kWarpThreads];
    TwoShotPlaces<kMostRanks>& places = of_warps[threadIdx.x / kWarpThreads];
    is_well = work.protocol == Protocol::Simple
                  ? TwoShot<kMostRanks, Protocol::Simple>(rank, work, places, counts, freed)
                        .run(number, index)
                  : TwoShot<kMostRanks, Protocol::LL128>(rank, work, places, counts, freed)
                        .run(number, index);
  }
  if (__syncthreads_and(int(is_well)) == 0) return fail_collectives(rank, &work, 1);
  if (threadIdx.x == 0) state.large_calls[blockIdx.x] = number + 1;
}

}  // namespace

// Each is for more than half its number of ranks.
extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_two_shot_2(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_call<2>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_two_shot_4(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_call<4>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_two_shot_8(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_call<8>(batch);
}

}  // namespace tutti::cuda
