// The data of a small all-reduce that sums float32, float16 or bfloat16. Such a call's time goes to
// fetching instructions, and with its few ranks unrolled it needs a fraction of Exchange's. The
// lines are the same. All ranks must have peer access.
#pragma once

#include "cuda/device/channel.cuh"
#include "cuda/device/collective.cuh"
#include "cuda/device/lines.cuh"

namespace tutti::cuda {

template <int kRanks>
class SumExchange {
 public:
  static constexpr int kMostRanks = kRanks;
  using Channel = OneShotChannel<true>;

  __device__ SumExchange(const Rank& rank, const Channel& channel, const Collection& collection)
      : rank_(rank),
        channel_(channel),
        work_(collection.work),
        type_(collection.call.type),
        lines_(work_, uint32_t(collection.call.count) * (type_ == DataType::Float32 ? 4 : 2)) {
    lines_.preload(work_.input);
  }

  __device__ void send(bool poisoned) {
#pragma unroll 1
    for (uint32_t line = lines_.first(); lines_.has(line); line += blockDim.x) {
      const uint64_t value = lines_.take(work_.input, line);
      if (line < blockDim.x) first_value_ = value;
      Line* const first_place = channel_.lines_to(0) + line;
#pragma unroll
      for (int peer = 0; peer < kRanks; ++peer) {
        store_line_if(is_peer(peer) && !poisoned, first_place + peer * mailbox_lines(),
                      Line::of(value, channel_.flag()));
      }
    }
  }

  __device__ bool receive() const {
#pragma unroll 1
    for (uint32_t line = lines_.first(); lines_.has(line); line += blockDim.x) {
      const uint64_t own = line < blockDim.x ? first_value_ : lines_.load(work_.input, 0, line);
      Line seen[kRanks];
      if (!poll(line, own, seen)) return false;
      lines_.store(work_.output, 0, line,
                   type_ == DataType::Float32    ? sum<Float32Format>(seen)
                   : type_ == DataType::Bfloat16 ? sum<Bfloat16Format>(seen)
                                                 : sum<Float16Format>(seen));
    }
    return true;
  }

 private:
  __device__ bool exists(int rank) const { return rank <= kRanks / 2 || rank < rank_.ranks(); }
  __device__ bool is_peer(int rank) const { return exists(rank) && rank != rank_.index; }
  __device__ size_t mailbox_lines() const {
    return rank_.view.geometry.mailbox_bytes / sizeof(Line);
  }

  __device__ __forceinline__ bool poll(uint32_t line, uint64_t own, Line (&seen)[kRanks]) const {
    const Line* const first_place = channel_.lines_from(0) + line;
#pragma unroll
    for (Line& one : seen) one = Line::of(own, channel_.flag());
#pragma unroll 1
    for (uint32_t polls = 1;; ++polls) {
#pragma unroll
      for (int peer = 0; peer < kRanks; ++peer) {
        load_line_if(is_peer(peer), first_place + peer * rank_.view.geometry.lines_per_slot,
                     seen[peer]);
      }
      bool arrived = true;
#pragma unroll
      for (const Line& one : seen) arrived &= one.has(channel_.flag());
      if (arrived) return true;
      if (polls % kPollsPerCheck == 0 && gives_up_on_data(rank_)) return false;
    }
  }

  template <typename Format>
  __device__ __forceinline__ uint64_t sum(const Line (&seen)[kRanks]) const {
    Accumulator<Format, uint64_t> total;
    total.start({});
    total.add(seen[0].value(), [](float, float first) { return first; });
#pragma unroll
    for (int rank = 1; rank < kRanks; ++rank) {
      total.add(seen[rank].value(), [&](float a, float b) { return exists(rank) ? a + b : a; });
    }
    return total.finish(Finish::Keep, {});
  }

  const Rank& rank_;
  const Channel& channel_;
  const Work& work_;
  DataType type_;
  BlockLines lines_;
  uint64_t first_value_ = 0;
};

}  // namespace tutti::cuda
