// The data of a small collective among a few ranks that all have peer access. It copies, or sums
// float32, float16 or bfloat16. Such a call's time goes to its instructions, and with the ranks
// unrolled it needs a fraction of Exchange's. The lines are the same.
#pragma once

#include "cuda/device/channel.cuh"
#include "cuda/device/collective.cuh"
#include "cuda/device/lines.cuh"

namespace tutti::cuda {

// Each instance is for more than half its number of ranks.
template <int kRanks, bool kIsAllReduce>
class FewExchange {
 public:
  static constexpr int kMostRanks = kRanks;
  using Lines = ThreadLines<kIsAllReduce ? Fit::Even : Fit::Whole>;
  using Channel = OneShotChannel<true>;

  __device__ static Lines lines_of(const Work& work, uint32_t seat) {
    const StampFields call = fields_of(work.stamp);
    const bool reduces = kIsAllReduce || pattern_of(call.kind).reduces;
    const uint32_t width = !reduces ? 1 : call.type == DataType::Float32 ? 4 : 2;
    return {seat, work.warps, uint32_t(call.count) * width};
  }

  __device__ FewExchange(const Rank& rank, const Channel& channel, int call,
                         const Collection& collection, const Lines& lines)
      : rank_(rank),
        channel_(channel),
        call_(call),
        work_(collection.work),
        pattern_(kIsAllReduce ? pattern_of(Collective::AllReduce) : collection.pattern),
        root_(collection.call.root),
        type_(collection.call.type),
        lines_(lines) {}

  __device__ void send(bool poisoned) {
    if (!pattern_.gives(rank_.index, root_)) return;
#pragma unroll 1
    for (uint32_t line = lines_.first(); lines_.has(line); line = lines_.after(line)) {
      uint64_t values[kRanks];
      uint64_t own = 0;
      if (pattern_.scatters) {
        own = load_own(line);
        for_each_rank([&](int peer) { values[peer] = is_peer(peer) ? load(peer, line) : 0; });
      } else {
        own = lines_.take(work_.input, line);
        for_each_rank([&](int peer) { values[peer] = own; });
      }
      if (line == lines_.first()) first_value_ = own;
      Line* const first_place = channel_.line_to(0, call_, line);
      for_each_rank([&](int peer) {
        store_line_if(is_peer(peer) && pattern_.gets(peer, root_) && !poisoned,
                      first_place + peer * mailbox_lines(), Line::of(values[peer], flag()));
      });
    }
  }

  __device__ bool receive() const {
    if (!pattern_.gets(rank_.index, root_)) return true;
#pragma unroll 1
    for (uint32_t line = lines_.first(); lines_.has(line); line = lines_.after(line)) {
      const bool needs_load = line != lines_.first() && pattern_.gives(rank_.index, root_);
      const Line own = Line::of(needs_load ? load_own(line) : first_value_, flag());
      if (!(pattern_.root_gives ? receive_from_root(line, own) : receive_from_all(line, own))) {
        return false;
      }
    }
    return true;
  }

 private:
  __device__ uint32_t flag() const { return channel_.flag(call_); }

  template <typename Visit>
  __device__ __forceinline__ static void for_each_rank(Visit&& visit) {
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) visit(rank);
  }

  __device__ bool exists(int rank) const { return rank <= kRanks / 2 || rank < rank_.ranks(); }
  __device__ bool is_peer(int rank) const { return exists(rank) && rank != rank_.index; }
  __device__ size_t mailbox_lines() const {
    return rank_.view.geometry.mailbox_bytes / sizeof(Line);
  }

  __device__ uint64_t load(int segment, uint32_t line) const {
    return lines_.load(work_.input, segment, line);
  }
  __device__ uint64_t load_own(uint32_t line) const {
    return load(pattern_.input_segment_for(rank_.index), line);
  }
  __device__ void store(int segment, uint32_t line, uint64_t value) const {
    lines_.store(work_.output, segment, line, value);
  }

  // `look` loads the lines, and says whether all have come. Each line starts as `own`, and does so
  // again after the slow path, which then has their registers.
  template <int kCount, typename Look>
  __device__ __forceinline__ bool poll(uint32_t line, Line own, Line (&seen)[kCount],
                                       Look&& look) const {
    do {
#pragma unroll
      for (Line& one : seen) one = own;
#pragma unroll 1
      for (uint32_t polls = 0; polls < kPollsPerCheck; ++polls) {
        if (look()) return true;
      }
    } while (!Channel::gives_up_on_line(channel_, call_, line));
    return false;
  }

  __device__ __forceinline__ bool receive_from_root(uint32_t line, Line own) const {
    const Line* const place = channel_.line_from(root_, call_, line);
    Line seen[1];
    const bool has_come = poll(line, own, seen, [&] {
      load_line_if(rank_.index != root_, place, seen[0]);
      return seen[0].has(flag());
    });
    if (has_come) store(0, line, seen[0].value());
    return has_come;
  }

  __device__ __forceinline__ bool receive_from_all(uint32_t line, Line own) const {
    const Line* const first_place = channel_.line_from(0, call_, line);
    Line seen[kRanks];
    const bool have_come = poll(line, own, seen, [&] {
      for_each_rank([&](int peer) {
        load_line_if(is_peer(peer), first_place + peer * rank_.view.geometry.ring_lines,
                     seen[peer]);
      });
      bool arrived = true;
      for_each_rank([&](int rank) { arrived &= seen[rank].has(flag()); });
      return arrived;
    });
    if (!have_come) return false;
    if (pattern_.reduces) {
      store(0, line,
            type_ == DataType::Float32    ? sum<Float32Format>(seen)
            : type_ == DataType::Bfloat16 ? sum<Bfloat16Format>(seen)
                                          : sum<Float16Format>(seen));
    } else {
      for_each_rank([&](int rank) {
        if (exists(rank)) store(rank, line, seen[rank].value());
      });
    }
    return true;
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
  int call_;
  const Work& work_;
  Pattern pattern_;
  int root_;
  DataType type_;
  Lines lines_;
  uint64_t first_value_ = 0;
};

}  // namespace tutti::cuda
