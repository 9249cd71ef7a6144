#include "cuda/executor.h"

#include <numeric>
#include <thread>

#include "base/error.h"
#include "base/log.h"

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

template <typename Done>
bool sleep_until_done(Clock::time_point deadline, Done&& done) {
  constexpr std::chrono::microseconds kLongestNap{1000};
  for (std::chrono::microseconds nap{20}; !done(); nap = std::min(2 * nap, kLongestNap)) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(nap);
  }
  return true;
}

std::byte* mailbox_of(const View& view, int rank) {
  return view.mailboxes + size_t(rank) * view.geometry.mailbox_bytes;
}

}  // namespace

GpuExecutor::GpuExecutor(Context& context, Surroundings surroundings, const Settings& settings)
    : island_(std::move(surroundings.island)),
      session_(island_->whole()),
      placement_(surroundings.placement),
      resources_(make_resources(context, std::move(surroundings.arena), settings.graph_mixing)),
      view_(resources_->arena->view()),
      crew_(resources_->arena->crew_of(island_->rank())),
      watch_(*island_, resources_->arena->board(), crew_.members()),
      regions_(*island_, context, view_.state_of(island_->rank())->regions),
      // Where it takes page faults to reach malloc's memory, passing some is a mistake.
      reaches_pageable_memory_(
          driver::attribute_of(context.device(),
                               CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) !=
          0),
      reserved_blocks_(placement_.gated || session_.size() == 1 ? 0 : placement_.channels),
      sends_issued_(size_t(session_.size())),
      receives_issued_(size_t(session_.size())) {
  if (view_.relayed) {
    relay_ = std::make_unique<Relay>(*island_, *resources_, view_, std::move(surroundings.fabric),
                                     settings, surroundings.bus_id);
  } else {
    encoder_ =
        std::make_unique<Encoder>(session_, view_, placement_, std::move(surroundings.fabric),
                                  surroundings.plain_buffers, regions_, settings);
  }
  if (placement_.delegates) {
    delegation_ =
        std::make_unique<Delegation>(view_, resources_->arena->board(), session_.rank(), regions_);
  }
  prepare_memory();
  context.reserve_blocks(reserved_blocks_);
  island_->set_observer(this);
}

GpuExecutor::~GpuExecutor() {
  island_->set_observer(nullptr);
  crew_.note_awaited(island_->rank(), 0);
  watch_.release();  // Nothing watches a graph that is replayed from now on.
  relay_.reset();
  context().reserve_blocks(-reserved_blocks_);
  resources_.reset();
  if (!stopped_) free_leftovers();  // An abort waits for nothing.
}

void GpuExecutor::prepare_memory() const {
  const int rank = island_->rank();
  State* state = view_.state_of(rank);
  context().fill(reinterpret_cast<std::byte*>(state), 0, offsetof(State, programs));
  if (encoder_) context().upload(state->programs, encoder_->programs().code());
  if (encoder_ && !placement_.in_host_memory) {
    context().fill(mailbox_of(view_, rank), 0, view_.geometry.mailbox_bytes);
  }
  const DirectPairs pairs{resources_->arena->gpu_staging(),
                          view_.has_direct_pairs ? placement_.direct_pairs[rank] : 0};
  if (view_.has_direct_pairs) context().upload(&state->direct, std::as_bytes(std::span(&pairs, 1)));
  clear_flagged_slots();
  context().finish();
}

void GpuExecutor::clear_flagged_slots() const {
  const Geometry& geometry = view_.geometry;
  std::byte* const staging = resources_->arena->gpu_staging();
  if (staging == nullptr || geometry.flagged_bytes == 0) return;
  context().fill(staging + size_t(island_->rank()) * geometry.staging_bytes + geometry.flagged_at,
                 0, geometry.flagged_bytes);
}

void GpuExecutor::check_buffer(const void* buffer, size_t /*bytes*/, const char* argument) const {
  const driver::MemoryKind kind = probe_.kind_of(buffer);
  if (kind != driver::MemoryKind::Pageable || reaches_pageable_memory_) return;
  fail(ncclInvalidArgument,
       "rank {}: {} {} is {}, which a device communicator cannot use; pass GPU, managed or pinned "
       "memory, or make a host communicator with TUTTI_DEVICE=host",
       session_.rank(), argument, buffer, driver::name_of(kind));
}

double GpuExecutor::predict_seconds(const Call& call) const noexcept {
  const Tuner& tuner = relay_ ? relay_->tuner() : encoder_->tuner();
  return tuner.predict_seconds(class_of(call), call.segment_bytes());
}

bool GpuExecutor::idle() noexcept {
  return kernels_have_ended() && (!relay_ || relay_->proxy().is_settled());
}

bool GpuExecutor::kernels_have_ended() noexcept {
  const CUresult result = order().query();
  if (result == CUDA_ERROR_NOT_READY) return false;
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED) {
    try {
      driver::fail_with_result(result, fmt::format("rank {}: its GPU has failed", session_.rank()));
    } catch (const std::exception& error) {
      session_.raise(Fault{ncclUnhandledCudaError, session_.rank(), error.what()});
    }
  }
  return true;
}

void GpuExecutor::drain() {
  sleep_until_done(Clock::time_point::max(), [&] {
    const bool is_idle = idle();
    if (relay_ && !is_idle) relay_->proxy().hurry();
    poll();
    return is_idle || session_.failed();
  });
  if (session_.failed()) stop();
}

void GpuExecutor::stop() noexcept {
  on_fault();
  const std::lock_guard lock(submitting_);
  if (std::exchange(stopped_, true)) return;
  const Clock::time_point start = Clock::now();
  const auto kernels_end_by = [&](Clock::time_point deadline) {
    return sleep_until_done(deadline, [&] { return kernels_have_ended(); });
  };
  if (!relay_ && !kernels_end_by(start + kPatienceBeforePoison)) poison_kernels();
  const bool ended = kernels_end_by(start + kPatienceForKernels);
  watch_.abandon_buffers();
  if (relay_) relay_->proxy().abandon();
  if (!ended) {
    kernels_end_by(Clock::now() + kPatienceForLatecomer);  // One may have started just now.
  } else if (delegation_) {
    sleep_until_done(Clock::now() + kPatienceForAgent, [&] { return !watch_.agent_is_at_work(); });
  }
}

// Only a long wait looks at the abort word. So kernels whose peers keep pace with them, or that
// sit behind other work in their stream, must find their poison set.
void GpuExecutor::poison_kernels() noexcept {
  try {
    const driver::ContextScope scope(context().handle());
    const driver::RelaxedCapture relaxed;
    context().fill(mailbox_of(view_, session_.rank()), 1, 1);
    if (!sleep_until_done(Clock::now() + kPatienceForPoison,
                          [&] { return context().finished(); })) {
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
  if (!shares_buffers()) return;
  const driver::ContextScope scope(context().handle());
  const driver::RelaxedCapture relaxed;
  regions_.add(buffer, bytes);
}

void GpuExecutor::deregister_buffer(void* buffer, size_t bytes) {
  const std::lock_guard lock(submitting_);
  regions_.remove(buffer, bytes);
  // A graph's delegated calls hold rank 0's addresses.
  if (!shares_buffers() || !idle() || (delegation_ && order().used_by_graphs())) return;
  const driver::ContextScope scope(context().handle());
  const driver::RelaxedCapture relaxed;
  regions_.unmap_unused();
}

void GpuExecutor::suspend() {
  drain();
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
  clear_flagged_slots();
  context().finish();
  island_->barrier();
}

MemoryUse GpuExecutor::memory_use() const noexcept {
  const Geometry& geometry = view_.geometry;
  const size_t staging = resources_->arena->gpu_staging() != nullptr ? geometry.staging_bytes : 0;
  if (relay_) return {kStateBytes + relay_->gpu_bytes(), staging};
  return {kStateBytes + (placement_.in_host_memory ? 0 : geometry.mailbox_bytes), staging};
}

void GpuExecutor::on_fault() noexcept {
  watch_.release();
  if (relay_) relay_->proxy().wake();
}

void GpuExecutor::on_tick() noexcept {
  if (!relay_) return crew_.note_awaited(island_->rank(), watch_.tick());
  crew_.note_awaited(island_->rank(), relay_->proxy().ranks_behind());
  relay_->proxy().forget_destroyed_graphs();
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
      placement_.gated && Clock::now() - last_return_ > kLongestGapInALoop && kernels_have_ended();
}

// A stream at a gate gives up the GPU, but one that waits for that stream keeps it for the whole
// time slice. Frameworks add such a wait right after a call, so it pays to let the call end first.
void GpuExecutor::linger() noexcept {
  if (!placement_.gated) return;
  if (std::exchange(lingers_, false)) {
    const auto deadline = Clock::now() + kLongestLinger;
    while (!kernels_have_ended() && Clock::now() < deadline) std::this_thread::yield();
  }
  last_return_ = Clock::now();
}

void GpuExecutor::record(const Call& call) noexcept {
  // A proxy records calls as they run, so that replays count.
  if (!relay_) session_.record_call(call.kind, stamp_of(call), call.root);
  if (!is_point_to_point(call.kind)) {
    ++collectives_issued_;
  } else {
    ++(call.kind == Collective::Send ? sends_issued_ : receives_issued_)[call.root];
  }
}

uint64_t GpuExecutor::transfers_issued(const Call& like) const noexcept {
  return (like.kind == Collective::Send ? sends_issued_ : receives_issued_)[like.root];
}

}  // namespace tutti::cuda
