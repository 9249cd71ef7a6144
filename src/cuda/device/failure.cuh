// What a kernel does when its call fails. CUDA runs whatever follows a call in its stream, and most
// programs never ask whether the call worked. So the kernel holds the stream until the program has
// shown that it knows, and traps if the CPU says that the program has had its time.
#pragma once

#include "cuda/device/formats.cuh"
#include "cuda/device/waiting.cuh"

namespace tutti::cuda {

// Fails every direct peer's later work, and returns once none is using this rank's buffers.
__device__ inline void recall_loans(const Rank& rank) {
  // A borrower is a running kernel that never waits, unless its process has died.
  constexpr uint64_t kLoanPatience = 300'000'000;
  for (int peer = int(threadIdx.x); peer < rank.ranks(); peer += int(blockDim.x)) {
    if (rank.is_direct(peer)) store_relaxed(*rank.in_mailbox<uint32_t>(peer, peer, 0), 1);
  }
  __syncthreads();
  full_fence(true);
  const uint64_t deadline = nanoseconds() + kLoanPatience;
  const uint32_t* loans = rank.in_mailbox<uint32_t>(rank.index, rank.index, kLoansAt);
  uint32_t& written_off = rank.state().loans_written_off;
  const uint32_t count = (rank.view.geometry.finished_at - kLoansAt) / sizeof(uint32_t);
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    while (load_acquire(loans[i]) != 0 && load_relaxed(written_off) == 0) {
      if (nanoseconds() > deadline) store_relaxed(written_off, 1);
    }
  }
}

__device__ inline void hold_stream(const Rank& rank) {
  constexpr uint32_t kNapNanoseconds = 200'000;
  const uint64_t releasers = rank.view.fellows | uint64_t{1} << rank.index;
  for (;; __nanosleep(kNapNanoseconds)) {
    store_relaxed(rank.board().has_failing_kernel, 1);
    for (int other = 0; other < rank.ranks(); ++other) {
      if ((releasers >> other & 1) == 0) continue;
      const Verdict verdict = load_relaxed(rank.view.board->ranks[other].verdict);
      if (verdict == Verdict::Release) return;
      if (verdict == Verdict::Trap) __trap();
    }
  }
}

// The whole block calls this when its work fails. It returns once the stream is released, and says
// whether the block may still write to the rank's buffers.
static __device__ __noinline__ bool fail_block(Rank rank) {
  if (threadIdx.x == 0) {
    store_relaxed(rank.view.board->tripped, 1);
    for (Gate& gate : rank.board().gates) store_relaxed(gate.forced, 1);
    fence(true);
  }
  __syncthreads();
  recall_loans(rank);
  if (threadIdx.x == 0) hold_stream(rank);
  const bool abandoned = threadIdx.x == 0 && load_relaxed(rank.board().abandoned) != 0;
  return __syncthreads_or(int(abandoned)) == 0;
}

// The whole block fills one of a buffer's stripes, if the buffer holds floats.
static __device__ __noinline__ void fill_with_nan(std::byte* buffer, size_t bytes, DataType type,
                                                  uint32_t stripes, uint32_t index) {
  if (buffer == nullptr || !is_float(type)) return;
  const uint8_t byte = type >= DataType::Float8e4m3 ? kFloat8NanByte : kNanByte;
  const uint32_t word = byte * 0x01010101U;
  const ByteRange stripe = part_of(bytes, stripes, index);
  std::byte* const start = buffer + stripe.offset;
  const size_t vectors = uintptr_t(start) % sizeof(uint4) == 0 ? stripe.bytes / sizeof(uint4) : 0;
  for (size_t i = threadIdx.x; i < vectors; i += blockDim.x) {
    reinterpret_cast<uint4*>(start)[i] = {word, word, word, word};
  }
  for (size_t i = vectors * sizeof(uint4) + threadIdx.x; i < stripe.bytes; i += blockDim.x) {
    start[i] = std::byte{byte};
  }
}

// Fails the block, and has `spoil` fill each output's stripe of a given number with NaN. Other
// blocks of the launch may have succeeded, so the failing ones share out their stripes too. Once is
// enough, as later launches fail in all blocks.
template <typename Spoil>
__device__ __forceinline__ void fail_and_spoil(const Rank& rank, Spoil&& spoil) {
  if (!fail_block(rank)) return;
#pragma unroll 1
  for (uint32_t turn = 0; turn < gridDim.x; ++turn) {
    const uint32_t stripe = (blockIdx.x + turn) % gridDim.x;
    const bool is_first =
        threadIdx.x == 0 && atomicExch(&rank.state().spoiled_stripes[stripe], 1) == 0;
    if (__syncthreads_or(int(is_first || turn == 0)) != 0) spoil(stripe);
  }
}

static __device__ __noinline__ void fail_collectives(Rank rank, const Work* works, int calls) {
  fail_and_spoil(rank, [&](uint32_t stripe) {
    for (const Work* work = works; work != works + calls; ++work) {
      const StampFields call = fields_of(work->stamp);
      const int segments = pattern_of(call.kind).output_segments(rank.view.whole_ranks);
      fill_with_nan(work->output, segment_bytes_of(work->stamp) * segments, call.type, gridDim.x,
                    stripe);
    }
  });
}

}  // namespace tutti::cuda
