// Small collectives in one exchange. Data travels in lines beside its flags, so there is no fence
// and no second trip. A group's calls share that trip where they can, each on warps of its own.
#include "cuda/device/exchange.cuh"
#include "cuda/device/failure.cuh"
#include "cuda/device/few_exchange.cuh"

namespace tutti::cuda {
namespace {

// The last call that starts at or before this warp.
__device__ __forceinline__ int call_of_warp(const Work* works, Trip trip) {
  int call = trip.first;
#pragma unroll 1
  for (int left = trip.end - trip.first; left > 1; left -= left / 2) {
    if (works[call + left / 2].first_warp <= warp_index()) call += left / 2;
  }
  return call;
}

// A block's last threads each take one call's stamp for one peer, from the last call backwards. A
// group also sends stamps to the rank itself, so that no block overwrites lines that another needs.
template <bool kIsAlone, typename Visit>
__device__ __forceinline__ bool for_each_stamp(const Rank& rank, Trip calls, Visit&& visit) {
  const int stamps = (calls.end - calls.first) * rank.ranks();
#pragma unroll 1
  for (auto index = int(blockDim.x - 1 - threadIdx.x); index < stamps; index += int(blockDim.x)) {
    const int calls_back = kIsAlone ? 0 : index / rank.ranks();
    const int peer = index - calls_back * rank.ranks();
    if ((!kIsAlone || peer != rank.index) && !visit(peer, calls.end - 1 - calls_back)) return false;
    if (kIsAlone) break;
  }
  return true;
}

// The last block compares all stamps, in warps that have no data unless the block is full. The
// others need only the stamps that let them go on to another trip.
template <typename Data, int kCapacity>
__device__ __forceinline__ void run_calls(const Batch<kCapacity>& batch) {
  constexpr bool kIsAlone = kCapacity == 1;
  if (batch.view.is_warm_up()) return;
  const int calls = kIsAlone ? 1 : batch.calls;
  const Work* const works = batch.works + (kIsAlone ? 0 : blockIdx.y * calls);
  const Rank rank{batch.view, works->rank};
  const bool is_last_block = blockIdx.x == gridDim.x - 1;
  const auto threads_after = int(blockDim.x - 1 - (threadIdx.x | kLaneBits));
  typename Data::Channel channel(rank, works, calls);
  bool poisoned = false;
#pragma unroll 1
  for (Trip trip{0, 0}; trip.end < calls;) {
    trip = {trip.end, kIsAlone ? 1 : trip.end + works[trip.end].trip_calls};
    const int call = kIsAlone ? 0 : call_of_warp(works, trip);
    const Work& work = works[call];
    const uint32_t seat = warp_index() - (kIsAlone ? 0 : work.first_warp);
    const bool has_data = seat < work.warps;
    const Trip awaited{is_last_block ? trip.first : trip.end - int(trip.end < calls), trip.end};
    const bool has_stamps = threads_after < (awaited.end - awaited.first) * rank.ranks();
    typename Data::Lines lines = Data::lines_of(work, seat);
    if (!kIsAlone && work.output == nullptr) lines.drop_results();
    const auto preload = lines.plan_preload(has_data, work.input);
    if (trip.first == 0) {
      // This never holds. It makes ptxas work these out while the kernel before still runs.
      if ((channel.addresses() & uintptr_t(&rank.poison_word()) & uintptr_t(preload.place) &
           ~uintptr_t{preload.bytes}) == ~uintptr_t{0}) {
        return;
      }
      follow_previous_kernel();
      if (!is_last_block || batch.is_brief) let_next_kernel_start();
      channel.open();
      // Not looked at until the input has been loaded too, so the three loads overlap.
      poisoned = rank.poison() != 0;
    }
    lines.preload(preload);

    const Collection collection(work);
    Data exchange(rank, channel, call, collection, lines);
    const auto compare_stamps = [&] {
      if (trip.first == 0 && (kIsAlone || is_last_block) && !poisoned) {
        for_each_stamp<kIsAlone>(rank, trip, [&](int peer, int of) {
          channel.send_stamp(peer, of);
          return true;
        });
        if (threads_after == 0) channel.count_calls();
      }
      const bool agrees = !poisoned && for_each_stamp<kIsAlone>(
                                           rank, kIsAlone ? trip : awaited, [&](int peer, int of) {
                                             return channel.wait_for_stamp(peer, of);
                                           });
      if (trip.end == calls && threads_after == 0 &&
          (Data::kMostRanks <= kWarpThreads || rank.ranks() <= kWarpThreads)) {
        // A GPU starts a kernel's blocks in order, so all peers' blocks now run.
        __syncwarp();
        let_next_kernel_start();
      }
      return agrees;
    };
    bool succeeded = !poisoned;
    // A branch of their own spares both kinds of warp the fetching of the other's instructions.
    if (has_data) {
      exchange.send(poisoned);
      __syncwarp();  // In place, no lane may write a line that another has yet to read.
      if (has_stamps) succeeded = compare_stamps();
      succeeded = succeeded && exchange.receive();
    } else if (has_stamps) {
      succeeded = compare_stamps();
    }
    if (__syncthreads_and(int(succeeded)) == 0) return fail_collectives(rank, works, calls);
    if (threads_after == 0) channel.close(trip);
    if (kIsAlone) break;
  }
}

template <bool kIsAllReduce, int kCapacity>
__device__ __forceinline__ void run_among_few(const Batch<kCapacity>& batch) {
  const int ranks = batch.view.geometry.ranks;
  if (ranks > 4) return run_calls<FewExchange<8, kIsAllReduce>>(batch);
  if (ranks > 2) return run_calls<FewExchange<4, kIsAllReduce>>(batch);
  run_calls<FewExchange<2, kIsAllReduce>>(batch);
}

}  // namespace

// A lone call has a kernel of its own, which is shorter for not looking up its call.
extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_one_shot(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<Exchange>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_among_few(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_among_few<false>(batch);
}

// Each is for more than half its number of ranks.
extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_sum_2(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<FewExchange<2, true>>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_sum_4(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<FewExchange<4, true>>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_sum_8(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<FewExchange<8, true>>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_one_shot_batch(const __grid_constant__ Batch<kBatchCapacity> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<Exchange>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_among_few_batch(const __grid_constant__ Batch<kBatchCapacity> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_among_few<false>(batch);
}

extern "C" __global__ void __launch_bounds__(kMostOneShotThreads, 1)
    tutti_sum_batch(const __grid_constant__ Batch<kBatchCapacity> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_among_few<true>(batch);
}

}  // namespace tutti::cuda
