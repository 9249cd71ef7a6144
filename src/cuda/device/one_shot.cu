// Small collectives in one exchange. Data travels in lines beside its flags, so there is no fence
// and no second trip. The last threads compare stamps, and have no data unless the block is full.
#include "cuda/device/exchange.cuh"
#include "cuda/device/failure.cuh"
#include "cuda/device/few_exchange.cuh"

namespace tutti::cuda {
namespace {

template <typename Data>
__device__ __forceinline__ void run_calls(const View& view, const Work* works, int calls) {
  if (view.is_warm_up()) return;
  const Rank rank{view, works->rank};
  follow_previous_kernel();
  typename Data::Channel channel(rank);
  // Not looked at until the input has been loaded too, so the three loads overlap.
  const bool poisoned = rank.poison() != 0;
  const auto peer = int(blockDim.x - 1 - threadIdx.x);
  const bool compares = peer < rank.ranks() && peer != rank.index;
  const auto stamp_threads =
      Data::kMostRanks <= kWarpThreads ? kWarpThreads : int(round_up(rank.ranks(), kWarpThreads));
  typename Data::Lines lines = Data::lines_of(works[0]);
  if (Data::kHasOneLine) {
    lines.load_ahead(works->input);
  } else {
    lines.preload(works->input);
  }
#pragma unroll 1
  for (int i = 0; i < calls; ++i) {
    // No call of a launch writes another's input, so the next one's can come during this one's
    // trip.
    const auto look_ahead = [&] {
      if (i + 1 == calls) return;
      lines = Data::lines_of(works[i + 1]);
      lines.load_ahead(works[i + 1].input);
    };
    if (blockIdx.x >= works[i].blocks) {
      look_ahead();
      continue;
    }
    const Collection collection(works[i]);
    Data exchange(rank, channel, collection, lines);
    const auto compare_stamps = [&] {
      bool agrees = !poisoned;
      channel.count_call_if(peer == 0 && agrees);
      if (compares && agrees) channel.send_stamp(peer, works[i].stamp);
      look_ahead();
      if (compares && agrees) agrees = channel.wait_for_stamp(peer, collection.occasion());
      if (stamp_threads == kWarpThreads && i == calls - 1) {
        __syncwarp();  // The last warp has now heard from every peer.
        let_next_kernel_start();
      }
      return agrees;
    };
    bool succeeded = !poisoned;
    // A branch of their own spares both kinds of warp the fetching of the other's instructions.
    if (peer < stamp_threads && (threadIdx.x & ~kLaneBits) >= works[i].lines_per_block) {
      succeeded = compare_stamps();
    } else {
      exchange.send(poisoned);
      __syncwarp();  // In place, no lane may write a line that another has yet to read.
      if (peer < stamp_threads) {
        succeeded = compare_stamps();
      } else {
        look_ahead();
      }
      succeeded = succeeded && exchange.receive();
    }
    if (__syncthreads_and(int(succeeded)) == 0) return fail_collectives(rank, works, calls);
    channel.advance();
  }
}

template <bool kIsAllReduce, bool kOneLine>
__device__ __forceinline__ void run_among_few(const View& view, const Work* works, int calls) {
  const int ranks = view.geometry.ranks;
  if (ranks > 4) return run_calls<FewExchange<8, kIsAllReduce, kOneLine>>(view, works, calls);
  if (ranks > 2) return run_calls<FewExchange<4, kIsAllReduce, kOneLine>>(view, works, calls);
  run_calls<FewExchange<2, kIsAllReduce, kOneLine>>(view, works, calls);
}

}  // namespace

// A lone call has a kernel of its own, which is shorter for having no loop.
extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_one_shot(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<Exchange>(batch.view, batch.works, 1);
}

extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_among_few(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_among_few<false, false>(batch.view, batch.works, 1);
}

// Each is for more than half its number of ranks.
extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_sum_2(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<FewExchange<2, true>>(batch.view, batch.works, 1);
}

extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_sum_4(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<FewExchange<4, true>>(batch.view, batch.works, 1);
}

extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_sum_8(const __grid_constant__ Batch<1> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<FewExchange<8, true>>(batch.view, batch.works, 1);
}

extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_one_shot_batch(const __grid_constant__ Batch<kBatchCapacity> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_calls<Exchange>(batch.view, batch.works + blockIdx.y * batch.calls, batch.calls);
}

extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_sum_batch(const __grid_constant__ Batch<kBatchCapacity> argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  run_among_few<true, true>(batch.view, batch.works + blockIdx.y * batch.calls, batch.calls);
}

}  // namespace tutti::cuda
