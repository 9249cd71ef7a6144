#include "cuda/submit/lane.h"

#include "base/per_thread.h"
#include "cuda/submit/executor.h"
#include "cuda/submit/launch.h"

namespace tutti::cuda {
namespace {

// One launch has one shape, so collectives that differ are caught here and not on the GPU.
void raise_any_mismatch(std::span<const Portion> portions) {
  const Lane& first = *portions[0].lane;
  if (first.is_transfers) return;
  for (size_t index = 0; index < portions[0].calls; ++index) {
    for (const Portion& portion : portions.subspan(1)) {
      const Stamp stamp = stamp_of(*first.calls[index]);
      const Stamp other = stamp_of(*portion.lane->calls[index]);
      if (stamps_agree(stamp, other)) continue;
      const uint64_t number = first.executor->collectives_issued() - first.calls.size() + index + 1;
      first.executor->island().raise(
          Mismatch{number, first.rank, stamp, portion.lane->rank, other});
      return;
    }
  }
}

// Runs of calls that cannot be delegated still share their launches.
void launch_delegating(const Lane& lane, std::span<const Call* const> calls,
                       const LaunchSite& site) {
  GpuExecutor& executor = *lane.executor;
  Delegation& delegation = *executor.delegation();
  size_t first_plain = 0;
  const auto launch_plain = [&](size_t end) {
    const RankCalls plain{&executor.encoder(), calls.subspan(first_plain, end - first_plain)};
    launch_collectives(site, {&plain, 1});
    first_plain = end;
  };
  for (size_t index = 0; index < calls.size(); ++index) {
    if (executor.session().failed() || !delegation.is_possible(*calls[index])) {
      delegation.decline();
      continue;
    }
    launch_plain(index);
    if (delegation.launch(executor.context(), *calls[index], site.stream, site.is_captured))
      ++first_plain;
  }
  launch_plain(calls.size());
}

void launch_kernels(std::span<const Portion> portions, const LaunchSite& site) {
  const Lane& first = *portions[0].lane;
  if (first.executor->delegation() != nullptr && !first.is_transfers) {
    return launch_delegating(first, std::span(first.calls).first(portions[0].calls), site);
  }
  auto& ranks = PerThread<std::vector<RankCalls>>::get();  // Keeps its storage between calls.
  ranks.clear();
  for (const auto& [lane, calls] : portions) {
    ranks.push_back({&lane->executor->encoder(), std::span(lane->calls).first(calls)});
    if (!site.is_captured) lane->executor->expect_announcements(calls);
  }
  (first.is_transfers ? launch_transfers : launch_collectives)(site, ranks);
}

}  // namespace

void launch_portions(std::span<const Portion> portions, driver::Stream stream,
                     const driver::Capture& capture, bool are_of_one_thread) {
  raise_any_mismatch(portions);
  GpuExecutor& lead = *portions[0].lane->executor;
  // A rank that stopped before its calls were launched was idle, and so has told nobody.
  if (lead.session().failed() && !capture) lead.session().raise_if_stopped(lead.session().rank());
  lead.session().throw_if_failed();
  LaunchSite site{lead.context(), stream, bool(capture), 0};
  for (const Portion& portion : portions) {
    portion.lane->executor->order().follow(stream, capture);
    if (are_of_one_thread) site.fellows |= only(portion.lane->rank);
  }
  launch_kernels(portions, site);
  for (const auto& [lane, calls] : portions) {
    lane->executor->order().mark(stream, capture);
    lane->calls.erase(lane->calls.begin(), lane->calls.begin() + ptrdiff_t(calls));
  }
}

}  // namespace tutti::cuda
