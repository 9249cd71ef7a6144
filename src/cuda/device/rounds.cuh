// Collectives between processes that share a GPU, where a spinning kernel would waste a time slice.
//
// In each round a rank copies a slice of its input to its own staging area and arrives. Its stream
// then waits at a gate that the last arrival opens, and the next kernel collects from all staging
// areas. A gate may open early by a race; the kernel then spins, which is slow but right.
#pragma once

#include "cuda/device/direct.cuh"

namespace tutti::cuda {

class Rounds {
 public:
  struct Shared {
    PeerBuffers buffers;
    std::byte* staged[kMaxRanks];
    std::byte* input;
    std::byte* output;
    uint64_t arrivals[kMaxRanks];
    bool holds_loans;
  };

  __device__ Rounds(const Rank& rank, const Batch<kBatchCapacity>& batch, Shared& shared,
                    JobList& list)
      : batch_(batch),
        works_(batch.works + blockIdx.y * batch.calls),
        rank_(rank),
        shared_(shared),
        list_(list),
        staged_rounds_(__ldcg(&rank.state().rounds)) {}

  // Each turn is one of the block's calls.
  __device__ Next take_turn(uint32_t turn) {
    const bool ends_loans = turn > 0 && shared_.holds_loans;
    if (ends_loans) set_loans(false);
    if ((turn == 0 || ends_loans) && __syncthreads_and(int(rank_.poison() == 0)) == 0) {
      return Next::Fail;
    }
    const int call = first_call() + int(turn) * call_stride();
    if (call < batch_.calls) return plan_call(call);
    if (batch_.pass < batch_.last_pass && is_last_block()) arrive();
    return Next::Leave;
  }

 private:
  // Blocks share a lone call, and take one each of several.
  __device__ bool is_lone() const { return batch_.calls == 1; }
  __device__ int first_call() const { return is_lone() ? 0 : int(blockIdx.x); }
  __device__ int call_stride() const { return is_lone() ? 1 : int(gridDim.x); }
  __device__ Share share() const {
    return is_lone() ? Share{blockIdx.x, gridDim.x, nullptr, nullptr}
                     : Share{0, 1, nullptr, nullptr};
  }

  // Every rank reads every staging area, so all are in host memory if any must be.
  __device__ std::byte* staging_of(int owner) const {
    const View& view = rank_.view;
    return (view.indirect_peers != 0 ? view.host_staging : view.staging) +
           size_t(owner) * view.geometry.staging_bytes;
  }

  // A rank stages round n only after all have arrived at n - 1, and so have collected n - 2.
  __device__ size_t staging_at(const Collection& collection, uint64_t round) const {
    const size_t bytes =
        size_t{collection.work.slice_bytes} * collection.pattern.input_segments(rank_.ranks());
    if (bytes > kSharedRoundSlotBytes) return round % 2 * kRoundBytes;
    return 2 * kRoundBytes + round % kCallRing * kSharedRoundSlotBytes;
  }

  __device__ static ByteRange slice_of(const Collection& collection, uint32_t step) {
    const size_t start = size_t{step} * collection.work.slice_bytes;
    return {start, min(collection.segment_bytes - start, size_t{collection.work.slice_bytes})};
  }

  __device__ Next plan_call(int call) {
    const Collection collection(works_[call]);
    const int ranks = rank_.ranks();
    const auto thread = int(threadIdx.x);
    const int calls_back = batch_.calls - 1 - call;
    const uint64_t collected_round = staged_rounds_ - calls_back;
    __syncthreads();  // All have read holds_loans.
    if (thread < ranks) shared_.staged[thread] = staging_of(thread);
    if (thread == 0) {
      shared_.input = const_cast<std::byte*>(collection.work.input);
      shared_.output = collection.work.output;
      shared_.holds_loans = false;
    }
    bool reachable = batch_.pass > 0;
    if (batch_.pass > 0 && !read_headers(collection, collected_round, calls_back, reachable)) {
      return Next::Fail;
    }
    if (__syncthreads_and(int(reachable)) != 0) return plan_in_place(collection);

    const Pattern pattern = collection.pattern;
    const bool collects = batch_.pass > 0 && collection.gets();
    const bool stages = batch_.pass < batch_.last_pass && collection.gives();
    const int collections = collects ? pattern.output_segments(ranks) : 0;
    const int jobs = collections + (stages ? pattern.input_segments(ranks) : 0);
    if (thread < collections) {
      list_.jobs[thread] = collect(collection, collected_round, thread);
    } else if (thread < jobs) {
      list_.jobs[thread] = stage(collection, staged_rounds_ + 1 + call, thread - collections);
    } else if (thread == kBlockThreads - 1) {
      list_.arithmetic = collection.arithmetic(ranks);
      list_.share = share();
      list_.job_count = jobs;
    }
    return Next::Move;
  }

  __device__ bool read_headers(const Collection& collection, uint64_t round, int calls_back,
                               bool& reachable) {
    HeaderThread header;
    bool met = true;
    if (header.is_active(rank_)) {
      if (header.line == kStampLine) check_earlier_calls(header.peer, calls_back);
      met =
          header.receive(rank_, collection.occasion(calls_back), round, shared_.buffers, reachable);
      fence(rank_.view.system_scope);  // Pairs with the fence in arrive.
    }
    return __syncthreads_and(int(met)) != 0;
  }

  // Blocks look at different calls, and a mismatch should be reported for the first that has it.
  __device__ void check_earlier_calls(int peer, int calls_back) const {
    const auto differs = [&](int back, bool reports) {
      const uint64_t round = staged_rounds_ - back;
      const Occasion occasion = Collection(works_[batch_.calls - 1 - back]).occasion(back);
      const Line line = load_line(header_line(rank_, peer, round, kStampLine));
      if (!line.has(flag_of(uint32_t(round)))) return false;
      if (reports) check_stamp(rank_, occasion, peer, Stamp{line.value()});
      return !stamps_agree(occasion.stamp, Stamp{line.value()});
    };
    if (calls_back == batch_.calls - 1 || !differs(calls_back, false)) return;
    for (int back = batch_.calls - 1; back > calls_back; --back) {
      if (differs(back, true)) return;
    }
  }

  // With every buffer mapped, one step does all the work and one round closes it. The remaining
  // steps find their gate still open.
  __device__ Next plan_in_place(const Collection& collection) {
    if (batch_.pass > 1) return Next::Leave;
    set_loans(true);
    if (__syncthreads_and(int(threadIdx.x >= rank_.ranks() || rank_.poison() == 0)) == 0) {
      set_loans(false);
      return Next::Fail;
    }
    if (threadIdx.x == 0) shared_.holds_loans = true;
    list_direct_jobs(rank_, collection, shared_.buffers, {blockIdx.x, gridDim.x, true, false},
                     list_);
    return Next::Move;
  }

  __device__ void set_loans(bool borrowed) const {
    if (threadIdx.x >= rank_.ranks()) return;
    fence(rank_.view.system_scope);
    rank_.set_loan(int(threadIdx.x), blockIdx.x, borrowed);
    full_fence(rank_.view.system_scope);
  }

  __device__ Job stage(const Collection& collection, uint64_t round, int segment) const {
    const ByteRange slice = slice_of(collection, batch_.pass);
    const size_t at = staging_at(collection, round) + size_t(segment) * collection.work.slice_bytes;
    return Job::of({{&shared_.input, 1, segment * collection.segment_bytes + slice.offset},
                    {shared_.staged + rank_.index, 1, at},
                    slice.bytes},
                   collection.taking());
  }

  __device__ Job collect(const Collection& collection, uint64_t round, int segment) const {
    const Pattern pattern = collection.pattern;
    const ByteRange slice = slice_of(collection, batch_.pass - 1);
    const size_t at = staging_at(collection, round) +
                      size_t(pattern.input_segment_for(rank_.index)) * collection.work.slice_bytes;
    const int sources = pattern.reduces ? rank_.ranks() : 1;
    return Job::of({{shared_.staged + collection.first_giver() + segment, sources, at},
                    {&shared_.output, 1, segment * collection.segment_bytes + slice.offset},
                    slice.bytes},
                   collection.completing());
  }

  __device__ bool is_last_block() const {
    __syncthreads();
    // Ranks that share a launch each count their own row.
    const bool last = threadIdx.x == 0 && finishes_last(rank_, gridDim.x, rank_.view.system_scope);
    return __syncthreads_or(int(last)) != 0;
  }

  __device__ void arrive() {
    const uint64_t rounds = staged_rounds_ + batch_.calls;
    send_headers(rank_, works_, batch_.calls, staged_rounds_ + 1, threadIdx.x, blockDim.x);
    if (threadIdx.x == 0) {
      State& state = rank_.state();
      state.rounds = rounds;
      if (batch_.pass == 0) store_relaxed(rank_.board().calls, state.calls += batch_.calls);
      note_wait(rank_, Collection(works_[batch_.calls - 1]).occasion());
      store_relaxed(rank_.board().gates[kRoundGate].open, 0);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      fence(true);
      store_relaxed(rank_.board().rounds, rounds);
      full_fence(true);  // Of the ranks that arrive together, at least one sees all the others.
    }
    __syncthreads();
    open_gates();
  }

  // Ranks that group their calls differently wait for different rounds.
  __device__ void open_gates() {
    const auto peer = int(threadIdx.x);
    RankBoard* boards = rank_.view.board->ranks;
    if (peer < rank_.ranks()) shared_.arrivals[peer] = load_relaxed(boards[peer].rounds);
    __syncthreads();
    if (peer >= rank_.ranks()) return;
    for (int other = 0; other < rank_.ranks(); ++other) {
      if (shared_.arrivals[other] < shared_.arrivals[peer]) return;
    }
    store_relaxed(boards[peer].gates[kRoundGate].open, 1);
  }

  const Batch<kBatchCapacity>& batch_;
  const Work* works_;
  Rank rank_;
  Shared& shared_;
  JobList& list_;
  uint64_t staged_rounds_;
};

}  // namespace tutti::cuda
