// Send and Recv. Each thread tends at most one flow, and its warp copies for whichever of its flows
// can move. So all of a group's transfers progress together, on a grid of any size.
#include "cuda/device/announce.cuh"
#include "cuda/device/bounce.cuh"
#include "cuda/device/failure.cuh"
#include "cuda/device/flow.cuh"
#include "cuda/device/parcel.cuh"
#include "cuda/device/warp_copy.cuh"

namespace tutti::cuda {
namespace {

// Data that keeps flowing makes no wait long enough to notice an abort.
constexpr uint32_t kPiecesPerCheck = 16;

struct Pass {
  const TransferBatch& batch;
  const Sheet& sheet = batch.sheets[blockIdx.y];

  __device__ Rank rank() const { return {batch.view, sheet.rank}; }
  __device__ Rank lead() const {
    return {batch.view, batch.sheets[0].rank};
  }  // Its gates serve all.
  __device__ const Transfer* transfers() const {
    return batch.uploaded ? lead().state().transfers : batch.transfers;
  }
  __device__ bool parks() const { return batch.pass != batch.last_pass; }
  __device__ int next_gate() const { return gate_before_pass(batch.pass + 1); }

  // Every lane of every route is a flow, and the warps take them in turn.
  __device__ __forceinline__ Flow own_flow() const {
    uint32_t flow = lane_index() * (gridDim.x * blockDim.x / kWarpThreads) + warp_index();
    const uint32_t near_flows = uint32_t{sheet.routes} * sheet.lanes;
    const bool is_remote = flow >= near_flows;
    if (is_remote) flow -= near_flows;
    const uint32_t lanes = is_remote ? batch.remote_lanes : sheet.lanes;
    const uint32_t route = flow / lanes;
    const uint16_t first = !is_remote                    ? sheet.first + route
                           : route < sheet.remote_routes ? sheet.first + sheet.routes + route
                                                         : Transfer::kNone;
    return {rank(), transfers(),        first,          flow - route * lanes,
            route,  batch.remote_lanes, batch.pass != 0};
  }
};

// What a warp keeps in shared memory. The move's two operands follow it.
struct Cargo {
  Move move;
  FlowJob job;
  bool sends;
};
static_assert(sizeof(Cargo) <= kWarpHeadBytes);

// Two lanes take the source and the target of the piece at `offset`. True if either is bounced.
__device__ __forceinline__ bool locate_piece(Cargo& cargo, size_t offset) {
  const FlowJob& job = cargo.job;
  Move& move = cargo.move;
  bool is_bounced = false;
  if (const bool is_source = lane_index() == 0; lane_index() < 2) {
    const bool is_own = is_source == cargo.sends;
    std::byte* const place = (is_own ? job.own : job.other) + offset;
    Operand& operand = move.operands()[lane_index()];
    operand.bytes = uint16_t(min(job.bytes - offset, size_t{job.piece_bytes}));
    if (is_source) {
      move.bounced_sources[0] = nullptr;
    } else {
      move.bounced_targets[0] = nullptr;
    }
    if (is_own || job.is_lent) {
      is_bounced = place_user_operand(move, operand, place, 0, is_source, false);
    } else {
      operand.at = place;
      operand.access = job.protocol == Protocol::Simple ? Access::Plain : Access::Flagged;
      operand.tag = job.tag;
    }
  }
  __syncwarp();
  return any_in_warp(is_bounced);
}

// `is_own` holds in the lane whose flow has the job. False if the rank has failed, perhaps with the
// job cut short.
__device__ __forceinline__ bool do_job(const Rank& rank, Cargo& cargo, const Flow& flow,
                                       bool is_own, uint32_t& pieces) {
  Move& move = cargo.move;
#pragma unroll 1
  for (size_t offset = 0; offset < cargo.job.bytes; offset += cargo.job.stride) {
    if (++pieces % kPiecesPerCheck == 0 && any_in_warp(rank.poison() != 0)) return false;
    const bool is_bounced = locate_piece(cargo, offset);
    if (is_bounced) bounce(move, true);
    for (uint32_t tries = 0; !try_copy_tiles(move, is_bounced);) {
      // A piece mostly comes with its notice, so only a wait for it looks up what to report.
      if (is_own) {
        move.operands()->peer = uint8_t(flow.peer());
        move.occasion = flow.occasion();
      }
      __syncwarp();
      if (!await_last_rows(move, tries += kTriesWithWholeTiles)) return false;
    }
    if (is_bounced) bounce(move, false);
    __syncwarp();
  }
  return true;
}

__device__ __forceinline__ bool do_jobs(const Rank& rank, Cargo& cargo, const Flow& flow,
                                        LaneSet ready_lanes, uint32_t& pieces) {
#pragma unroll 1
  for (; ready_lanes != 0; ready_lanes &= ready_lanes - 1) {
    __syncwarp();
    const bool is_own = int(lane_index()) == first_lane_of(ready_lanes);
    if (is_own) {
      cargo.job = flow.job();
      cargo.sends = flow.sends();
      cargo.move.protocol = cargo.job.protocol;
    }
    __syncwarp();
    if (!do_job(rank, cargo, flow, is_own, pieces)) return false;
  }
  return true;
}

__device__ __forceinline__ Cargo& prepare_cargo(const Rank& rank) {
  auto& cargo = *reinterpret_cast<Cargo*>(shared_memory_of_warp(rank.view.geometry));
  if (lane_index() == 0) {
    Move& move = cargo.move;
    move.view = &rank.view;
    move.rank = rank.index;
    move.scratch = rank.scratch_of_warp();
    move.sources = 1;
    move.combines = false;
    move.tile_shift = uint8_t(tile_shift_of(kMostPieceBytes, Protocol::Simple));
    Operand& source = move.operands()[0];
    source.first_target = source.targets = 1;
  }
  return cargo;
}

// Moves the warp's flows until all are done, or, in a pass that parks, until none can move.
__device__ __forceinline__ bool run_flows(const Pass& pass, Flow& flow) {
  const Rank rank = pass.rank();
  Cargo& cargo = prepare_cargo(rank);
  uint32_t idle_polls = 0;
  uint32_t pieces = 0;
  uint64_t deadline = 0;
  while (any_in_warp(flow.pending())) {
    const bool ready = flow.prepare();
    bool parks = false;
    if (const LaneSet ready_lanes = __ballot_sync(kAllLanes, int(ready)); ready_lanes != 0) {
      if (!do_jobs(rank, cargo, flow, ready_lanes, pieces)) {
        if (ready) flow.return_loan();
        return false;
      }
      if (ready) flow.commit();
      idle_polls = 0;
    } else if (++idle_polls == 1 && pass.parks()) {
      flow.ask_to_be_woken(pass.lead().index, pass.next_gate());
      deadline = nanoseconds() + (rank.view.spans_hosts ? kNanosecondsBeforeParking : 0);
    } else {
      parks = pass.parks() && any_in_warp(nanoseconds() >= deadline);
      if (parks || idle_polls % kPollsPerCheck == 0) flow.check_health();
    }
    if (any_in_warp(flow.failed())) return false;
    if (parks) break;
  }
  return true;
}

// The launch's last block tells the CPU whom the stream waits for, or lets the stream go on.
__device__ __forceinline__ void leave_pass(const Pass& pass, const Flow& flow) {
  State& state = pass.lead().state();
  if (flow.pending()) atomicOr(&state.has_parked, 1);
  if (flow.pending() && flow.peer() != kNoPeer) atomicOr(&state.awaited_peers, 1ULL << flow.peer());
  __syncthreads();
  if (threadIdx.x != 0 || !finishes_launch(pass.lead())) return;
  RankBoard& board = pass.lead().board();
  const uint64_t awaited = atomicExch(&state.awaited_peers, 0);
  if (atomicExch(&state.has_parked, 0) == 0) {
    store_relaxed(board.gates[pass.next_gate()].open, pass.parks());
    return;
  }
  store_relaxed(board.parked_gate, pass.next_gate());
  fence(true);
  store_relaxed(board.parked_on, awaited);
}

// One warp of each rank does this.
__device__ __forceinline__ bool enter_pass(const Pass& pass) {
  const TransferBatch& batch = pass.batch;
  if (batch.pass != 0) {
    if (blockIdx.y != 0 || lane_index() != 0) return true;
    RankBoard& board = pass.lead().board();
    store_relaxed(board.parked_on, 0);
    store_relaxed(board.parked_gate, kRoundGate);
    fence(true);
    store_relaxed(board.gates[gate_before_pass(batch.pass)].open, 0);
    return true;
  }
  if (lane_index() == 0) atomicAdd(&pass.rank().state().transfer_groups, 1);
  return !batch.view.spans_hosts || announce(pass.rank(), pass.sheet.count, [&](uint32_t index) {
    const Transfer& transfer = pass.transfers()[pass.sheet.first + index];
    Announcement announcement{transfer.stamp};
    announcement.buffer = transfer.buffer;
    announcement.root = transfer.peer;
    announcement.route = transfer.remote_route;
    announcement.lead = uint8_t(pass.lead().index);
    announcement.lanes = batch.remote_lanes;
    announcement.sends = transfer.sends;
    announcement.is_remote = transfer.is_remote;
    announcement.is_captured = batch.view.is_captured;
    announcement.ends_launch = index + 1 == pass.sheet.count;
    return announcement;
  });
}

__device__ __noinline__ void fail_pass(const TransferBatch& batch) {
  const Pass pass{batch};
  if (pass.parks()) {
    fail_block(pass.rank());
    return;
  }
  fail_and_spoil(pass.rank(), [&](uint32_t stripe) {
    const Transfer* const first = pass.transfers() + pass.sheet.first;
    for (const Transfer* transfer = first; transfer != first + pass.sheet.count; ++transfer) {
      if (transfer->sends) continue;
      fill_with_nan(transfer->buffer, transfer->bytes(), fields_of(transfer->stamp).type, gridDim.x,
                    stripe);
    }
  });
}

// The launch has a warp to spare for this unless it is large.
__device__ bool enters_pass() {
  return blockIdx.x == 0 && threadIdx.x / kWarpThreads == blockDim.x / kWarpThreads - 1;
}

__device__ __noinline__ bool enter_only_pass(const TransferBatch& batch) {
  const Pass pass{batch};
  return !any_in_warp(pass.rank().poison() != 0) && enter_pass(pass);
}

// Each warp takes one lane of one route. A Send to the rank itself comes just before its Recv.
__device__ __forceinline__ bool move_parcels(const TransferBatch& batch) {
  const Sheet& sheet = batch.sheets[0];
  const uint32_t flow = uniform(warp_index());
  const uint32_t lane = flow / sheet.routes;
#pragma unroll 1
  for (uint32_t index = flow % sheet.routes; index != Transfer::kNone;
       index = batch.transfers[index].next) {
    const Transfer& transfer = batch.transfers[index];
    if (lane >= transfer.lanes) continue;
    Parcel parcel({batch.view, sheet.rank}, transfer, lane);
    if (transfer.peer == sheet.rank)
      return transfer.sends || parcel.receive_from(batch.transfers[index - 1]);
    if (!(transfer.sends ? parcel.send() : parcel.receive())) return false;
    __syncwarp();  // The first lane has moved the cursor.
  }
  return true;
}

}  // namespace

// For one rank's small transfers within the host.
extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_parcels(const __grid_constant__ TransferBatch argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  if (batch.view.is_warm_up()) return;
  follow_previous_kernel();
  if (batch.is_brief) let_next_kernel_start();
  const bool is_well = any_in_warp(enters_pass()) ? enter_only_pass(batch) : move_parcels(batch);
  if (__syncthreads_and(int(is_well)) == 0) fail_pass(batch);
}

extern "C" __global__ void __launch_bounds__(kMostBlockThreads, 1)
    tutti_transfer(const __grid_constant__ TransferBatch argument) {
  const auto& batch = TUTTI_IN_PLACE(argument);
  if (batch.view.is_warm_up()) return;
  const Pass pass{batch};
  follow_previous_kernel();
  if (batch.is_brief) let_next_kernel_start();
  const uint32_t poison = pass.rank().poison();
  Flow flow = pass.own_flow();
  bool is_well = !any_in_warp(poison != 0);
  if (is_well && enters_pass()) is_well = enter_pass(pass);
  is_well = is_well && run_flows(pass, flow);
  flow.save();
  if (__syncthreads_and(int(is_well)) == 0) return fail_pass(batch);
  if (batch.view.gated) leave_pass(pass, flow);
}

}  // namespace tutti::cuda
