// Large collectives where kernels may wait. The ranks first exchange stamps and addresses. If all
// reach all buffers they work in place, and otherwise they run a schedule through staging.
#pragma once

#include "cuda/device/channel.cuh"
#include "cuda/device/direct.cuh"

namespace tutti::cuda {

class Large {
 public:
  struct Shared {
    PeerBuffers buffers;
    uint32_t sequence;
  };
  enum class Opening { InPlace, Staged, Failed };

  __device__ Large(const Rank& rank, const Work& work, Shared& shared)
      : rank_(rank), work_(work), shared_(shared) {}

  __device__ __forceinline__ Opening open() const {
    Channel channel(rank_);
    channel.count_call_if(threadIdx.x == 0);
    bool met = true;
    bool reachable = true;
    if (const HeaderThread header; header.is_active(rank_)) {
      const uint64_t value = header.value(rank_, work_);
      met = rank_.poison() == 0;
      if (met) {
        header.send(rank_, channel.row(), channel.flag(), value);
        met = header.receive(rank_, occasion(), channel.row(), channel.flag(), blockIdx.x == 0,
                             shared_.buffers, reachable);
      }
      // On one GPU the data is read from the same L2 in which the headers were just seen.
      if (rank_.view.system_scope) fence(true);
    } else if (borrows()) {
      set_loan(true);
      full_fence(rank_.view.system_scope);
      met = rank_.poison() == 0;
    }
    if (__syncthreads_and(int(met && reachable)) == 0) {
      if (borrows()) set_loan(false);
      if (__syncthreads_and(int(met)) == 0) return Opening::Failed;
      reachable = false;
    }
    channel.advance();
    if (threadIdx.x == 0) shared_.sequence = channel.sequence();
    return reachable ? Opening::InPlace : Opening::Staged;
  }

  // The kernel ends only when every peer has finished with this rank's buffers.
  __device__ __forceinline__ bool close() const {
    Channel channel(rank_, shared_.sequence);
    bool met = true;
    if (borrows()) {
      met = rank_.poison() == 0;  // Or the work may have been cut short.
      fence(rank_.view.system_scope);
      if (met) channel.send_stamp(lender(), work_.stamp);
      set_loan(false);
      met = met && channel.wait_for_stamp(lender(), occasion());
    }
    if (__syncthreads_and(int(met)) == 0) return false;
    channel.advance();
    return true;
  }

 private:
  // The last threads take the loans while the first exchange headers, so the two waits overlap.
  static_assert(kBlockThreads >= (kHeaderLines + 1) * kMaxRanks);
  __device__ static int lender() { return kBlockThreads - 1 - int(threadIdx.x); }
  __device__ bool borrows() const { return lender() < rank_.ranks(); }
  __device__ void set_loan(bool borrowed) const {
    rank_.set_loan(lender(), int(blockIdx.x), borrowed);
  }
  __device__ Occasion occasion() const { return {work_.stamp, fields_of(work_.stamp).kind}; }

  Rank rank_;
  const Work& work_;
  Shared& shared_;
};

}  // namespace tutti::cuda
