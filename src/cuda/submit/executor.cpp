#include "cuda/submit/executor.h"

#include <sys/uio.h>
#include <unistd.h>

#include <numeric>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/poll_until.h"

namespace tutti::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Together these keep an abort under a second.
constexpr std::chrono::milliseconds kPatienceBeforePoison{20};
constexpr std::chrono::milliseconds kPatienceForPoison{200};
constexpr std::chrono::milliseconds kPatienceForKernels{600};  // With the two before it.
constexpr std::chrono::milliseconds kPatienceForLatecomer{50};
constexpr std::chrono::milliseconds kPatienceForAgent{300};  // Its process may have died.

constexpr std::chrono::microseconds kLongestGapInALoop{10};
constexpr std::chrono::milliseconds kLongestLinger{10};

std::byte* mailbox_of(const View& view, int rank) {
  return view.mailboxes + size_t(rank) * view.geometry.mailbox_bytes;
}

View view_for(const Arena& arena, const Island& island) {
  View view = arena.view(island.rank());
  view.salt = island.whole().id();
  return view;
}

// Only ranks that share a context wait for each other's blocks.
int threads_to_reserve(const Placement& placement, RankSet crew) {
  return placement.gated || std::popcount(crew) == 1 ? 0 : placement.blocks * placement.threads;
}

// CUDA knows nothing yet of memory that a capture allocates, but the CPU cannot read it.
bool may_be_from_capture(const void* buffer, void* stream) {
  if (stream == nullptr || !driver::capture_of(static_cast<driver::Stream>(stream))) return false;
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{const_cast<void*>(buffer), 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) != 1;
}

// The driver answers one thread at a time, and a group's buffers mostly lie in few allocations. The
// program may free those once the group has ended.
constinit thread_local std::array<driver::Allocation, 2> allocations_of_group{};

bool is_in_known_allocation(const void* buffer) noexcept {
  const auto holds = [&](const driver::Allocation& one) {
    return uintptr_t(buffer) - one.start < one.bytes;
  };
  if (std::ranges::any_of(allocations_of_group, holds)) return true;
  const std::optional<driver::Allocation> found = driver::allocation_at(buffer);
  if (found) allocations_of_group = {*found, allocations_of_group[0]};
  return found.has_value();
}

// The program's next kernel could fill the GPU, and crowd out a kernel of another rank or
// communicator that a peer waits for. Threads that stand in for a GPU each run no such program, but
// across hosts their GPU may also hold ranks that are not of their crew.
Headroom headroom_of(const Context& context, const Placement& placement, RankSet crew,
                     const Settings& settings) noexcept {
  const int sharers = std::popcount(crew);
  if (sharers > 1 && settings.gpu_wait == GpuWait::Kernel && !placement.spans_hosts())
    return {context.free_threads() / sharers, nullptr};
  return {context.multiprocessors() * kMostBlockThreads, &context};
}

}  // namespace

GpuExecutor::GpuExecutor(Context& context, Surroundings surroundings, const Settings& settings)
    : island_(std::move(surroundings.island)),
      session_(island_->whole()),
      placement_(surroundings.placement),
      resources_(std::move(surroundings.resources)),
      view_(view_for(*resources_->arena, *island_)),
      crew_(std::move(surroundings.crew)),
      watch_(*island_, resources_->arena->board(), crew_->members(),
             view_.gated && view_.spans_hosts),
      regions_(*island_, context, view_.state_of(island_->rank())->regions),
      encoder_(*island_, view_, placement_, std::move(*surroundings.tuner),
               std::move(surroundings.plans), surroundings.plain_buffers, regions_,
               headroom_of(context, placement_, crew_->members(), settings)),
      // Where it takes page faults to reach malloc's memory, passing some is a mistake.
      reaches_pageable_memory_(
          driver::attribute_of(context.device(), driver::Attribute::UsesHostPageTables) != 0),
      reserved_threads_(threads_to_reserve(placement_, crew_->members())),
      // On a time-sliced GPU, registered calls would have to be replayed together.
      registers_for_graphs_(settings.graph_register && !placement_.gated),
      sends_issued_(size_t(session_.size())),
      receives_issued_(size_t(session_.size())) {
  Board& board = resources_->arena->board();
  const int rank = island_->rank();
  resources_->hold.emplace(context, order(), board.ranks[rank], session_.rank(),
                           placement_.delegates && rank != 0, settings.fault_grace);
  if (placement_.delegates)
    delegation_ = std::make_unique<Delegation>(view_, board, rank, regions_);
  if (settings.windows && (surroundings.team_size > 1 || session_.size() == 1)) {
    team_memory_ = std::make_unique<TeamMemory>(*island_, context, surroundings.team_size,
                                                &view_.board->ranks[rank].stopped,
                                                [this] { return calls_have_ended(); });
  }
  prepare_memory(surroundings.resident_code);
  if (view_.spans_hosts) {
    uplink_ = std::make_unique<Uplink>(
        *island_, std::move(surroundings.network), *resources_, view_, placement_,
        plan_site_of(*island_, surroundings.fabric.layout), settings, surroundings.bus_id,
        statistics(),
        [this, rank](const Wait* remote) { crew_->note_awaited(rank, watch_.tick(remote)); });
  }
  if (island_->size() > 1)
    sampled_.emplace(watch_, statistics(),
                     [this] { return uplink_ && uplink_->proxy().is_busy(); });
  resources_->may_have_chores = false;
  context.add_rank(reserved_threads_);
  island_->set_observer(this);
}

GpuExecutor::~GpuExecutor() {
  free_watch_.reset();
  island_->set_observer(nullptr);
  sampled_.reset();
  uplink_.reset();
  team_memory_.reset();
  crew_->note_awaited(island_->rank(), 0);
  watch_.fail_waits();
  if (!stopped_ && order().used_by_graphs()) {
    watch_.abandon_buffers();
    poison_kernels();  // A replay must fail even where it would wait for nobody.
  }
  context().remove_rank(reserved_threads_);
  if (stopped_ && order().query() == driver::kNotReady) {
    resources_->registered = regions_.memory();
  }
  resources_.reset();
  if (!stopped_) free_leftovers();  // An abort waits for nothing.
}

void GpuExecutor::prepare_memory(std::span<const std::byte> plans) const {
  const Geometry& geometry = view_.geometry;
  auto* const state = reinterpret_cast<std::byte*>(view_.state_of(island_->rank()));
  context().fill(state, 0, geometry.plans_at);
  context().upload(state + geometry.plans_at, plans);
  context().fill(mailbox_of(view_, island_->rank()), 0, geometry.mailbox_bytes);
  clear_staging();
  context().finish();
}

// Fresh GPU memory may hold an earlier communicator's flags.
void GpuExecutor::clear_staging() const {
  const Geometry& geometry = view_.geometry;
  std::byte* const staging = resources_->arena->gpu_staging();
  if (staging == nullptr || view_.gated) return;
  context().fill(staging + size_t(island_->rank()) * geometry.staging_bytes, 0,
                 geometry.staging_bytes);
}

void GpuExecutor::check_buffer(const void* buffer, size_t /*bytes*/, const char* argument,
                               void* stream) const {
  if (is_in_known_allocation(buffer)) return;
  const driver::MemoryKind kind = probe_.kind_of(buffer);
  if (kind != driver::MemoryKind::Pageable || reaches_pageable_memory_ ||
      may_be_from_capture(buffer, stream))
    return;
  fail(ncclInvalidArgument,
       "rank {}: {} {} is {}, which a device communicator cannot use; pass GPU, managed or pinned "
       "memory, or make a host communicator with TUTTI_DEVICE=host",
       session_.rank(), argument, buffer, driver::name_of(kind));
}

double GpuExecutor::predict_seconds(const Call& call) const noexcept {
  return encoder_.tuner().predict_seconds(class_of(call), call.segment_bytes());
}

std::optional<Choice> GpuExecutor::choice_for(const Call& call) const noexcept {
  return encoder_.tuner().plan(call);
}

bool GpuExecutor::idle() noexcept {
  return calls_have_ended() && (!uplink_ || uplink_->proxy().is_settled());
}

bool GpuExecutor::calls_have_ended() noexcept {
  const driver::Result result = order().query();
  if (result == driver::kNotReady) return false;
  if (result != driver::kSuccess && result != driver::kDeinitialized) {
    try {
      driver::fail_with_result(result, fmt::format("rank {}: its GPU has failed", session_.rank()));
    } catch (const std::exception& error) {
      session_.raise(Fault{ncclUnhandledCudaError, session_.rank(), error.what()});
    }
  }
  return true;
}

void GpuExecutor::drain() {
  poll_until([&] {
    const bool is_idle = idle();
    if (uplink_ && !is_idle) uplink_->proxy().hurry();
    poll();
    return is_idle || session_.failed();
  });
}

void GpuExecutor::stop() noexcept {
  on_fault();
  if (uplink_) uplink_->recall_buffers();
  watch_.release_programs_kernels();
  hold().release();  // First, as a submission may be blocked behind a held kernel.
  const auto has_ended = [&] { return calls_have_ended(); };
  const Clock::time_point deadline = Clock::now() + kPatienceForKernels;
  std::unique_lock lock(submitting_, std::defer_lock);
  if (delegation_) {
    // Without the lock, a registration could change the table of regions meanwhile.
    const bool is_locked = poll_until([&] { return lock.try_lock(); }, kPatienceBeforePoison);
    delegation_->release_stream(
        context(), has_ended,
        is_locked && !stopped_ ? kPatienceForAgent : std::chrono::milliseconds{});
  }
  if (!lock) lock.lock();
  if (std::exchange(stopped_, true)) return hold().rearm_when_idle();
  if (!poll_until(has_ended, kPatienceBeforePoison) || order().used_by_graphs()) poison_kernels();
  const bool ended = poll_until(has_ended, deadline - Clock::now());
  // Replays that no event tracks get a moment to fill their outputs too.
  if (order().used_by_graphs() && !order().sees_replays())
    std::this_thread::sleep_for(kPatienceBeforePoison);
  watch_.abandon_buffers();
  if (!ended) {
    poll_until(has_ended, kPatienceForLatecomer);  // One may have started just now.
  } else if (delegation_) {
    poll_until([&] { return !watch_.agent_is_at_work(); }, kPatienceForAgent);
  }
  hold().rearm_when_idle();
}

// Only a long wait looks at the abort word. So kernels whose peers keep pace with them, or that
// sit behind other work in their stream, must find their poison set.
void GpuExecutor::poison_kernels() noexcept {
  try {
    const driver::ContextScope scope(context().handle());
    const driver::RelaxedCapture relaxed;
    context().fill(mailbox_of(view_, island_->rank()), 1, 1);
    if (!poll_until([&] { return context().finished(); }, kPatienceForPoison)) {
      resources_->may_have_chores = true;
      fail(ncclTimeout, "the GPU's queues are full; synchronize the stream before freeing buffers");
    }
  } catch (const std::exception& error) {
    log::alert("rank {}: its queued kernels could not be cancelled: {}", session_.rank(),
               error.what());
  }
}

bool GpuExecutor::shares_buffers() const noexcept {
  return placement_.single_copy && !placement_.one_context && !session_.failed();
}

void GpuExecutor::register_buffer(void* buffer, size_t bytes) {
  const std::lock_guard lock(submitting_);
  if (session_.failed()) return;
  const driver::ContextScope scope(context().handle());
  const driver::RelaxedCapture relaxed;
  if (shares_buffers()) regions_.add(buffer, bytes);
  if (uplink_) uplink_->register_buffer(buffer, bytes);
}

void GpuExecutor::deregister_buffer(void* buffer, size_t bytes) {
  const std::lock_guard lock(submitting_);
  regions_.remove(buffer, bytes);
  if (uplink_) uplink_->deregister_buffer(buffer, bytes);
  unmap_unused_buffers();
}

// Memory of any other kind might be freed with no word to Tutti, while peers still have it mapped.
void GpuExecutor::register_for_graph(const Call& call) {
  if (!registers_for_graphs_ || !shares_buffers() || needs_staging(call)) return;
  const bool is_copied_anyway =
      is_point_to_point(call.kind)
          ? call.kind == Collective::Recv || is_buffered(call.segment_bytes(), view_.geometry)
          : !encoder_.gains_in_place(call);
  if (is_copied_anyway) return;
  if (!free_watch_) {
    free_watch_.emplace([this] {
      const std::unique_lock lock(submitting_, std::try_to_lock);
      if (lock) unmap_unused_buffers();
    });
  }
  const driver::ContextScope scope(context().handle());
  const driver::RelaxedCapture relaxed;
  regions_.add_for_graphs(call.input, input_bytes(call, view_.whole_ranks));
  regions_.add_for_graphs(call.output, output_bytes(call, view_.whole_ranks));
}

void GpuExecutor::unmap_unused_buffers() {
  // A graph's delegated calls hold rank 0's addresses.
  if (!shares_buffers() || !idle() || (delegation_ && order().used_by_graphs())) return;
  const driver::ContextScope scope(context().handle());
  const driver::RelaxedCapture relaxed;
  regions_.unmap_unused();
}

void GpuExecutor::add_window(uint32_t number, void* buffer, size_t bytes) {
  if (!uplink_) return;
  const driver::ContextScope scope(context().handle());
  const driver::RelaxedCapture relaxed;
  uplink_->add_window(number, {static_cast<std::byte*>(buffer), bytes});
}

void GpuExecutor::remove_window(uint32_t number) {
  if (uplink_) uplink_->remove_window(number, !calls_have_ended());
}

void GpuExecutor::suspend() {
  drain();
  session_.throw_if_failed();
  const auto unmatched =
      std::accumulate(sends_issued_.begin(), sends_issued_.end(), uint64_t{0}) -
      std::accumulate(receives_issued_.begin(), receives_issued_.end(), uint64_t{0});
  const std::vector<uint64_t> all = session_.all_gather(unmatched);
  if (std::accumulate(all.begin(), all.end(), uint64_t{0}) != 0) {
    fail(ncclInvalidUsage, "rank {}: suspending would lose a Send that has not been received yet",
         session_.rank());
  }
  const driver::ContextScope scope(context().handle());
  resources_->arena->suspend(*island_);
}

void GpuExecutor::resume() {
  const driver::ContextScope scope(context().handle());
  resources_->arena->resume(*island_);
  clear_staging();
  context().finish();
  island_->barrier();
}

MemoryUse GpuExecutor::memory_use() const noexcept {
  const Geometry& geometry = view_.geometry;
  const size_t staging = resources_->arena->gpu_staging() != nullptr ? geometry.staging_bytes : 0;
  const auto& slots = resources_->network_on_gpu;
  return {
      size_t{geometry.state_bytes} + geometry.mailbox_bytes + (slots ? slots->physical.bytes() : 0),
      staging};
}

void GpuExecutor::on_fault() noexcept {
  watch_.fail_waits();
  if (uplink_) uplink_->proxy().wake();
}

void GpuExecutor::on_tick() noexcept {
  if (!view_.spans_hosts) crew_->note_awaited(island_->rank(), watch_.tick());
  if (uplink_) uplink_->report_blocked_copy();
  if (!hold().tick()) return;
  try {
    const std::optional<Fault> fault = session_.fault();
    hold().trap(fault ? fault->message
                      : "its communicator was revoked or aborted before this replay");
  } catch (const std::exception& error) {
    hold().trap(error.what());
  }
}

void GpuExecutor::expect_announcements(size_t calls) noexcept {
  if (uplink_) uplink_->proxy().expect(calls);
}

uint64_t GpuExecutor::on_request(int from, std::span<const std::byte> message, Fd fd) {
  return resources_->borrowed.serve(context(), from, message, fd);
}

void GpuExecutor::begin_submitting() {
  std::unique_lock lock(submitting_);
  if (stopped_) {
    session_.throw_if_failed();
    fail(ncclInvalidUsage, "rank {}: the communicator has been stopped", session_.rank());
  }
  lock.release();
}

// A call that follows at once is part of a loop, which gains from running ahead. One that finds
// earlier work unfinished has a late peer.
void GpuExecutor::before_collectives() noexcept {
  lingers_ =
      placement_.gated && Clock::now() - last_return_ > kLongestGapInALoop && calls_have_ended();
}

// A stream at a gate gives up the GPU, but one that waits for that stream keeps it for the whole
// time slice. Frameworks add such a wait right after a call, so it pays to let the call end first.
void GpuExecutor::linger() noexcept {
  if (!placement_.gated) return;
  if (std::exchange(lingers_, false)) {
    const auto deadline = Clock::now() + kLongestLinger;
    while (!calls_have_ended() && Clock::now() < deadline) std::this_thread::yield();
  }
  last_return_ = Clock::now();
}

void GpuExecutor::end_submitting() noexcept {
  allocations_of_group = {};
  submitting_.unlock();
}

void GpuExecutor::record(const Call& call) noexcept {
  // A proxy records calls as they run, so that replays count.
  if (!uplink_) session_.record_call(call.kind, stamp_of(call), call.root);
  if (!is_point_to_point(call.kind)) {
    ++collectives_issued_;
  } else {
    ++(call.kind == Collective::Send ? sends_issued_ : receives_issued_)[call.root];
  }
}

void GpuExecutor::count(const Call& call) noexcept {
  if (uplink_) return;  // Its proxy counts calls as they run.
  const size_t bytes = call.segment_bytes();
  Statistics::Row& row = statistics().row(call.kind, bytes);
  row.count(bytes);
  // A time-sliced GPU stages its calls in rounds, whatever the tuner has chosen.
  if (!is_point_to_point(call.kind) && !view_.gated && session_.size() > 1)
    row.algorithm.store(encoder_.tuner().plan(call).algorithm, std::memory_order_relaxed);
  if (statistics().is_recorded())
    statistics().note_event(
        {TimelineEvent::Type::Enqueue, call.kind, 1, bytes, nanoseconds_now(), 0});
}

uint64_t GpuExecutor::transfers_issued(const Call& like) const noexcept {
  return (like.kind == Collective::Send ? sends_issued_ : receives_issued_)[like.root];
}

}  // namespace tutti::cuda
