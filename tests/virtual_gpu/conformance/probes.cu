#include "cuda/device/conversions.cuh"
#include "cuda/device/memory_order.cuh"
#include "virtual_gpu/conformance/probes.h"

namespace tutti::probes {
namespace {

using cuda::Line;

__device__ void write_message(const Relay& relay, uint32_t round) {
  if (relay.way == Relay::WholeLines) {
    __syncwarp();
    return cuda::store_line(static_cast<Line*>(relay.message) + threadIdx.x,
                            {round, round, round, round});
  }
  __stcg(static_cast<uint4*>(relay.message) + threadIdx.x, uint4{round, round, round, round});
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (relay.fence != Relay::None) cuda::fence(relay.fence == Relay::SystemScope);
  cuda::store_relaxed(*relay.posted, round);
}

__device__ Line read_message(const Relay& relay, uint32_t round) {
  if (relay.way == Relay::Flag) {
    while (cuda::load_acquire(*relay.posted, relay.reads_at_system_scope) != round) continue;
  }
  Line line{};
  do {
    __syncwarp();
    line = cuda::load_line(static_cast<Line*>(relay.message) + threadIdx.x);
  } while (relay.way == Relay::WholeLines &&
           __any_sync(~0U, int(threadIdx.x % 8 == 7 && line.high_flag != round)) != 0);
  return line;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(1024)
    probe_vocabulary(const __grid_constant__ Vocabulary job) {
  __shared__ uint32_t fixed[1024];
  extern __shared__ uint32_t sized[];
  const uint32_t threads = blockDim.x * blockDim.y;
  const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x;
  const uint32_t at = (blockIdx.y * gridDim.x + blockIdx.x) * threads + thread;
  const uint32_t word = __ldg(job.input + at);
  fixed[thread] = word;
  sized[thread] = ~word;

  Findings& found = job.findings[at];
  found.votes = __syncthreads_count(int(word & 1)) + 10000 * __syncthreads_and(int(word != 0)) +
                20000 * __syncthreads_or(int(word == 0));
  found.from_static = fixed[(thread + 33) % threads];
  found.from_dynamic = sized[threads - 1 - thread];
  found.ballot = __ballot_sync(~0U, int(word & 2));
  found.all_and_any =
      __all_sync(~0U, int(word % 64 != 0)) + 2 * __any_sync(~0U, int(word % 64 == 1));
  found.third = __shfl_sync(~0U, word, 3, 8);
  found.below = __shfl_up_sync(~0U, word, 2, 8);
  found.above = __shfl_down_sync(~0U, word, 3, 8);
  found.opposite = __shfl_xor_sync(~0U, word, 7, 8);

  const uint32_t other = found.opposite;
  found.high_product = __umulhi(word, other);
  found.bit_counts = __clz(int(word)) + 100 * __ffs(int(word)) + 10000 * __popc(word);
  found.shifted = __funnelshift_r(word, other, thread);
  found.permuted = __byte_perm(word, other, 0x5270);
  found.halved = cuda::half_from_float(cuda::float_from_half(uint16_t(word)));
  found.larger = __float_as_uint(fmax(__uint_as_float(word << 31), __uint_as_float(other << 31)));
  found.smaller = __float_as_uint(fmin(__uint_as_float(word << 31), __uint_as_float(other << 31)));

  atomicAdd(&job.totals->sum, word);
  atomicOr(&job.totals->either, word & other & 0xff00ff);
  atomicMax(&job.totals->largest, word);
  atomicInc(&job.totals->wrapped, 6);
}

extern "C" __global__ void probe_store(const __grid_constant__ Store job) {
  if (job.traps) __trap();
  *job.place = job.value;
}

extern "C" __global__ void __launch_bounds__(1024, 2)
    probe_meeting(const __grid_constant__ Meeting job) {
  if (threadIdx.x == 0) {
    atomicAdd(job.count, 1);
    while (cuda::load_relaxed(*job.count) < gridDim.x) continue;
  }
  __syncthreads();
}

extern "C" __global__ void probe_relay(const __grid_constant__ Relay relay) {
  for (uint32_t round = 1; round <= relay.rounds; ++round) {
    if (relay.writes) {
      write_message(relay, round);
      while (cuda::load_acquire(*relay.taken, true) != round) continue;
      continue;
    }
    const Line line = read_message(relay, round);
    if (line.low != round || line.high != round) atomicAdd(relay.stale, 1);
    __syncthreads();
    if (threadIdx.x != 0) continue;
    cuda::fence(true);
    cuda::store_relaxed(*relay.taken, round);
  }
}

}  // namespace tutti::probes
