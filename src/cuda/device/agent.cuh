// Rank 0's kernel doing a collective for all ranks, whose streams have each left a mandate and
// wait. Row y of the grid does rank y's share.
#pragma once

#include "cuda/device/direct.cuh"
#include "cuda/device/failure.cuh"

namespace tutti::cuda {

class Agent {
 public:
  __device__ Agent(const View& view, const Work& work, PeerBuffers& buffers, JobList& list)
      : rank_{view, 0}, work_(work), buffers_(buffers), list_(list) {}

  __device__ Next take_turn(uint32_t turn) const {
    const Rank row{rank_.view, int(blockIdx.y)};
    // Poison cuts the work short.
    if (turn > 0) return finish(__syncthreads_or(int(row.poison() != 0)) == 0);
    if (!(blockIdx.x == 0 && blockIdx.y == 0 ? accept_mandates() : await_mandates())) {
      return finish(false);
    }
    list_direct_jobs(row, Collection(work_), buffers_, {blockIdx.x, gridDim.x, true, true}, list_);
    return Next::Move;
  }

 private:
  __device__ Board& board() const { return *rank_.view.board; }
  __device__ AgentState& state() const { return rank_.state().agent; }

  // One block does this for all, as each fence that reaches host memory takes its turn.
  __device__ bool accept_mandates() const {
    // Either a rank that aborts sees this mark and waits, or this block sees its abort word.
    if (threadIdx.x == 0) {
      store_relaxed(board().agent_at_work, 1);
      full_fence(true);
    }
    __syncthreads();
    const auto rank = int(threadIdx.x);
    const bool accepted = rank >= rank_.ranks() || accept(rank);
    if (rank < rank_.ranks()) {
      state().inputs[rank] = buffers_.inputs[rank];
      state().outputs[rank] = buffers_.outputs[rank];
    }
    const bool all = __syncthreads_and(int(accepted)) != 0;
    if (rank == 0) {
      fence(false);
      store_relaxed(state().verdict, all ? AgentState::kAccepted : AgentState::kRefused);
    }
    return all;
  }

  __device__ bool await_mandates() const {
    uint32_t verdict = AgentState::kAccepted;
    if (const auto rank = int(threadIdx.x); rank < rank_.ranks()) {
      while ((verdict = load_relaxed(state().verdict)) == 0) continue;
      fence(false);
      buffers_.inputs[rank] = load_relaxed(state().inputs[rank]);
      buffers_.outputs[rank] = load_relaxed(state().outputs[rank]);
    }
    return __syncthreads_and(int(verdict == AgentState::kAccepted)) != 0;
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
    if (stamps_agree(stamp, work_.stamp)) return true;
    // Rank 0 may have been let through to a stale mandate by a failure of its own.
    if (!has_failed(rank_)) {
      check_stamp(rank_, Collection(work_).occasion(-1), rank, stamp);
    }
    return false;
  }

  // After a failure the other ranks' streams stay at their gates, until each one's process releases
  // its own. The last block holds rank 0's stream, when all have left the peers' buffers alone.
  __device__ Next finish(bool succeeded) const {
    if (!succeeded && threadIdx.x == 0) store_relaxed(rank_.poison_word(), 1);
    if (__syncthreads_or(int(threadIdx.x == 0 && finishes_launch(rank_))) == 0) return Next::Leave;
    const bool has_failed = __syncthreads_or(int(rank_.poison() != 0)) != 0;
    if (threadIdx.x == 0) close(has_failed);
    if (has_failed && fail_block(rank_)) {
      const Collection collection(work_);
      fill_with_nan(work_.output,
                    collection.segment_bytes * collection.pattern.output_segments(rank_.ranks()),
                    collection.call.type, 1, 0);
    }
    return Next::Leave;
  }

  __device__ void close(bool has_failed) const {
    state().verdict = 0;
    store_relaxed(board().agent_at_work, 0);
    if (has_failed) return;
    store_relaxed(board().delegated_calls, ++state().calls);
    for (int rank = 0; rank < rank_.ranks(); ++rank) {
      store_relaxed(board().ranks[rank].mandate.given.open, 0);
    }
    fence(true);
    for (int rank = 1; rank < rank_.ranks(); ++rank) {
      store_relaxed(board().ranks[rank].mandate.done.open, 1);
    }
  }

  Rank rank_;
  const Work& work_;
  PeerBuffers& buffers_;
  JobList& list_;
};

}  // namespace tutti::cuda
