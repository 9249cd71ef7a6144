#include "cuda/submit/lane.h"

#include "cuda/executor.h"
#include "cuda/submit/launch.h"

namespace tutti::cuda {
namespace {

// One launch has one shape, so collectives that differ are caught here and not on the GPU.
bool raise_any_mismatch(std::span<const Portion> portions) {
  const Lane& first = *portions[0].lane;
  if (first.is_transfers) return false;
  for (size_t index = 0; index < portions[0].calls; ++index) {
    for (const Portion& portion : portions.subspan(1)) {
      const Stamp stamp = stamp_of(*first.calls[index]);
      const Stamp other = stamp_of(*portion.lane->calls[index]);
      if (stamps_agree(stamp, other)) continue;
      const uint64_t number = first.executor->collectives_issued() - first.calls.size() + index + 1;
      first.executor->island().raise(
          Mismatch{number, first.rank, stamp, portion.lane->rank, other});
      return true;
    }
  }
  return false;
}

void launch_relayed(std::span<const Portion> portions, CUstream stream,
                    const driver::Capture& capture) {
  std::vector<Relay::Share> shares;
  for (const auto& [lane, calls] : portions) {
    shares.push_back({lane->executor->relay(), std::span(lane->calls).first(calls)});
  }
  Relay::launch(shares, stream, capture);
}

// Runs of calls that cannot be delegated still share their launches.
void launch_delegating(const Lane& lane, std::span<const Call* const> calls, CUstream stream,
                       bool captured) {
  GpuExecutor& executor = *lane.executor;
  Delegation& delegation = *executor.delegation();
  size_t first_plain = 0;
  const auto launch_plain = [&](size_t end) {
    const RankCalls plain{&executor.encoder(), calls.subspan(first_plain, end - first_plain)};
    launch_collectives(executor.context(), {&plain, 1}, stream);
    first_plain = end;
  };
  for (size_t index = 0; index < calls.size(); ++index) {
    if (executor.session().failed() || !delegation.is_possible(*calls[index])) {
      delegation.decline();
      continue;
    }
    launch_plain(index);
    if (delegation.launch(executor.context(), *calls[index], stream, captured)) ++first_plain;
  }
  launch_plain(calls.size());
}

void launch_kernels(std::span<const Portion> portions, CUstream stream,
                    const driver::Capture& capture) {
  const Lane& first = *portions[0].lane;
  if (first.executor->relay() != nullptr) return launch_relayed(portions, stream, capture);
  if (first.executor->delegation() != nullptr && !first.is_transfers) {
    return launch_delegating(first, std::span(first.calls).first(portions[0].calls), stream,
                             bool(capture));
  }
  thread_local std::vector<RankCalls> ranks;  // Keeps its storage from call to call.
  ranks.clear();
  for (const auto& [lane, calls] : portions) {
    ranks.push_back({&lane->executor->encoder(), std::span(lane->calls).first(calls)});
  }
  (first.is_transfers ? launch_transfers : launch_collectives)(first.executor->context(), ranks,
                                                               stream);
}

}  // namespace

void launch_portions(std::span<const Portion> portions, CUstream stream,
                     const driver::Capture& capture) {
  for (const Portion& portion : portions) portion.lane->executor->order().follow(stream, capture);
  if (raise_any_mismatch(portions)) {
    // Each kernel now fails at once, and spoils its outputs.
    for (const Portion& portion : portions) portion.lane->executor->on_fault();
    for (const Portion& portion : portions) launch_kernels({&portion, 1}, stream, capture);
  } else {
    launch_kernels(portions, stream, capture);
  }
  for (const auto& [lane, calls] : portions) {
    lane->executor->order().mark(stream, capture);
    lane->calls.erase(lane->calls.begin(), lane->calls.begin() + ptrdiff_t(calls));
  }
}

}  // namespace tutti::cuda
