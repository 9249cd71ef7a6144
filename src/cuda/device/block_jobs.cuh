// Bulk jobs that whole blocks do on buffers which they all reach, and the loops that carry them
// out.
//
// Whatever decides on the jobs writes them to shared memory and returns. The loops then have all
// of a thread's registers, which they need for loads in flight. Each is out of line, or the
// compiler would work out every loop's constants up front and spill them.
#pragma once

#include "cuda/device/accumulator.cuh"
#include "cuda/device/block_copy.cuh"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

// Combines the sources in order and writes all targets. A target may be one of the sources.
struct Job {
  Fan fan;
  Alignment alignment;
  Finish finish;
  uint8_t counter;  // Which of the share's claims it uses, if it is a copy.

  __device__ static Job of(const Fan& fan, Finish finish) {
    Job job{fan, Alignment::of(fan), finish, 0};
    if (job.copies() && fan.targets.count == 1 && fan.targets[0] == fan.sources[0]) {
      job.fan.bytes = 0;
    }
    return job;
  }
  __device__ Share share_of(Share all) const {
    if (all.claims != nullptr) all.claims += counter;
    return all;
  }
  __device__ bool copies() const { return fan.sources.count == 1 && finish != Finish::Scale; }
};

struct JobList {
  Arithmetic arithmetic;
  Share share;
  int job_count;
  Job jobs[2 * kMaxRanks];
};

// What a block does after it has planned.
enum class Next { Move, Leave, Fail };

// The thread keeps kRows times kBatch loads in flight, which is what hides a link's latency.
template <typename Format, typename Raw, int kRows, int kBatch>
__device__ __forceinline__ void reduce_rows(const JobList& list, const Job& job, size_t at,
                                            int rows) {
  using Wide = typename Format::Wide;
  const Fan& fan = job.fan;
  const ReduceOp op = list.arithmetic.op;
  const float weight = weight_of_inputs(list.arithmetic);
  Accumulator<Format, Raw> sums[kRows];
#pragma unroll
  for (auto& sum : sums) sum.start(identity_of<Wide>(op));
#pragma unroll 1
  for (int first = 0; first < fan.sources.count; first += kBatch) {
    const int count = fan.sources.count - first;
    Raw raw[kBatch][kRows]{};
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      load_rows(fan.sources[b < count ? first + b : first] + at, b < count ? rows : 0, raw[b]);
    }
    with_operator<Wide>(op, weight, [&](auto combine) {
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (b >= count) break;
#pragma unroll
        for (int row = 0; row < kRows; ++row) sums[row].add(raw[b][row], combine);
      }
    });
  }
  Raw results[kRows]{};
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row < rows) results[row] = sums[row].finish(job.finish, list.arithmetic);
  }
  store_rows(fan.targets, at, rows, results);
}

template <typename Format, typename Raw, int kRows, int kBatch>
__device__ __noinline__ void reduce_range(const JobList& list, const Job& job, ByteRange range) {
  for_each_tile<Raw, kRows>(range, list.share, [&](size_t at, int rows) {
    reduce_rows<Format, Raw, kRows, kBatch>(list, job, at, rows);
  });
}

template <typename Format>
__device__ __noinline__ void reduce_element(const JobList& list, const Job& job, size_t at) {
  reduce_rows<Format, typename Format::Bits, 1, 8>(list, job, at, 1);
}

// Where all sources are loaded at once, no sum is kept while loads are in flight. That leaves the
// registers for more of them.
template <typename Format, int kRows, int kMostSources, bool kAverages = false>
__device__ __noinline__ void add_few(const JobList& list, const Job& job) {
  const Fan& fan = job.fan;
  const int count = fan.sources.count;
  for_each_tile<uint4, kRows>(job.alignment.middle, list.share, [&](size_t at, int rows) {
    uint4 raw[kMostSources][kRows]{};
#pragma unroll
    for (int source = 0; source < kMostSources; ++source) {
      if (source < count) load_rows(fan.sources[source] + at, rows, raw[source]);
    }
    const auto add_rows = [&](auto weigh, Finish finish) {
    // Backwards, or the compiler adds the first row before it has issued the last loads.
#pragma unroll
      for (int row = kRows - 1; row >= 0; --row) {
        if (row >= rows) continue;
        Accumulator<Format, uint4> sum;
        sum.start({});
        sum.add(raw[0][row], [&](float, float first) { return weigh(first); });
#pragma unroll
        for (int source = 1; source < kMostSources; ++source) {
          if (source < count)
            sum.add(raw[source][row], [&](float a, float b) { return a + weigh(b); });
        }
        raw[0][row] = sum.finish(finish, list.arithmetic);
      }
    };
    if constexpr (kAverages) {
      add_rows([weight = weight_of_inputs(list.arithmetic)](float term) { return term * weight; },
               Finish::Divide);
    } else {
      add_rows([](float term) { return term; }, Finish::Keep);
    }
    store_rows(fan.targets, at, rows, raw[0]);
  });
}

template <typename Format>
__device__ __forceinline__ void reduce_vectors(const JobList& list, const Job& job) {
  constexpr size_t kWidth = sizeof(typename Format::Bits);
  // The sums that models train with get the most code.
  if constexpr (Format::kIsFloat && (kWidth == 2 || kWidth == 4)) {
    const int sources = job.fan.sources.count;
    const ReduceOp op = list.arithmetic.op;
    if (op == ReduceOp::Avg && job.finish == Finish::Divide && sources > 1 && sources <= 8) {
      return sources <= 4 ? add_few<Format, 4, 4, true>(list, job)
                          : add_few<Format, 2, 8, true>(list, job);
    }
    if (sources > 1 && (op == ReduceOp::Sum || op == ReduceOp::PreMulSum)) {
      if (sources == 2) return add_few<Format, 8, 2>(list, job);
      if (sources <= 4) return add_few<Format, 5, 4>(list, job);
      if (sources <= 8) return add_few<Format, 2, 8>(list, job);
    }
  }
  // Narrow elements take more registers once they are widened.
  constexpr int kRows = kWidth == 1 ? 1 : 4;
  constexpr int kBatch = kWidth == 1 || std::is_same_v<Format, Float32Format> ? 4 : 2;
  reduce_range<Format, uint4, kRows, kBatch>(list, job, job.alignment.middle);
}

template <typename Format>
__device__ __forceinline__ void reduce(const JobList& list, const Job& job) {
  using Bits = typename Format::Bits;
  if (job.alignment.width != sizeof(uint4)) {
    return reduce_range<Format, Bits, 8, 2>(list, job, {0, job.fan.bytes});
  }
  const size_t at = edge_element(job.fan, job.alignment.middle, list.share, sizeof(Bits));
  if (at != job.fan.bytes) reduce_element<Format>(list, job, at);
  __syncwarp();
  reduce_vectors<Format>(list, job);
}

static __device__ __noinline__ void copy_job(const JobList& list, const Job& job) {
  copy(job.fan, job.alignment, job.share_of(list.share));
}

static __device__ __noinline__ void carry_out(const JobList& list) {
  assume_shared(&list);
#pragma unroll 1
  for (int index = 0; index < list.job_count; ++index) {
    const Job& job = list.jobs[index];
    if (job.fan.bytes == 0) continue;
    if (job.copies()) {
      copy_job(list, job);
    } else {
      with_format(list.arithmetic.type,
                  [&]<typename Format>(Format) { reduce<Format>(list, job); });
    }
  }
}

}  // namespace tutti::cuda
