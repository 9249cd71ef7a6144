#include "comm/tracing.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/standard_descriptors.h"
#include "comm/communicator.h"
#include "host/host.h"
#include "plugin/nvtx.h"

namespace tutti::comm {
namespace {

ProfiledRank profiled_rank_of(const Session& session, const Setup& setup) {
  std::set<uint64_t> hosts;
  for (int rank = 0; rank < session.size(); ++rank) hosts.insert(session.member(rank).host_key);
  return {setup.config.name, session.id(), int(hosts.size()), session.size(), session.rank()};
}

// Named like the entry point, with the bytes of one rank's share as its payload.
nvtx::Range range_of(ncclComm_t handle, const Request& request) {
  constexpr std::array kNames{"ncclBroadcast", "ncclReduce",   "ncclAllGather", "ncclReduceScatter",
                              "ncclAllReduce", "ncclAlltoAll", "ncclGather",    "ncclScatter",
                              "tuttiBarrier",  "ncclSend",     "ncclRecv"};
  static_assert(kNames.size() == size_t(Collective::Recv) + 1);
  const Visit comm(handle);
  const bool is_shown =
      !comm->is(Communicator::Starting) && comm->tracer() && comm->tracer()->has_ranges;
  return {is_shown ? kNames[size_t(request.kind)] : nullptr,
          request.count * width_of(DataType(request.type))};
}

uint64_t user_tag_of(const ncclCollConfig_t* config) noexcept {
  constexpr size_t kBytesWithTag = offsetof(ncclCollConfig_t, userProfilerTag) + sizeof(uint64_t);
  return config != nullptr && config->size >= kBytesWithTag ? config->userProfilerTag : 0;
}

// NCCL runs AlltoAll, Gather and Scatter as sends and receives, and plugins know them only as such.
std::vector<Call> as_nccl_runs_it(const Call& call, int rank, int ranks) {
  const Collective kind = call.kind;
  if (kind != Collective::AlltoAll && kind != Collective::Gather && kind != Collective::Scatter)
    return {call};
  const bool sends_to_all =
      kind == Collective::AlltoAll || (kind == Collective::Scatter && rank == call.root);
  const bool receives_from_all =
      kind == Collective::AlltoAll || (kind == Collective::Gather && rank == call.root);
  std::vector<Call> transfers;
  for (int peer = 0; peer < ranks; ++peer) {
    const size_t offset = size_t(peer) * call.segment_bytes();
    Call transfer = call;
    transfer.root = peer;
    if (sends_to_all || (kind == Collective::Gather && peer == call.root)) {
      transfer.kind = Collective::Send;
      transfer.input = static_cast<const std::byte*>(call.input) + (sends_to_all ? offset : 0);
      transfers.push_back(transfer);
    }
    if (receives_from_all || (kind == Collective::Scatter && peer == call.root)) {
      transfer.kind = Collective::Recv;
      transfer.output = static_cast<std::byte*>(call.output) + (receives_from_all ? offset : 0);
      transfers.push_back(transfer);
    }
  }
  return transfers;
}

}  // namespace

std::shared_ptr<Tracer> Tracer::open(const Session& session, const Setup& setup) {
  const StandardDescriptorGuard guard;
  auto tracer = std::make_shared<Tracer>();
  tracer->has_ranges = !setup.settings.nvtx_disable && nvtx::has_tool();
  const auto open_plugin = [&] {
    tracer->plugin = ProfilerPlugin::open(setup.settings, profiled_rank_of(session, setup));
  };
  // A plugin asks CUDA which GPU the rank has.
  setup.kind == Kind::Device ? cuda::run_in_context(setup.binding, open_plugin) : open_plugin();
  if (!tracer->has_ranges && !tracer->plugin) return nullptr;
  if (tracer->plugin) tracer->follower.emplace(*tracer->plugin);
  some_rank_has_tracer.store(true, std::memory_order_relaxed);
  return tracer;
}

void GroupTrace::run_alone(ncclComm_t handle, const Request& request) {
  const nvtx::Range range = range_of(handle, request);
  if (const Visit comm(handle);
      !comm->is(Communicator::Starting) && comm->tracer() && comm->tracer()->plugin) {
    Batch batch;
    GroupTrace trace;
    trace.add_unranged(batch, handle, request, 1);
    return trace.run_unranged(batch);
  }
  comm::run_alone(handle, request);
}

void GroupTrace::add(Batch& batch, ncclComm_t handle, const Request& request, int depth) {
  const nvtx::Range range = range_of(handle, request);
  // NCCL counts the group that it puts around every call.
  add_unranged(batch, handle, request, depth + 1);
}

void GroupTrace::run(Batch& batch) {
  const nvtx::Range range(has_ranges_ ? "ncclGroupEnd" : nullptr, 0);
  run_unranged(batch);
}

void GroupTrace::add_unranged(Batch& batch, ncclComm_t handle, const Request& request, int depth) {
  const Call* call = batch.add(handle, request);
  const Turn comm(handle);
  Tracer* tracer = comm->tracer().get();
  if (tracer != nullptr) has_ranges_ |= tracer->has_ranges;
  if (call == nullptr || tracer == nullptr || !tracer->plugin) return;

  const bool is_captured =
      comm->kind() == Kind::Device && cuda::is_captured(comm->setup().binding, call->stream);
  Share& share = share_of(*comm, depth, is_captured);
  for (const Call& part : as_nccl_runs_it(*call, comm->rank(), comm->size())) {
    const bool is_transfer = is_point_to_point(part.kind);
    TracedCall& traced = share.calls.emplace_back(
        TracedCall{{.call = part,
                    .choice = is_transfer ? std::nullopt : comm->executor().choice_for(part),
                    .sequence_number = tracer->calls_of_kind[size_t(part.kind)]++,
                    .user_tag = user_tag_of(request.config),
                    .is_captured = is_captured}});
    if ((share.wanted_events & (is_transfer ? profiler::kP2pApi : profiler::kCollApi)) == 0)
      continue;
    traced.api_event = tracer->plugin->start_call_api(share.api_event, traced.profiled);
    tracer->plugin->stop(traced.api_event);
  }
}

GroupTrace::Share& GroupTrace::share_of(const Communicator& comm, int depth, bool is_captured) {
  for (Share& share : shares_) {
    if (share.tracer == comm.tracer()) return share;
  }
  const ProfilerPlugin& plugin = *comm.tracer()->plugin;
  Share& share = shares_.emplace_back(Share{comm.tracer(), std::nullopt, plugin.wanted_events()});
  if (comm.kind() == Kind::Device) share.gpu = comm.setup().binding;
  if ((share.wanted_events & profiler::kGroupApi) != 0) {
    share.api_event = plugin.start_group_api(depth, is_captured);
    plugin.record(share.api_event, profiler::kGroupStartApiStop);
  }
  return share;
}

// A graph's replays run no host code, so nothing could follow their timers.
TimedSpan* GroupTrace::span_for(Share& share, const ProfiledCall& call) {
  if ((share.wanted_events & profiler::kKernelChannel) == 0 || call.is_captured) return nullptr;
  void* const stream = call.call.stream;
  for (auto& [its_stream, timed] : share.spans) {
    if (its_stream == stream) return &timed;
  }
  std::unique_ptr<StreamTimer> timer;
  if (share.gpu) {
    timer = cuda::start_timer(*share.gpu, stream);
  } else if (host::is_stream(stream)) {
    timer = host::start_timer(stream);
  }
  return &share.spans.emplace_back(stream, TimedSpan{{}, std::move(timer)}).second;
}

void GroupTrace::start_events(Share& share) {
  const ProfilerPlugin& plugin = *share.tracer->plugin;
  plugin.record(share.api_event, profiler::kGroupEndApiStart);
  if ((share.wanted_events & profiler::kGroup) != 0) share.event = plugin.start_group();
  for (TracedCall& traced : share.calls) {
    const bool is_transfer = is_point_to_point(traced.profiled.call.kind);
    if ((share.wanted_events & (is_transfer ? profiler::kP2p : profiler::kColl)) == 0) continue;
    TimedSpan* timed = span_for(share, traced.profiled);
    traced.profiled.is_timed = timed != nullptr;
    traced.event = plugin.start_call(traced.api_event, share.event, traced.profiled);
    if (timed != nullptr && traced.event != nullptr) timed->span.add(traced.event);
  }
  if (share.gpu && (share.wanted_events & profiler::kKernelLaunch) != 0 && !share.calls.empty()) {
    share.launch_event = plugin.start_launch(share.api_event, share.calls[0].profiled.call.stream);
  }
  for (auto& [stream, timed] : share.spans) {
    if (!timed.timer) timed.span.begin(plugin);
  }
}

void GroupTrace::hand_over_spans(Share& share, std::chrono::nanoseconds blocked_for) {
  for (; !share.spans.empty(); share.spans.pop_front()) {
    TimedSpan& timed = share.spans.front().second;
    if (timed.timer) {
      timed.timer->stop();
      share.tracer->follower->follow(timed);
    } else {
      timed.span.end(*share.tracer->plugin, blocked_for);
    }
  }
}

void GroupTrace::run_unranged(Batch& batch) {
  try {
    for (Share& share : shares_) start_events(share);
    const auto start = std::chrono::steady_clock::now();
    batch.run();
    const std::chrono::nanoseconds blocked_for = std::chrono::steady_clock::now() - start;
    try {
      for (Share& share : shares_) hand_over_spans(share, blocked_for);
    } catch (const std::exception& error) {
      // The calls are under way, and their result is not the profiler's to change.
      log::info(log::Subsystem::Coll, "PROFILER/Plugin: a call goes untimed: {}", error.what());
    }
  } catch (...) {
    batch.clear();
    clear();
    throw;
  }
  clear();
}

void GroupTrace::clear() noexcept {
  for (Share& share : shares_) {
    const ProfilerPlugin& plugin = *share.tracer->plugin;
    for (auto& [stream, timed] : share.spans) timed.span.end(plugin, {});
    plugin.stop(share.launch_event);
    for (const TracedCall& traced : share.calls) plugin.stop(traced.event);
    plugin.stop(share.event);
    plugin.stop(share.api_event);
  }
  shares_.clear();
  has_ranges_ = false;
}

}  // namespace tutti::comm
