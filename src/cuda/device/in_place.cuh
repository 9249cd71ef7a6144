// Collectives on the ranks' own buffers, where kernels may wait. The headers bring the addresses,
// and show whether all ranks reach all buffers. Each rank deals its share of the work to its own
// blocks as it likes, so the calls of a group run side by side however the peers have grouped them.
#pragma once

#include "cuda/device/direct.cuh"

namespace tutti::cuda {

class InPlace {
 public:
  static constexpr int kFailed = -1;

  struct Shared {
    PeerBuffers buffers;
    uint64_t first_number;  // Of the launch's first call.
    int end;                // Of the calls that are being done.
    bool is_pooled;
  };

  __device__ InPlace(const Rank& rank, const Work* works, int calls, Shared& shared)
      : rank_(rank), works_(works), calls_(calls), shared_(shared) {}

  __device__ int calls() const { return calls_; }

  // Waits for the headers of call `first`, borrows the peers' buffers, and gives how many calls
  // from there on can be done in place without waiting for more. With 0 or kFailed, nothing is
  // borrowed.
  __device__ __forceinline__ int open(int first, uint64_t first_number) const {
    if (threadIdx.x == 0) {
      shared_.first_number = first_number;
      shared_.end = calls_;
    }
    bool met = true;
    bool reachable = true;
    HeaderThread header;
    if (borrows()) {
      set_loan(true);
      full_fence(rank_.view.system_scope);
      met = rank_.poison() == 0;
    }
    if (header.is_active(rank_)) {
      met = met && header.receive(rank_, occasion(first), first_number + first, shared_.buffers,
                                  reachable);
    }
    if (__syncthreads_and(int(met && reachable)) == 0) {
      if (borrows()) set_loan(false);
      return __syncthreads_and(int(met)) != 0 ? 0 : kFailed;
    }
    // The threads that saw the headers acquire the peers' data for the block. On one GPU it is read
    // from the same L2 in which the headers were just seen.
    if (first + 1 < calls_) {
      find_end(first + 1, first_number);
      if (rank_.view.system_scope) fence(true);
    } else if (rank_.view.system_scope && header.is_active(rank_)) {
      const Line* const line = header_line(rank_, header.peer, first_number + first, header.line);
      load_acquire(*reinterpret_cast<const uint64_t*>(line));
    }
    const bool are_alone =
        __syncthreads_and(int(header.line != kLaunchLine || header.value != kSharesLaunch)) != 0;
    if (threadIdx.x == 0) shared_.is_pooled = are_alone && !rank_.view.system_scope;
    const int count = shared_.end - first;
    __syncthreads();
    return count;
  }

  // False if this block has no part in the call.
  __device__ __forceinline__ bool list_jobs(int call, bool has_addresses, JobList& list) const {
    const Work& work = works_[call];
    const uint32_t block =
        blockIdx.x - work.first_block + (blockIdx.x < work.first_block ? gridDim.x : 0);
    if (block >= work.blocks) return false;
    if (!has_addresses) {
      bool reachable = true;
      if (HeaderThread header; header.is_active(rank_)) {
        header.receive(rank_, {work.stamp}, shared_.first_number + call, shared_.buffers,
                       reachable);
      }
      __syncthreads();
    }
    list_direct_jobs(rank_, Collection(work), shared_.buffers,
                     {block, work.blocks, calls_ == 1, shared_.is_pooled}, list);
    return true;
  }

  // Tells the peers that this block has finished with their buffers. It follows a barrier.
  __device__ __forceinline__ bool give_back() const {
    if (!borrows()) return true;
    const bool is_whole = rank_.poison() == 0;  // Or the work may have been cut short.
    fence(rank_.view.system_scope);
    if (is_whole) {
      store_relaxed(rank_.outbound<uint64_t>(lender(), finished_at(), blockIdx.x), finished());
    }
    set_loan(false);
    return is_whole;
  }

  // The kernel ends only when every peer has finished with this rank's buffers, up to call `end`.
  __device__ __forceinline__ bool await_peers(int end) const {
    if (!borrows()) return true;
    const uint64_t& theirs = rank_.inbound<uint64_t>(lender(), finished_at(), blockIdx.x);
    for (uint32_t polls = 1; load_relaxed(theirs) < shared_.first_number + end; ++polls) {
      if (polls % kPollsPerCheck == 0 && should_give_up(rank_, occasion(end - 1), lender())) {
        return false;
      }
    }
    return true;
  }

 private:
  __device__ __forceinline__ void find_end(int first, uint64_t first_number) const {
    const HeaderThread header;
    const auto peers_at_once = int(blockDim.x / kHeaderLines);
#pragma unroll 1
    for (int pair = header.peer; pair < (calls_ - first) * rank_.ranks(); pair += peers_at_once) {
      const int call = first + pair / rank_.ranks();
      const uint64_t number = first_number + call;
      const Line line = load_line(header_line(rank_, pair % rank_.ranks(), number, header.line));
      const bool allows = header.line == kStampLine
                              ? brings_stamp(line, flag_of(uint32_t(number)), works_[call].stamp)
                              : line.has(flag_of(uint32_t(number))) && line.value() != 0;
      if (!allows) atomicMin(&shared_.end, call);
    }
  }

  // The last threads take the loans while the first read headers, so the two waits overlap.
  __device__ static int lender() { return int(blockDim.x - 1 - threadIdx.x); }
  __device__ bool borrows() const { return lender() < rank_.ranks(); }
  __device__ void set_loan(bool borrowed) const { rank_.set_loan(lender(), blockIdx.x, borrowed); }
  __device__ uint32_t finished_at() const { return rank_.view.geometry.finished_at; }
  __device__ uint64_t finished() const { return shared_.first_number + shared_.end; }
  __device__ Occasion occasion(int call) const {
    return Collection(works_[call]).occasion(calls_ - 1 - call);
  }

  Rank rank_;
  const Work* works_;
  int calls_;
  Shared& shared_;
};

}  // namespace tutti::cuda
