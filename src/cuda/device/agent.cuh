// Rank 0's kernel doing a collective for all ranks, whose streams have each left a mandate and wait.
// Row y of the grid does rank y's share.
#pragma once

#include "cuda/device/direct.cuh"

namespace tutti::cuda {

class Agent {
 public:
  __device__ Agent(const View& view, const Work& work, PeerBuffers& buffers, Plan& plan)
      : rank_{view, 0}, work_(work), buffers_(buffers), plan_(plan) {}

  __device__ Next take_turn(uint32_t turn) const {
    if (turn > 0) return finish();
    // Either a rank that aborts sees this mark and waits, or this block sees its abort word.
    if (threadIdx.x == 0) {
      store_relaxed(mark(), 1);
      full_fence(true);
    }
    __syncthreads();
    if (__syncthreads_and(int(threadIdx.x >= gridDim.y || accept(int(threadIdx.x)))) == 0) {
      return give_up();
    }
    plan_direct({rank_.view, int(blockIdx.y)}, Collection(work_), buffers_, plan_, true);
    return Next::Move;
  }

 private:
  __device__ Board& board() const { return *rank_.view.board; }
  __device__ uint8_t& mark() const {
    return board().agent_blocks[blockIdx.y * gridDim.x + blockIdx.x];
  }

  // A rank's stream is held, and so its mandate stands still, until after it has failed.
  __device__ bool read_mandate(int rank, Mandate& mandate) const {
    const RankBoard& theirs = board().ranks[rank];
    mandate.stamp = load_relaxed(theirs.mandate.stamp);
    mandate.input = load_relaxed(theirs.mandate.input);
    mandate.output = load_relaxed(theirs.mandate.output);
    mandate.given.open = load_relaxed(theirs.mandate.given.open);
    fence(true);
    return load_relaxed(theirs.failed) == 0 && mandate.given.open != 0;
  }

  __device__ bool accept(int rank) const {
    if (rank == 0) {
      buffers_.inputs[0] = const_cast<std::byte*>(work_.input);
      buffers_.outputs[0] = work_.output;
      return !has_failed(rank_);
    }
    Mandate mandate{};
    if (!read_mandate(rank, mandate)) return false;
    buffers_.inputs[rank] = mandate.input;
    buffers_.outputs[rank] = mandate.output;
    const Stamp stamp = mandate.stamp;
    if (stamp == work_.stamp) return true;
    // Rank 0 may have been let through to a stale mandate by a failure of its own.
    if (!has_failed(rank_)) {
      report_mismatch(rank_, {work_.stamp, fields_of(work_.stamp).kind, 0, -1}, rank, stamp);
    }
    return false;
  }

  __device__ void spoil_output_of(int rank) const {
    Mandate mandate{};
    if (!read_mandate(rank, mandate)) return;
    Work work{};
    work.stamp = mandate.stamp;
    work.output = mandate.output;
    work.is_float = mandate.given.open == Mandate::kGivenFloats;
    Collection(work).spoil_output(rank_.ranks(), gridDim.x, blockIdx.x);
  }

  __device__ Next give_up() const {
    if (blockIdx.y != 0) spoil_output_of(int(blockIdx.y));
    if (give_up_block(rank_) && blockIdx.y == 0) {
      Collection(work_).spoil_output(rank_.ranks(), gridDim.x, blockIdx.x);
    }
    if (threadIdx.x == 0) store_relaxed(mark(), 0);
    return Next::Leave;
  }

  __device__ Next finish() const {
    // The work may have been cut short.
    const Rank row{rank_.view, int(blockIdx.y)};
    if (__syncthreads_or(int(row.poison() != 0)) != 0) return give_up();
    if (threadIdx.x != 0) return Next::Leave;
    fence(false);
    store_relaxed(mark(), 0);
    const uint32_t blocks = gridDim.x * gridDim.y;
    if (atomicInc(&rank_.state().finished_blocks, blocks - 1) != blocks - 1) return Next::Leave;
    store_relaxed(board().delegated_calls, ++rank_.state().delegated_calls);
    for (int rank = 0; rank < rank_.ranks(); ++rank) {
      store_relaxed(board().ranks[rank].mandate.given.open, 0);
    }
    fence(true);
    for (int rank = 1; rank < rank_.ranks(); ++rank) {
      store_relaxed(board().ranks[rank].mandate.done.open, 1);
    }
    return Next::Leave;
  }

  Rank rank_;
  const Work& work_;
  PeerBuffers& buffers_;
  Plan& plan_;
};

}  // namespace tutti::cuda
