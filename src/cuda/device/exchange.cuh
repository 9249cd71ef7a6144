// The data of any small collective.
#pragma once

#include "cuda/device/channel.cuh"
#include "cuda/device/collective.cuh"
#include "cuda/device/lines.cuh"

namespace tutti::cuda {

inline constexpr int kLinesInFlight = 8;

static __device__ __noinline__ uint64_t scale_line(const Work& work, uint64_t value) {
  return scaled(value, Collection(work).arithmetic(1));
}

// One thread's lines of one call.
class Exchange {
 public:
  static constexpr int kMostRanks = kMaxRanks;
  using Lines = ThreadLines<Fit::Any>;
  using Channel = OneShotChannel<false>;

  __device__ static Lines lines_of(const Work& work, uint32_t seat) {
    return {seat, work.warps, Collection(work).segment_bytes};
  }

  __device__ Exchange(const Rank& rank, const Channel& channel, int call,
                      const Collection& collection, const Lines& lines)
      : rank_(rank), channel_(channel), call_(call), collection_(collection), lines_(lines) {}

  __device__ void send(bool poisoned) const {
    if (!collection_.gives()) return;
#pragma unroll 1
    for (uint32_t line = lines_.first(); lines_.has(line); line = lines_.after(line)) {
      if (collection_.pattern.scatters) {
        scatter_line(line, poisoned);
        continue;
      }
      const uint64_t value = take(0, line);
      if (poisoned) return;
      const int first = collection_.first_getter();
#pragma unroll 1
      for (int peer = first; peer < first + collection_.getters(rank_.ranks()); ++peer) {
        post(peer, line, value);
      }
    }
  }

  __device__ bool receive() const {
    if (!collection_.gets()) return true;
    const bool reduces = collection_.pattern.reduces && rank_.ranks() > 1;
    const int first_giver = collection_.first_giver();
    const int givers = collection_.givers(rank_.ranks());
#pragma unroll 1
    for (uint32_t line = lines_.first(); lines_.has(line); line = lines_.after(line)) {
      // Backwards, so that the first givers' values are left in hand for the reduction.
      uint64_t values[kLinesInFlight]{};
#pragma unroll 1
      for (int k = (givers - 1) & -kLinesInFlight; k >= 0; k -= kLinesInFlight) {
        if (!poll(first_giver + k, givers - k, line, values)) return false;
        if (!reduces) put_copies(first_giver + k, givers - k, line, values);
      }
      if (!reduces) continue;
      put(0, line, with_format(collection_.call.type, [&]<typename Format>(Format) {
            return reduce<Format>(line, values);
          }));
    }
    return true;
  }

 private:
  __device__ uint32_t flag() const { return channel_.flag(call_); }

  __device__ uint64_t take(int segment, uint32_t line) const {
    const std::byte* const input = collection_.work.input;
    const uint64_t value =
        segment == 0 ? lines_.take(input, line) : lines_.load(input, segment, line);
    return collection_.scales() ? scale_line(collection_.work, value) : value;
  }

  __device__ void put(int segment, uint32_t line, uint64_t value) const {
    lines_.store(collection_.work.output, segment, line, value);
  }

  __device__ void post(int peer, uint32_t line, uint64_t value) const {
    store_line(channel_.line_to(peer, call_, line), Line::of(value, flag()));
  }

  __device__ void scatter_line(uint32_t line, bool poisoned) const {
    constexpr int kLoadsInFlight = 4;
#pragma unroll 1
    for (int first = 0; first < rank_.ranks(); first += kLoadsInFlight) {
      uint64_t values[kLoadsInFlight]{};
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (first + k < rank_.ranks()) values[k] = take(first + k, line);
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (first + k < rank_.ranks() && !poisoned) post(first + k, line, values[k]);
      }
    }
  }

  // Waits for one line from each of `count` peers, of which it takes at most kLinesInFlight.
  __device__ __forceinline__ bool poll(int first_peer, int count, uint32_t line,
                                       uint64_t (&values)[kLinesInFlight]) const {
#pragma unroll 1
    for (uint32_t polls = 1;; ++polls) {
      Line seen[kLinesInFlight];
#pragma unroll
      for (int k = 0; k < kLinesInFlight; ++k) {
        seen[k] = Line::of(0, flag());
        if (k < count) seen[k] = load_line(channel_.line_from(first_peer + k, call_, line));
      }
      bool arrived = true;
#pragma unroll
      for (int k = 0; k < kLinesInFlight; ++k) {
        arrived &= seen[k].has(flag());
        values[k] = seen[k].value();
      }
      if (arrived) return true;
      if (polls % kPollsPerCheck == 0 && Channel::gives_up_on_line(channel_, call_, line)) {
        return false;
      }
    }
  }

  __device__ __forceinline__ void put_copies(int first_peer, int count, uint32_t line,
                                             const uint64_t (&values)[kLinesInFlight]) const {
#pragma unroll
    for (int k = 0; k < kLinesInFlight; ++k) {
      if (k < count) put(collection_.pattern.output_segment_from(first_peer + k), line, values[k]);
    }
  }

  // A rolled loop, as a small kernel's time goes to fetching instructions.
  template <typename Format>
  __device__ __forceinline__ uint64_t reduce(uint32_t line,
                                             uint64_t (&values)[kLinesInFlight]) const {
    using Wide = typename Format::Wide;
    const Arithmetic arithmetic{collection_.call.type, collection_.call.op, rank_.ranks(), 0};
    Accumulator<Format, uint64_t> sum;
    sum.start(identity_of<Wide>(arithmetic.op));
    const float weight = weight_of_inputs(arithmetic);
    with_operator<Wide>(arithmetic.op, weight, [&](auto combine) {
#pragma unroll 1
      for (int peer = 0; peer < rank_.ranks(); ++peer) {
        if (peer >= kLinesInFlight) {
          values[0] = load_line(channel_.line_from(peer, call_, line)).value();
        }
        sum.add(values[0], combine);
#pragma unroll
        for (int k = 1; k < kLinesInFlight; ++k) values[k - 1] = values[k];
      }
    });
    return sum.finish(collection_.completing(), arithmetic);
  }

  const Rank& rank_;
  const Channel& channel_;
  int call_;
  const Collection& collection_;
  Lines lines_;
};

}  // namespace tutti::cuda
