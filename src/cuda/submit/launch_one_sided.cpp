#include "cuda/submit/launch_one_sided.h"

#include <algorithm>

#include "cuda/submit/launch_alone.h"

namespace tutti::cuda {
namespace {

constexpr size_t kPutBytesPerBlock = size_t{16} << 10;

// The steps of one launch run side by side, so none may depend on another.
bool may_join(const OneSidedBatch& batch, const OneSidedStep& step) noexcept {
  return batch.count < std::size(batch.steps) &&
         std::none_of(batch.steps, batch.steps + batch.count, [&](const OneSidedStep& earlier) {
           return earlier.peer == step.peer || earlier.peer == batch.rank ||
                  step.peer == batch.rank;
         });
}

OneSidedStep step_of(GpuExecutor& executor, const Call& call) noexcept {
  const bool is_put = call.kind == Collective::Send;
  const int own = executor.session().rank();
  const auto counts = [&](int at, int of) {
    return executor.team_memory().signal_counts(at, of, call.one_sided.signal);
  };
  return {.source = static_cast<std::byte*>(const_cast<void*>(call.input)),
          .target = static_cast<std::byte*>(call.output),
          .bytes = call.segment_bytes(),
          .own_count = is_put ? &counts(own, call.root)->sent : &counts(own, call.root)->taken,
          .arrived = is_put ? &counts(call.root, own)->arrived : &counts(own, call.root)->arrived,
          .signals = is_put ? 0 : uint32_t(call.one_sided.awaited_signals),
          .peer = executor.island().local(call.root)};
}

Grid grid_of_puts(const OneSidedBatch& batch, const Placement& placement) noexcept {
  const size_t most =
      std::ranges::max(std::span(batch.steps, batch.count), {}, &OneSidedStep::bytes).bytes;
  const size_t blocks =
      std::min(divide_up(most, kPutBytesPerBlock),
               size_t(placement.blocks * placement.threads / kBlockThreads) / batch.count);
  return {uint32_t(std::max<size_t>(blocks, 1)), batch.count, kBlockThreads, !placement.gated};
}

bool is_relayed(GpuExecutor& executor, const Call& call) noexcept {
  return !executor.maps_memory_of(call.root, executor.session().rank());
}

using Tasks = std::vector<const Task*>;

// Takes a task off the list, together with those of its rank that follow and may join it.
OneSidedBatch take_batch(Tasks& tasks, Tasks::iterator next, bool is_captured) {
  const Task& first = **next;
  auto& executor = static_cast<GpuExecutor&>(*first.executor);
  OneSidedBatch batch{
      executor.encoder().view(), stamp_of(first.call), executor.island().rank(), 0, {}};
  while (next != tasks.end()) {
    const Call& call = (*next)->call;
    if (call.kind != first.call.kind || call.stream != first.call.stream ||
        is_relayed(executor, call))
      break;
    const OneSidedStep step = step_of(executor, call);
    if (!may_join(batch, step)) break;
    batch.steps[batch.count++] = step;
    if (!is_captured) executor.count(call);
    next = std::find_if(tasks.erase(next), tasks.end(),
                        [&](const Task* task) { return task->executor == &executor; });
  }
  return batch;
}

void launch_relayed(GpuExecutor& executor, const Call& call, bool is_captured) {
  const bool is_put = call.kind == Collective::Send;
  const OneSided& target = call.one_sided;
  // A wait does not know how much has come.
  const size_t pieces = is_put ? divide_up(call.segment_bytes(), kRemotePieceBytes) : SIZE_MAX;
  const auto most = std::min(kMostRelayLanes, uint32_t(executor.encoder().placement().blocks));
  const auto lanes = uint8_t(std::clamp<size_t>(pieces, 1, most));
  RelayLaunch launch{executor.encoder().view(),
                     executor.island().rank(),
                     executor.relay_page(),
                     {static_cast<const std::byte*>(call.input), call.segment_bytes(),
                      is_put ? target.offset : target.awaited_signals, target.window, target.signal,
                      call.root, lanes, is_put, is_captured}};
  if (!is_captured) executor.expect_announcements(1);
  executor.context().launch(Kernel::Relay, {lanes, 1, kBlockThreads, false}, &launch,
                            static_cast<driver::Stream>(call.stream));
}

// Launches a task, perhaps with others, and erases them.
void launch_from(Tasks& tasks, Tasks::iterator next) {
  const Call& first = (*next)->call;
  auto& executor = static_cast<GpuExecutor&>(*(*next)->executor);
  auto* const stream = static_cast<driver::Stream>(first.stream);
  executor.session().throw_if_failed();
  const Context& context = executor.context();
  launch_alone(executor, stream, [&](bool is_captured) {
    if (is_relayed(executor, first)) {
      tasks.erase(next);
      launch_relayed(executor, first, is_captured);
    } else if (OneSidedBatch batch = take_batch(tasks, next, is_captured);
               first.kind == Collective::Send) {
      context.launch(Kernel::Put, grid_of_puts(batch, executor.encoder().placement()), &batch,
                     stream);
    } else {
      context.launch(Kernel::WaitForSignals, {1, 1, kWarpThreads, !batch.view.gated}, &batch,
                     stream);
    }
  });
}

}  // namespace

// Puts go first where their rank's order allows, as a wait holds up all that shares its queue.
void launch_one_sided(std::vector<const Task*>& tasks) {
  while (!tasks.empty()) {
    std::array<const Executor*, kMaxRanks> waiting{};
    auto end_of_waiting = waiting.begin();
    const auto free_put = std::find_if(tasks.begin(), tasks.end(), [&](const Task* task) {
      if (std::find(waiting.begin(), end_of_waiting, task->executor) != end_of_waiting)
        return false;
      if (task->call.kind == Collective::Send || end_of_waiting == waiting.end()) return true;
      *end_of_waiting++ = task->executor;
      return false;
    });
    launch_from(tasks, free_put != tasks.end() ? free_put : tasks.begin());
  }
}

}  // namespace tutti::cuda
