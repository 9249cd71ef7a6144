#include "cuda/submit/launch_bias.h"

#include <algorithm>

#include "cuda/submit/launch_alone.h"

namespace tutti::cuda {

void launch_bias(GpuExecutor& executor, const Call& call) {
  constexpr size_t kBytesPerBlock = size_t{32} << 10;
  auto* const stream = static_cast<driver::Stream>(call.stream);
  const Context& context = executor.context();
  AddBias job{&executor.encoder().view().board->ranks[executor.island().rank()],
              static_cast<std::byte*>(call.output),
              static_cast<const std::byte*>(call.bias),
              call.segment_bytes(),
              call.type,
              call.bias_op()};
  const size_t blocks =
      std::min(divide_up(job.bytes, kBytesPerBlock), size_t(context.multiprocessors()));
  launch_alone(executor, stream, [&](bool /*is_captured*/) {
    context.launch(Kernel::AddBias, {uint32_t(blocks), 1, kBlockThreads, false}, &job, stream);
  });
}

}  // namespace tutti::cuda
