// A plan of bulk moves, and the loops that carry it out.
//
// Whatever decides on the moves writes them to shared memory and returns. The loops then have all
// of a thread's registers, which they need for loads in flight. Each is out of line, or the
// compiler would work out every loop's constants up front and spill them.
#pragma once

#include "cuda/device/accumulator.cuh"
#include "cuda/device/copy.cuh"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

// Combines the sources in order and writes all targets. A target may be one of the sources.
struct Job {
  Fan fan;
  Alignment alignment;
  Finish finish;
  uint8_t counter;  // Which of the plan's claims it uses, if it is a copy.
  bool runs_alone;  // The block meets before and after it.

  __device__ static Job of(const Fan& fan, Finish finish) {
    Job job{fan, Alignment::of(fan), finish, 0, false};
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

struct Plan {
  Arithmetic arithmetic;
  Share share;
  int job_count;
  Job jobs[2 * kMaxPhaseSteps];
};

// What a block does after it has planned.
enum class Next { Move, Leave, Fail };

// The thread keeps kRows times kBatch loads in flight, which is what hides a link's latency.
template <typename Format, typename Raw, int kRows, int kBatch>
__device__ __forceinline__ void reduce_rows(const Plan& plan, const Job& job, size_t at, int rows) {
  using Wide = typename Format::Wide;
  const Fan& fan = job.fan;
  const ReduceOp op = plan.arithmetic.op;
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
    with_operator<Wide>(op, [&](auto combine) {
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
    if (row < rows) results[row] = sums[row].finish(job.finish, plan.arithmetic);
  }
  store_rows(fan.targets, at, rows, results);
}

template <typename Format, typename Raw, int kRows, int kBatch>
__device__ __noinline__ void reduce_range(const Plan& plan, const Job& job, ByteRange range) {
  for_each_tile<Raw, kRows>(range, plan.share, [&](size_t at, int rows) {
    reduce_rows<Format, Raw, kRows, kBatch>(plan, job, at, rows);
  });
}

template <typename Format>
__device__ __noinline__ void reduce_element(const Plan& plan, const Job& job, size_t at) {
  reduce_rows<Format, typename Format::Bits, 1, 8>(plan, job, at, 1);
}

// Where all sources are loaded at once, no sum is kept while loads are in flight. That leaves the
// registers for more of them.
template <typename Format, int kRows, int kMostSources>
__device__ __noinline__ void add_few(const Plan& plan, const Job& job) {
  const Fan& fan = job.fan;
  const int count = kMostSources == 2 ? 2 : fan.sources.count;
  for_each_tile<uint4, kRows>(job.alignment.middle, plan.share, [&](size_t at, int rows) {
    uint4 raw[kMostSources][kRows]{};
#pragma unroll
    for (int source = 0; source < kMostSources; ++source) {
      if (source < count) load_rows(fan.sources[source] + at, rows, raw[source]);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row >= rows) break;
      Accumulator<Format, uint4> sum;
      sum.start({});
      sum.add(raw[0][row], [](float, float first) { return first; });
#pragma unroll
      for (int source = 1; source < kMostSources; ++source) {
        if (source < count) sum.add(raw[source][row], [](float a, float b) { return a + b; });
      }
      raw[0][row] = job.finish == Finish::Divide ? sum.finish(Finish::Divide, plan.arithmetic)
                                                 : sum.finish(Finish::Keep, {});
    }
    store_rows(fan.targets, at, rows, raw[0]);
  });
}

template <typename Format>
__device__ __forceinline__ void reduce_vectors(const Plan& plan, const Job& job) {
  constexpr size_t kWidth = sizeof(typename Format::Bits);
  // The sums that models train with get the most code.
  if constexpr (Format::kIsFloat && (kWidth == 2 || kWidth == 4)) {
    const int sources = job.fan.sources.count;
    const ReduceOp op = plan.arithmetic.op;
    if (sources > 1 && (op == ReduceOp::Sum || op == ReduceOp::Avg || op == ReduceOp::PreMulSum)) {
      if (sources == 2) return add_few<Format, 8, 2>(plan, job);
      if (sources <= 4) return add_few<Format, 5, 4>(plan, job);
      if (sources <= 8) return add_few<Format, 2, 8>(plan, job);
    }
  }
  // Narrow elements take more registers once they are widened.
  constexpr int kRows = kWidth == 1 ? 1 : 4;
  constexpr int kBatch = kWidth == 1 || std::is_same_v<Format, Float32Format> ? 4 : 2;
  reduce_range<Format, uint4, kRows, kBatch>(plan, job, job.alignment.middle);
}

template <typename Format>
__device__ __forceinline__ void reduce(const Plan& plan, const Job& job) {
  using Bits = typename Format::Bits;
  if (job.alignment.width != sizeof(uint4)) {
    return reduce_range<Format, Bits, 8, 2>(plan, job, {0, job.fan.bytes});
  }
  const size_t at = edge_element(job.fan, job.alignment.middle, plan.share, sizeof(Bits));
  if (at != job.fan.bytes) reduce_element<Format>(plan, job, at);
  __syncwarp();
  reduce_vectors<Format>(plan, job);
}

static __device__ __noinline__ void copy_job(const Plan& plan, const Job& job) {
  copy<12>(job.fan, job.alignment, job.share_of(plan.share));
}

__device__ __forceinline__ void carry_out(const Plan& plan) {
#pragma unroll 1
  for (int index = 0; index < plan.job_count; ++index) {
    const Job& job = plan.jobs[index];
    if (job.fan.bytes == 0) continue;
    if (job.runs_alone) __syncthreads();
    if (job.copies()) {
      copy_job(plan, job);
    } else {
      with_format(plan.arithmetic.type,
                  [&]<typename Format>(Format) { reduce<Format>(plan, job); });
    }
    if (job.runs_alone) __syncthreads();
  }
}

}  // namespace tutti::cuda
