// Small collectives in one exchange. Data travels in lines beside its flags, so there is no fence
// and no second trip. The last threads compare stamps, and have no data unless the block is full.
#include "cuda/device/channel.cuh"
#include "cuda/device/collective.cuh"

namespace tutti::cuda {
namespace {

constexpr int kLineBytes = sizeof(uint64_t);
constexpr int kLinesInFlight = 8;

__device__ __noinline__ uint64_t load_ragged(const std::byte* place, uint32_t bytes) {
  uint64_t value = 0;
#pragma unroll
  for (uint32_t i = 0; i < kLineBytes; ++i) {
    if (i < bytes) value |= uint64_t(place[i]) << 8 * i;
  }
  return value;
}

__device__ __noinline__ void store_ragged(std::byte* place, uint32_t bytes, uint64_t value) {
#pragma unroll 1
  for (uint32_t i = 0; i < bytes && i < kLineBytes; ++i) place[i] = std::byte(value >> 8 * i);
}

__device__ bool is_whole_line(const std::byte* place, uint32_t bytes_left) {
  return bytes_left >= kLineBytes && uintptr_t(place) % kLineBytes == 0;
}

__device__ uint64_t load_user(const std::byte* place, uint32_t bytes_left) {
  if (!is_whole_line(place, bytes_left)) return load_ragged(place, bytes_left);
  return __ldcg(reinterpret_cast<const uint64_t*>(place));
}

__device__ void store_user(std::byte* place, uint32_t bytes_left, uint64_t value) {
  if (!is_whole_line(place, bytes_left)) return store_ragged(place, bytes_left, value);
  __stcg(reinterpret_cast<uint64_t*>(place), value);
}

__device__ __noinline__ uint64_t scale_line(const Work& work, uint64_t value) {
  const Arithmetic arithmetic = Collection(work).arithmetic(1);
  return with_format(arithmetic.type, [&]<typename Format>(Format) {
    Accumulator<Format, uint64_t> product;
    product.start({});
    product.add(value, [](auto, auto element) { return element; });
    return product.finish(Finish::Scale, arithmetic);
  });
}

__device__ __noinline__ bool has_failed_slowly(Rank rank) { return has_failed(rank); }

// One thread's lines of one call.
class Exchange {
 public:
  __device__ Exchange(const Rank& rank, const Channel& channel, const Collection& collection)
      : rank_(rank), channel_(channel), collection_(collection) {
    const uint32_t block_bytes = collection.work.lines_per_block * kLineBytes;
    bytes_ = uint32_t(collection.segment_bytes);
    start_ = blockIdx.x * block_bytes;
    end_ = min(bytes_, start_ + block_bytes);
    // A warp that splits runs the kernel twice, in turns. So spare lanes repeat its first lane.
    first_line_ = offset(threadIdx.x) < end_ ? threadIdx.x : threadIdx.x & ~31U;
  }

  __device__ void send(bool poisoned) const {
    if (!collection_.gives()) return;
#pragma unroll 1
    for (uint32_t line = first_line_; offset(line) < end_; line += blockDim.x) {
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
    for (uint32_t line = first_line_; offset(line) < end_; line += blockDim.x) {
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
  __device__ uint32_t offset(uint32_t line) const { return start_ + line * kLineBytes; }

  __device__ uint64_t take(int segment, uint32_t line) const {
    const uint64_t value =
        load_user(collection_.work.input + segment * bytes_ + offset(line), bytes_ - offset(line));
    return collection_.scales() ? scale_line(collection_.work, value) : value;
  }

  __device__ void put(int segment, uint32_t line, uint64_t value) const {
    store_user(collection_.work.output + segment * bytes_ + offset(line), bytes_ - offset(line),
               value);
  }

  __device__ void post(int peer, uint32_t line, uint64_t value) const {
    store_line(channel_.lines(peer, rank_.index) + line, Line::of(value, channel_.flag()));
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
    const Line* lines = channel_.lines(rank_.index, first_peer) + line;
#pragma unroll 1
    for (uint32_t polls = 1;; ++polls) {
      Line seen[kLinesInFlight];
#pragma unroll
      for (int k = 0; k < kLinesInFlight; ++k) {
        seen[k] = Line::of(0, channel_.flag());
        if (k < count) seen[k] = load_line(lines + k * rank_.view.geometry.lines_per_slot);
      }
      bool arrived = true;
#pragma unroll
      for (int k = 0; k < kLinesInFlight; ++k) {
        arrived &= seen[k].has(channel_.flag());
        values[k] = seen[k].value();
      }
      if (arrived) return true;
      if (polls % kPollsPerCheck == 0 && has_failed_slowly(rank_)) return false;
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
    with_operator<Wide>(arithmetic.op, [&](auto combine) {
#pragma unroll 1
      for (int peer = 0; peer < rank_.ranks(); ++peer) {
        if (peer >= kLinesInFlight) {
          values[0] = load_line(channel_.lines(rank_.index, peer) + line).value();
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
  const Collection& collection_;
  uint32_t bytes_, start_, end_, first_line_;
};

__device__ __noinline__ void fail_calls(Rank rank, const Work* works, int calls) {
  if (!give_up_block(rank)) return;
  for (const Work* work = works; work != works + calls; ++work) {
    if (blockIdx.x >= work->blocks) continue;
    Collection(*work).spoil_output(rank.ranks(), work->blocks, blockIdx.x);
  }
}

__device__ __forceinline__ void run_calls(const View& view, const Work* works, int calls) {
  if (view.is_warm_up()) return;
  const Rank rank{view, works->rank};
  follow_previous_kernel();
  Channel channel(rank);
  // Not looked at until the input has been loaded too, so the three loads overlap.
  const bool poisoned = rank.poison() != 0;
  const auto peer = int(blockDim.x - 1 - threadIdx.x);
  const bool compares = peer < rank.ranks();
  const auto stamp_threads = int(round_up(rank.ranks(), 32));
#pragma unroll 1
  for (int i = 0; i < calls; ++i) {
    if (blockIdx.x >= works[i].blocks) continue;
    const Collection collection(works[i]);
    const Exchange exchange(rank, channel, collection);
    const auto compare_stamps = [&] {
      bool agrees = !poisoned;
      if (compares && agrees) {
        channel.send_stamp(peer, works[i].stamp);
        if (peer == 0) channel.count_call();
        agrees = channel.wait_for_stamp(peer, collection.occasion());
      }
      if (stamp_threads == 32 && i == calls - 1) {
        __syncwarp();  // The last warp has now heard from every peer.
        let_next_kernel_start();
      }
      return agrees;
    };
    bool succeeded = !poisoned;
    // A branch of their own spares both kinds of warp the fetching of the other's instructions.
    if (peer < stamp_threads && (threadIdx.x & ~31U) >= works[i].lines_per_block) {
      succeeded = compare_stamps();
    } else {
      exchange.send(poisoned);
      __syncwarp();  // In place, no lane may write a line that another has yet to read.
      if (peer < stamp_threads) succeeded = compare_stamps();
      succeeded = succeeded && exchange.receive();
    }
    if (__syncthreads_and(int(succeeded)) == 0) return fail_calls(rank, works + i, calls - i);
    channel.advance();
  }
}

}  // namespace

// Large arguments slow a launch, so a lone call has a kernel of its own.
extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_one_shot(const __grid_constant__ Batch<1> batch) {
  run_calls(batch.view, batch.works, 1);
}

extern "C" __global__ void __launch_bounds__(kOneShotThreads, kBlocksPerMultiprocessor)
    tutti_one_shot_batch(const __grid_constant__ Batch<kBatchCapacity> batch) {
  run_calls(batch.view, batch.works + blockIdx.y * batch.calls, batch.calls);
}

}  // namespace tutti::cuda
