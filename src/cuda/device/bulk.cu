// The kernel for all collectives but the smallest. Every way of moving shares it, so that the loops
// over all types are compiled and loaded once.
#include "cuda/device/agent.cuh"
#include "cuda/device/interpreter.cuh"
#include "cuda/device/large.cuh"
#include "cuda/device/orders.cuh"
#include "cuda/device/rounds.cuh"

namespace tutti::cuda {
namespace {

// These are out of line, so that none of their values is kept in a register while data moves.
__device__ __noinline__ void fail_large(const View& view, const Work& work) {
  const Rank rank{view, work.rank};
  if (give_up_block(rank)) Collection(work).spoil_output_together(rank);
}

__device__ __noinline__ bool plan_staged(const View& view, const Work& work, Plan& plan,
                                         uint32_t turn) {
  __shared__ Interpreter::Shared shared;
  const Next next = Interpreter({view, work.rank}, work, shared, plan).take_turn(turn);
  if (next == Next::Fail) fail_large(view, work);
  return next == Next::Move;
}

__device__ __noinline__ bool plan_rounds(const Batch<kBatchCapacity>& batch, Plan& plan,
                                         uint32_t turn) {
  __shared__ Rounds::Shared shared;
  const Rank rank{batch.view, batch.works[blockIdx.y * batch.calls].rank};
  Rounds rounds(rank, batch, shared, plan);
  const Next next = rounds.take_turn(turn);
  if (next == Next::Fail && give_up_block(rank)) rounds.spoil_output();
  return next == Next::Move;
}

__device__ __noinline__ bool plan_relayed(const Batch<kBatchCapacity>& batch, Plan& plan,
                                          uint32_t turn) {
  __shared__ Orders::Shared shared;
  extern __shared__ std::byte* order_operands[];
  return Orders(batch, shared, order_operands, plan).take_turn(turn) == Next::Move;
}

__device__ __noinline__ bool plan_delegated(const Batch<kBatchCapacity>& batch,
                                            PeerBuffers& buffers, Plan& plan, uint32_t turn) {
  return Agent(batch.view, batch.works[0], buffers, plan).take_turn(turn) == Next::Move;
}

__device__ __forceinline__ bool plan_turn(const Batch<kBatchCapacity>& batch, PeerBuffers& buffers,
                                          Plan& plan, uint32_t turn) {
  if (batch.view.relayed) return plan_relayed(batch, plan, turn);
  if (batch.view.gated && batch.rounds == 0) return plan_delegated(batch, buffers, plan, turn);
  if (batch.view.gated) return plan_rounds(batch, plan, turn);
  return plan_staged(batch.view, batch.works[blockIdx.y], plan, turn);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    tutti_bulk(const __grid_constant__ Batch<kBatchCapacity> batch) {
  if (batch.view.is_warm_up()) return;
  __shared__ Plan plan;
  __shared__ Large::Shared shared;
  const Work& work = batch.works[blockIdx.y];
  const Rank rank{batch.view, work.rank};
  const Large large(rank, work, shared);
  follow_previous_kernel();

  bool in_place = false;
  if (!batch.view.gated && !batch.view.relayed) {
    const Large::Opening opening = large.open();
    if (opening == Large::Opening::Failed) return fail_large(batch.view, work);
    let_next_kernel_start();
    in_place = opening == Large::Opening::InPlace;
    if (in_place)
      plan_direct(rank, Collection(work), shared.buffers, plan, !batch.view.system_scope);
  }
#pragma unroll 1
  for (uint32_t turn = 0;; ++turn) {
    if (!in_place && !plan_turn(batch, shared.buffers, plan, turn)) return;
    __syncthreads();
    carry_out(plan);
    __syncthreads();
    if (in_place) break;
  }
  if (!large.close()) fail_large(batch.view, work);
}

}  // namespace tutti::cuda
