// Send and Recv. A block's first threads each tend one flow, and the block copies for whichever can
// move, so all of a group's transfers progress together on a grid of any size.
#include "cuda/device/copy.cuh"
#include "cuda/device/flow.cuh"

namespace tutti::cuda {
namespace {

// A rank has two routes per peer, and no more lanes than blocks.
constexpr int kMaxFlowsPerBlock = 2 * kMaxRanks;

struct Pass {
  const View& view;
  const Sheet& sheet;
  const Transfer* transfers;
  int lead_rank;  // Its gates serve the whole launch.
  int number, last;

  __device__ Rank rank() const { return {view, sheet.rank}; }
  __device__ Rank lead() const { return {view, lead_rank}; }
  __device__ bool parks() const { return number != last; }
  __device__ int next_gate() const { return gate_before_pass(number + 1); }

  // Every lane of every route is a flow, and the blocks take them in turn.
  __device__ uint32_t flows() const {
    return (uint32_t{sheet.routes} * sheet.lanes + gridDim.x - 1 - blockIdx.x) / gridDim.x;
  }
  __device__ uint16_t route_of(uint32_t flow) const {
    return uint16_t(sheet.first + (flow * gridDim.x + blockIdx.x) / sheet.lanes);
  }
  __device__ uint32_t lane_of(uint32_t flow) const {
    return (flow * gridDim.x + blockIdx.x) % sheet.lanes;
  }
};

// Moves the block's flows until all are done, or, in a pass that parks, until none can move.
__device__ __forceinline__ bool run_flows(const Pass& pass, Flow& flow, uint32_t flows) {
  __shared__ CopyJob jobs[kMaxFlowsPerBlock];
  uint32_t idle_polls = 0;
  while (__syncthreads_or(int(flow.pending())) != 0) {
    const bool ready = threadIdx.x < flows && flow.prepare(jobs[threadIdx.x]);
    bool parked = false;
    if (__syncthreads_or(int(ready)) != 0) {
#pragma unroll 1
      for (CopyJob* job = jobs; job != jobs + flows; ++job) {
        if (job->bytes == 0) continue;
        const Fan fan{{&job->source, 1, 0}, {&job->target, 1, 0}, job->bytes};
        // Lanes that pooled their tiles, as a collective's blocks do, were no faster at four ranks.
        copy<16>(fan, Alignment::of(fan), Share{0, 1, nullptr, &pass.rank().poison_word()});
      }
      __syncthreads();
      if (ready) flow.commit(jobs[threadIdx.x]);
      idle_polls = 0;
    } else if (++idle_polls == 1 && pass.parks()) {
      flow.ask_to_be_woken(pass.lead_rank, pass.next_gate());
    } else if (pass.parks() || idle_polls % kPollsPerCheck == 0) {
      flow.check_health();
      parked = pass.parks();
    }
    if (__syncthreads_or(int(flow.failed())) != 0) return false;
    if (parked) break;
  }
  return true;
}

// The launch's last block tells the CPU whom the stream waits for, or lets the stream go on.
__device__ void leave_pass(const Pass& pass, const Flow& flow) {
  State& state = pass.lead().state();
  if (flow.pending()) atomicOr(&state.awaited_peers, 1ULL << flow.peer());
  __syncthreads();
  if (threadIdx.x != 0 || !finishes_launch(pass.lead())) return;
  RankBoard& board = pass.lead().board();
  const uint64_t awaited = atomicExch(&state.awaited_peers, 0);
  if (!pass.parks()) {
    store_relaxed(board.gates[pass.next_gate()].open, 0);
  } else if (awaited == 0) {
    store_relaxed(board.gates[pass.next_gate()].open, 1);
  } else {
    store_relaxed(board.parked_gate, pass.next_gate());
    fence(true);
    store_relaxed(board.parked_on, awaited);
  }
}

__device__ void enter_pass(const Pass& pass) {
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  if (pass.number == 0) {
    atomicAdd(&pass.rank().state().transfer_groups, 1);
  } else if (blockIdx.y == 0) {
    RankBoard& board = pass.lead().board();
    store_relaxed(board.parked_on, 0);
    fence(true);
    store_relaxed(board.gates[gate_before_pass(pass.number)].open, 0);
  }
}

__device__ __noinline__ void fail_pass(Pass pass) {
  if (!give_up_block(pass.rank()) || pass.parks()) return;
  for (uint32_t flow = 0; flow < pass.flows(); ++flow) {
    for (uint16_t at = pass.route_of(flow); at != Transfer::kNone; at = pass.transfers[at].next) {
      const Transfer& transfer = pass.transfers[at];
      if (transfer.sends || !transfer.is_float) continue;
      fill_with_nan(transfer.buffer, transfer.bytes, transfer.lanes, pass.lane_of(flow));
    }
  }
}

template <typename TransferBatch>
__device__ __forceinline__ void run_pass(const TransferBatch& batch) {
  if (batch.view.is_warm_up()) return;
  const Rank lead{batch.view, batch.sheets[0].rank};
  const Pass pass{batch.view,
                  batch.sheets[blockIdx.y],
                  batch.uploaded ? lead.state().transfers : batch.transfers,
                  lead.index,
                  batch.pass,
                  batch.last_pass};
  follow_previous_kernel();
  enter_pass(pass);

  const uint32_t flows = pass.flows();
  const uint16_t route = threadIdx.x < flows ? pass.route_of(threadIdx.x) : Transfer::kNone;
  const bool poisoned = pass.rank().poison() != 0;
  Flow flow(pass.rank(), pass.transfers, route, int(pass.lane_of(threadIdx.x)), pass.number != 0);

  if (__syncthreads_or(int(poisoned)) != 0 || !run_flows(pass, flow, flows)) return fail_pass(pass);
  flow.save();
  if (batch.view.gated) leave_pass(pass, flow);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    tutti_transfer(const __grid_constant__ ShortTransferBatch batch) {
  run_pass(batch);
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    tutti_transfer_batch(const __grid_constant__ LongTransferBatch batch) {
  run_pass(batch);
}

// Arguments are the one way to the GPU that needs no memory kept alive for a graph.
extern "C" __global__ void tutti_upload_transfers(const __grid_constant__ TransferUpload upload) {
  if (int(threadIdx.x) < upload.count) upload.target[threadIdx.x] = upload.transfers[threadIdx.x];
}

}  // namespace tutti::cuda
