// One rank inside a kernel: where its memory is, how it waits, and how it gives up.
#pragma once

#include "cuda/device/memory_order.cuh"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

// A waiting thread looks at the abort word after this many polls, about a third of a millisecond.
inline constexpr uint32_t kPollsPerCheck = 1024;

struct Rank {
  const View& view;
  int index;

  __device__ int ranks() const { return view.geometry.ranks; }
  __device__ State& state() const {
    return *reinterpret_cast<State*>(view.states + index * kStateBytes);
  }
  __device__ RankBoard& board() const { return view.board->ranks[index]; }

  template <typename T>
  __device__ T* in_mailbox(int owner, uint32_t offset) const {
    return reinterpret_cast<T*>(view.mailboxes + size_t(owner) * view.geometry.mailbox_bytes +
                                offset);
  }
  __device__ std::byte* staging(int owner) const {
    return view.staging + size_t(owner) * view.geometry.staging_bytes;
  }
  // The owner's staging for messages between it and `other`, one of which is this rank.
  __device__ std::byte* staging_between(int owner, int other) const {
    const int peer = owner == index ? other : owner;
    if (!view.has_direct_pairs || (state().direct.peers >> peer & 1) == 0) return staging(owner);
    return state().direct.staging + size_t(owner) * view.geometry.staging_bytes;
  }
  __device__ Header& header(int owner, uint32_t row, int from) const {
    return in_mailbox<Header>(owner, view.geometry.headers_at)[row * ranks() + from];
  }

  __device__ const uint32_t& poison_word() const { return *in_mailbox<uint32_t>(index, 0); }
  __device__ uint32_t poison() const { return load_relaxed(poison_word()); }

  // Before a rank touches a peer's user buffer it borrows it: it sets this word, makes a full
  // fence, and finds its own poison clear. A failing rank does the mirror image in give_up_block.
  __device__ void set_loan(int owner, int channel, bool borrowed) const {
    store_relaxed(in_mailbox<uint32_t>(owner, kLoansAt)[channel * ranks() + index], borrowed);
  }

  // Where `peer` finds one of this rank's buffers, or 0 if it cannot reach it.
  __device__ uint64_t address_for(int peer, const std::byte* buffer, int region) const {
    if (buffer == nullptr) return region == kUnreachable ? 0 : 1;  // Unused: nothing to reach.
    if (region < 0) return region == kSameAddress ? uintptr_t(buffer) : 0;
    // A graph may be replayed after its buffer was deregistered.
    const Region& entry = state().regions[region];
    const uint64_t offset = uintptr_t(buffer) - entry.base;
    return offset < entry.bytes ? entry.base_for[peer] + offset : 0;
  }
};

// One thread of each of `blocks` calls this. It is true for the last, which sees all their work.
__device__ inline bool finishes_last(const Rank& lead, uint32_t blocks, bool system_scope) {
  fence(system_scope);
  if (atomicInc(&lead.state().finished_blocks, blocks - 1) != blocks - 1) return false;
  fence(system_scope);
  return true;
}

__device__ inline bool finishes_launch(const Rank& lead) {
  return finishes_last(lead, gridDim.x * gridDim.y, false);
}

// What a wait is for.
struct Occasion {
  Stamp stamp;
  Collective kind;
  uint64_t message = 0;  // The number of a Send or Recv.
  int calls_back = 0;    // How many later collectives have been counted already.

  __device__ uint64_t call_number(const Rank& rank) const {
    if (message != 0) return message;
    const uint64_t delegated = rank.view.gated ? load_relaxed(rank.view.board->delegated_calls) : 0;
    return load_relaxed(rank.state().calls) + delegated - calls_back;
  }
};

static __device__ __noinline__ void note_wait(Rank rank, Occasion occasion) {
  WaitNote& note = rank.board().wait;
  store_relaxed(note.call_number, occasion.call_number(rank));
  store_relaxed(note.stamp, occasion.stamp);
  store_relaxed(note.kind, occasion.kind);
  store_relaxed(note.id,
                load_relaxed(rank.state().calls) + load_relaxed(rank.state().transfer_groups));
}

__device__ inline bool has_failed(const Rank& rank) {
  return rank.poison() != 0 || load_relaxed(rank.board().failed) != 0;
}

// The slow path of a wait: tells the CPU who is absent, and says whether to stop waiting.
static __device__ __noinline__ bool should_give_up(Rank rank, Occasion occasion, int peer) {
  if (has_failed(rank)) return true;
  note_wait(rank, occasion);
  fence(true);  // The CPU reads the note once it sees the mark.
  store_relaxed(rank.board().absent[peer], 1);
  return false;
}

static __device__ __noinline__ void report_mismatch(Rank rank, Occasion occasion, int peer,
                                                    Stamp peer_stamp) {
  if (atomicExch(&rank.state().reported, 1) != 0) return;
  MismatchNote& note = rank.board().mismatch;
  store_relaxed(note.call_number, occasion.call_number(rank));
  store_relaxed(note.stamp, occasion.stamp);
  store_relaxed(note.peer_stamp, peer_stamp);
  store_relaxed(note.peer, peer);
  fence(true);
  store_relaxed(note.written, 1);
  fence(true);  // Whoever sees the failure finds its reason.
  store_relaxed(rank.board().failed, 1);
}

template <typename Ready>
__device__ __forceinline__ bool wait_for(const Rank& rank, const Occasion& occasion, int peer,
                                         Ready&& ready) {
  for (uint32_t polls = 1; !ready(); ++polls) {
    if (polls % kPollsPerCheck == 0 && should_give_up(rank, occasion, peer)) return false;
  }
  return true;
}

// Another stamp counts as no answer. One block, the one that `reports`, turns it into a failure.
__device__ __forceinline__ bool wait_for_stamp(const Rank& rank, const Occasion& occasion, int peer,
                                               const Line* place, uint32_t flag, bool reports) {
  for (uint32_t polls = 1;; ++polls) {
    const Line line = load_line(place);
    if (line.has(flag) && stamps_agree(Stamp{line.value()}, occasion.stamp)) return true;
    if (polls % kPollsPerCheck != 0) continue;
    if (reports && line.has(flag)) report_mismatch(rank, occasion, peer, Stamp{line.value()});
    if (should_give_up(rank, occasion, peer)) return false;
  }
}

// The whole block calls this when its work fails. It fails every rank's later work, and returns
// once no peer is using this rank's buffers. The result says whether the block may still write
// them.
static __device__ __noinline__ bool give_up_block(Rank rank) {
  // A borrower is a running kernel that never waits, unless its process has died.
  constexpr uint64_t kLoanPatience = 300'000'000;
  if (threadIdx.x == 0) {
    store_relaxed(rank.view.board->tripped, 1);
    for (Gate& gate : rank.board().gates) store_relaxed(gate.forced, 1);
    fence(true);
  }
  __syncthreads();
  for (int peer = int(threadIdx.x); peer < rank.ranks(); peer += int(blockDim.x)) {
    store_relaxed(*rank.in_mailbox<uint32_t>(peer, 0), 1);
  }
  __syncthreads();
  full_fence(true);
  const uint64_t deadline = nanoseconds() + kLoanPatience;
  const uint32_t* loans = rank.in_mailbox<uint32_t>(rank.index, kLoansAt);
  uint32_t& written_off = rank.state().loans_written_off;
  const int loan_count = rank.view.geometry.channels * rank.ranks();
  for (int i = int(threadIdx.x); i < loan_count; i += int(blockDim.x)) {
    while (load_acquire(loans[i]) != 0 && load_relaxed(written_off) == 0) {
      if (nanoseconds() > deadline) store_relaxed(written_off, 1);
    }
  }
  const bool abandoned = threadIdx.x == 0 && load_relaxed(rank.board().abandoned) != 0;
  return __syncthreads_or(int(abandoned)) == 0;
}

// Block `block` of `blocks` fills its stripe.
static __device__ __noinline__ void fill_with_nan(std::byte* buffer, size_t bytes, uint32_t blocks,
                                                  uint32_t block) {
  const ByteRange stripe = part_of(bytes, blocks, block);
  std::byte* const start = buffer + stripe.offset;
  const size_t vectors = uintptr_t(start) % sizeof(uint4) == 0 ? stripe.bytes / sizeof(uint4) : 0;
  for (size_t i = threadIdx.x; i < vectors; i += blockDim.x) {
    reinterpret_cast<uint4*>(start)[i] = {~0U, ~0U, ~0U, ~0U};
  }
  for (size_t i = vectors * sizeof(uint4) + threadIdx.x; i < stripe.bytes; i += blockDim.x) {
    start[i] = std::byte{kNanByte};
  }
}

}  // namespace tutti::cuda
