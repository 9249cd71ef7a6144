// The kernel for most large collectives within a host. It opens and ends its calls as the bulk
// kernel does, but runs far fewer instructions, which is what counts at middle sizes.
#define TUTTI_INLINE_SLOW_PATHS
#include "cuda/device/unrolled.cuh"

#include "cuda/device/failure.cuh"
#include "cuda/device/headers.cuh"

namespace tutti::cuda {
namespace {

// These two are out of line, so that the other warps need not jump over them.
__device__ __noinline__ void open_calls(const UnrolledBatch& batch, uint64_t first_number) {
  const Rank rank{batch.view, batch.works[0].rank};
  send_headers(rank, batch.works, batch.calls, first_number, lane_index(), kWarpThreads);
  if (lane_index() == 0) atomicAdd(&rank.state().calls, batch.calls);
}

__device__ __noinline__ bool peers_agree(const UnrolledBatch& batch, int call, uint64_t number) {
  const Work& work = batch.works[call];
  return await_header({batch.view, work.rank}, int(lane_index()),
                      Collection(work).occasion(batch.calls - 1 - call), number, false,
                      [](int, bool) {}) == Outcome::Done;
}

// False if the rank has failed.
template <int kColumns>
__device__ __forceinline__ bool run_calls(const UnrolledBatch& batch, const Rank& rank,
                                          uint64_t first_number, ColumnPlaces& places,
                                          QueueCounts& counts) {
  const auto warps = uint32_t(batch.view.geometry.warps());
#pragma unroll 1
  for (int call = 0; call < batch.calls; ++call) {
    const Work& work = batch.works[call];
    const uint64_t number = first_number + call;
    // The last warp is idle unless the call is so large that one more trip does not matter.
    if (any_in_warp(warp_index() == warps - 1) && any_in_warp(!peers_agree(batch, call, number)))
      return false;
    const uint32_t seat = uniform(place_of_warp(batch.view.geometry, work.warps, number, warps));
    if (seat < work.warps && !UnrolledWalk<kColumns>(rank, work, batch.phases[call],
                                                     batch.calls - 1 - call, places, counts)
                                  .run(number, seat)) {
      return false;
    }
  }
  return true;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_unrolled(const __grid_constant__ UnrolledBatch argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  if (batch.view.is_warm_up()) return;
  const Rank rank{batch.view, batch.works[0].rank};
  const int ranks = rank.ranks();
  __shared__ ColumnPlaces places_of_warps[kMostBlockThreads / kWarpThreads];
  ColumnPlaces& places = places_of_warps[threadIdx.x / kWarpThreads];
  State& state = rank.state();
  QueueCounts& saved_counts =
      state.queue_counts[warp_index() * ranks + min(int(lane_index()), ranks - 1)];
  follow_previous_kernel();
  if (batch.is_brief) let_next_kernel_start();

  const uint32_t poison = rank.poison();
  const uint64_t number = __ldcg(&state.large_calls[blockIdx.x]);
  QueueCounts counts = saved_counts;
  bool is_well = !any_in_warp(poison != 0);
  if (is_well) {
    if (any_in_warp(sends_headers())) open_calls(batch, number);
    __syncwarp();
    is_well = ranks > 4   ? run_calls<8>(batch, rank, number, places, counts)
              : ranks > 2 ? run_calls<4>(batch, rank, number, places, counts)
                          : run_calls<2>(batch, rank, number, places, counts);
  }
  if (int(lane_index()) < ranks) saved_counts = counts;
  if (__syncthreads_and(int(is_well)) == 0) return fail_collectives(rank, batch.works, batch.calls);
  if (threadIdx.x == 0) state.large_calls[blockIdx.x] = number + batch.calls;
}

}  // namespace tutti::cuda
