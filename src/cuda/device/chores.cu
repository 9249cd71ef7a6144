// Small kernels that move no data between ranks.
#include "cuda/device/accumulator.cuh"
#include "cuda/device/failure.cuh"

namespace tutti::cuda {

// The whole grid takes bytes `begin` to `end`, a Raw at a time.
template <typename Format, typename Raw>
__device__ void add_bias(const AddBias& job, size_t begin, size_t end) {
  using Wide = typename Format::Wide;
  const size_t first = begin + (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * sizeof(Raw);
  with_operator<Wide>(job.op, 1.0F, [&](auto combine) {
    for (size_t at = first; at < end; at += size_t(gridDim.x) * blockDim.x * sizeof(Raw)) {
      Raw& output = *reinterpret_cast<Raw*>(job.output + at);
      Accumulator<Format, Raw> result;
      result.start(identity_of<Wide>(job.op));
      result.add(output, combine);
      result.add(*reinterpret_cast<const Raw*>(job.bias + at), combine);
      output = result.finish(Finish::Keep, {});
    }
  });
}

extern "C" __global__ void tutti_add_bias(const __grid_constant__ AddBias argument) {
  const auto& job = TUTTI_IN_PLACE(argument);
  if (job.board == nullptr) return;
  if (__syncthreads_or(int(threadIdx.x == 0 && load_relaxed(job.board->abandoned) != 0)) != 0)
    return;
  const bool is_aligned = (uintptr_t(job.output) | uintptr_t(job.bias)) % sizeof(uint64_t) == 0;
  const size_t in_words = is_aligned ? job.bytes - job.bytes % sizeof(uint64_t) : 0;
  with_format(job.type, [&]<typename Format>(Format) {
    add_bias<Format, uint64_t>(job, 0, in_words);
    add_bias<Format, typename Format::Bits>(job, in_words, job.bytes);
  });
}

extern "C" __global__ void tutti_upload(const __grid_constant__ Upload argument) {
  const auto& upload = TUTTI_IN_PLACE(argument);
  for (uint32_t i = threadIdx.x; i < upload.count; i += blockDim.x) {
    upload.target[i] = upload.words[i];
  }
}

extern "C" __global__ void tutti_test_peers(const __grid_constant__ PeerTest argument) {
  const auto& test = TUTTI_IN_PLACE(argument);
  if (test.targets[threadIdx.x] == nullptr) return;
  store_relaxed(*test.targets[threadIdx.x], load_relaxed(*test.sources[threadIdx.x]));
  fence(true);
}

extern "C" __global__ void tutti_end_hold(const __grid_constant__ EndHold argument) {
  const auto& end = TUTTI_IN_PLACE(argument);
  if (end.traps) __trap();
  if (end.board == nullptr || load_relaxed(end.board->abandoned) != 0) return;
  fill_with_nan(end.output, end.bytes, end.type, gridDim.x, blockIdx.x);
}

}  // namespace tutti::cuda
