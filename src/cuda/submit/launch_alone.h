// For kernels that no other rank shares.
#pragma once

#include <bit>

#include "cuda/submit/executor.h"
#include "driver/launch_turn.h"

namespace tutti::cuda {

// Makes what `launch` puts in the stream the rank's next operation. It is told whether the stream
// is being captured.
template <typename Launch>
void launch_alone(GpuExecutor& executor, driver::Stream stream, Launch&& launch) {
  const driver::ContextScope scope(executor.context().handle());
  const driver::Capture capture = driver::capture_of(stream);
  const bool needs_turn = !capture && std::popcount(executor.crew().members()) > 1;
  const driver::LaunchTurn turn =
      needs_turn ? driver::LaunchTurn(stream, true) : driver::LaunchTurn();
  executor.order().follow(stream, capture);
  launch(bool(capture));
  executor.order().mark(stream, capture);
}

}  // namespace tutti::cuda
