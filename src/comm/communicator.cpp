#include "comm/communicator.h"

#include "base/log.h"
#include "base/poll_until.h"
#include "base/standard_descriptors.h"
#include "comm/agreement.h"
#include "comm/failure.h"
#include "comm/tracing.h"
#include "host/host.h"
#include "plugin/nvtx.h"

namespace tutti::comm {
namespace {

// Gives the peers this rank's reason for leaving in the middle of init.
void tell_peers(Membership& session, const Failure& failure) {
  if (session.failed()) return;
  if (failure.code == ncclInvalidUsage) {
    session.raise(Fault{ncclInvalidUsage, -1, failure.message});
    return;
  }
  session.raise(Fault{ncclRemoteError, session.rank(),
                      fmt::format("rank {} failed in init: {}", session.rank(), failure.message)});
}

}  // namespace

Communicator::~Communicator() {
  if (background_.joinable()) background_.join();
  if (!executor_) return;
  session_->ask_at_exit(nullptr);
  session_->show_statistics(nullptr);
  if (session_->failed()) executor_->stop();
  if (tracer_ && tracer_->follower) tracer_->follower->close(!session_->failed());
}

void Communicator::establish(std::unique_ptr<Membership> session, Meeting& meeting,
                             const char* call) {
  log::set_device(setup_.binding.device);
  log_init(*session, call, "START");
  const nvtx::Range range(setup_.settings.nvtx_disable ? nullptr : call, uint64_t(session->size()));
  meeting.watch(session.get());
  std::unique_ptr<Executor> executor;
  try {
    const StandardDescriptorGuard guard;  // For drivers, plugins and hwloc.
    agree(*session, setup_);
    tracer_ = Tracer::open(*session, setup_);
    executor = kind() == Kind::Host
                   ? host::create_executor(*session, setup_.settings)
                   : cuda::create_executor(*session, setup_.settings, setup_.binding);
  } catch (...) {
    meeting.watch(nullptr);
    tell_peers(*session, current_failure());
    throw;
  }
  rank_ = session->rank();
  size_ = session->size();
  session_ = std::move(session);
  executor_ = std::move(executor);
  if (kind() == Kind::Host) session_->ask_at_exit(executor_.get());  // CUDA may be gone by then.
  session_->show_statistics(&executor_->statistics());
  session_->set_name(setup_.config.name);
  clear(Starting);
  // Not before now: abort() must find the session either in the meeting or here.
  meeting.watch(nullptr);
  if (meeting.cancellation().cancelled()) {
    session_->abort();
    session_->throw_if_failed();
  }
  log_init(*session_, call, "COMPLETE");
  log::info(log::Subsystem::Init, "comm {} is a {} communicator of Tutti's{}{}",
            static_cast<void*>(handle_), name_of(kind()),
            setup_.config.name.empty() ? "" : ", named ", setup_.config.name);
}

void Communicator::log_init(const Session& session, const char* call, const char* stage) const {
  log::info(log::Subsystem::Init,
            "{} comm {} rank {} nranks {} cudaDev {} nvmlDev {} busId {:x} commId {:#x} - Init {}",
            call, static_cast<void*>(handle_), session.rank(), session.size(),
            setup_.binding.device, setup_.binding.device, setup_.binding.bus_id, session.id(),
            stage);
}

std::string Communicator::describe() const {
  if (is(Starting)) return fmt::format("comm {}", static_cast<void*>(handle_));
  return fmt::format("comm {} rank {} nranks {} cudaDev {} busId {:x} commId {:#x}",
                     static_cast<void*>(handle_), rank_, size_, setup_.binding.device,
                     setup_.binding.bus_id, session_->id());
}

void Communicator::throw_if_broken() const {
  if (!is(Broken)) return;
  note_fault_returned();
  const std::lock_guard lock(mutex_);
  if (background_error_) std::rethrow_exception(background_error_);
}

void Communicator::throw_if_failed() const {
  if (!session_->failed()) return;
  note_fault_returned();
  session_->throw_if_failed();
}

// The error of a non-blocking call reaches the program only when that polls for it.
void Communicator::note_fault_returned() const noexcept {
  if (is(Starting) || is(Pending) || is(Inherited) || !session_->failed()) return;
  executor_->note_fault_returned();
}

void Communicator::synchronize() const {
  constexpr std::chrono::milliseconds kInterruptCheckEvery{50};
  require_settled();
  throw_if_broken();
  auto checked_at = std::chrono::steady_clock::now();
  poll_until([&] {
    const bool is_idle =
        executor_->calls_have_ended();  // First, so that a call which ends by failing shows.
    require_no_fault();
    if (is_idle) return true;
    if (kind() == Kind::Host) host::refuse_to_wait_in_callback(*executor_);
    if (const auto now = std::chrono::steady_clock::now();
        now - checked_at > kInterruptCheckEvery) {
      checked_at = now;
      session_->check_for_interrupt();
    }
    return false;
  });
}

void Communicator::require_started() const {
  if (!is(Starting)) return;
  require_own();
  throw_if_broken();
  fail(ncclInvalidArgument,
       "comm {} is still being created; end its group, and poll ncclCommGetAsyncError until that "
       "gives ncclSuccess",
       static_cast<void*>(handle_));
}

void Communicator::require_own() const {
  if (!is(Inherited)) return;
  refuse(ncclInvalidUsage, "a forked child cannot use its parent's communicator; create its own");
}

void Communicator::require_settled() const {
  require_started();
  require_own();
  if (is(Pending)) {
    refuse(ncclInvalidArgument,
           "an earlier non-blocking call is still in progress; poll ncclCommGetAsyncError until "
           "that gives ncclSuccess");
  }
}

void Communicator::explain_refusal(uint32_t tolerated) const {
  require_started();
  if ((tolerated & Pending) == 0) require_settled();
  if (is(Revoked)) {
    refuse(ncclInvalidUsage, "the communicator is revoked; split, shrink or destroy it");
  }
  throw_if_broken();
  throw_if_failed();
  if (is(Finalized)) refuse(ncclInvalidUsage, "the communicator is finalized; destroy it");
  if (is(Suspended) && (tolerated & Suspended) == 0) {
    refuse(ncclInvalidUsage, "the communicator is suspended; call ncclCommResume first");
  }
}

ncclResult_t Communicator::async_state() const {
  require_own();
  const uint32_t conditions = conditions_.load();
  if ((conditions & Pending) != 0) return ncclInProgress;
  throw_if_broken();
  if ((conditions & Starting) != 0) return ncclInProgress;
  if ((conditions & Retired) == 0) require_no_fault();
  return ncclSuccess;
}

void Communicator::begin_background() {
  wait_for_background();
  const std::lock_guard lock(mutex_);
  if (background_.joinable()) background_.join();
  set(Pending);
  clear(Broken);
}

void Communicator::end_background(std::exception_ptr error) noexcept {
  {
    const std::lock_guard lock(mutex_);
    background_error_ = std::move(error);
    if (background_error_) set(Broken);
  }
  clear(Pending);
  conditions_.notify_all();
}

void Communicator::wait_for_background() const noexcept {
  for (uint32_t seen = conditions_.load(); (seen & Pending) != 0; seen = conditions_.load()) {
    conditions_.wait(seen);
  }
}

void Communicator::attend(Meeting* meeting) noexcept {
  const std::lock_guard lock(mutex_);
  meeting_ = meeting;
  if (meeting != nullptr && aborted_) meeting->cancel();
}

void Communicator::abort() noexcept {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  if (meeting_ != nullptr) meeting_->cancel();
  // Peers' own kernels may be waiting in an ncclDevComm's barriers, which no executor sees.
  if (!is(Starting)) session_->abort(dev_comms_ > 0 ? nullptr : executor_.get());
}

void Communicator::revoke() noexcept {
  const std::lock_guard lock(mutex_);
  set(Retired);
  if (meeting_ != nullptr) meeting_->cancel();
  session_->revoke(executor_.get());
}

void Communicator::stop() noexcept {
  if (!is(Starting) && session_->failed()) executor_->stop();
}

}  // namespace tutti::comm
