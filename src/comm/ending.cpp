#include "comm/ending.h"

#include "base/log.h"
#include "comm/group.h"
#include "comm/handle.h"

namespace tutti::comm {
namespace {

void log_ending(const std::string& description, const char* what) noexcept {
  log::info(log::Subsystem::Init | log::Subsystem::Destroy, "{} - {} COMPLETE", description, what);
}

// A job that frees the communicator after `work`, whatever that throws.
Job closing(const Communicator& comm, const char* what, void (*work)(Communicator&)) {
  auto close = [handle = comm.handle(), description = comm.describe(), what] {
    if (close_handle(handle)) log_ending(description, what);
  };
  return {comm.handle(),
          Job::Mode::Teardown,
          [work](Communicator& subject, Meeting& /*meeting*/) { work(subject); },
          {},
          std::move(close)};
}

// Throws only for this rank's work failing while it waits. An older fault has had its report, and
// losing a peer with nothing in flight has cost this rank nothing.
void flush_before_destroy(Communicator& comm) {
  comm.wait_for_background();
  if (comm.is(Communicator::Starting)) return;
  const bool was_healthy = !comm.session().failed();
  bool is_busy = !comm.executor().idle();
  try {
    comm.executor().drain();
    comm.executor().end_messages();
    comm.require_no_fault();
    is_busy = true;  // If this throws, a peer may never get what this rank has sent.
    comm.session().wind_up();
    is_busy = false;
    comm.require_no_fault();
  } catch (...) {
    if (!comm.session().failed()) comm.abort();
    comm.stop();
    if (was_healthy && (is_busy || current_failure().code == ncclInvalidUsage)) throw;
  }
}

// Checks a step when it is called, and again when it runs, as its group may hold others before it.
ncclResult_t schedule_step(ncclComm_t handle, void (*check)(const Communicator&),
                           void (*step)(Communicator&)) {
  const Visit comm(handle);
  comm->require_settled();
  check(*comm);
  return schedule_job({handle, mode_of(comm->setup()), [=](Communicator& subject, Meeting&) {
                         check(subject);
                         step(subject);
                       }});
}

void refuse_if_ended(const Communicator& comm) {
  if (comm.is(Communicator::Finalized) || comm.is(Communicator::Revoked)) {
    comm.refuse(ncclInvalidArgument, "the communicator is already {}; destroy it",
                comm.is(Communicator::Revoked) ? "revoked" : "finalized");
  }
}

}  // namespace

ncclResult_t finalize(ncclComm_t handle) {
  if (Visit(handle)->is(Communicator::Inherited)) return ncclSuccess;
  return schedule_step(handle, refuse_if_ended, [](Communicator& comm) {
    comm.set(Communicator::Finalized);
    comm.executor().drain();
    comm.executor().end_messages();
    comm.session().wind_up();
    if (!comm.is(Communicator::Retired)) comm.require_no_fault();
    log_ending(comm.describe(), "Finalize");
  });
}

ncclResult_t destroy(ncclComm_t handle) {
  std::vector<Job> jobs;
  if (const Visit comm(handle); !comm->is(Communicator::Inherited)) {
    if (!comm->is(Communicator::Broken)) comm->require_started();
    jobs.push_back(closing(*comm, "Destroy", flush_before_destroy));
  }
  return schedule_jobs(std::move(jobs));
}

ncclResult_t abort(ncclComm_t handle) {
  std::vector<Job> jobs;
  if (const Visit comm(handle); !comm->is(Communicator::Inherited)) {
    // At once, even in a group: one communicator's kernel may be queued behind another's.
    comm->abort();
    jobs.push_back(closing(*comm, "Abort", [](Communicator& subject) { subject.stop(); }));
  }
  return schedule_jobs(std::move(jobs));
}

ncclResult_t revoke(ncclComm_t handle) {
  const Visit comm(handle);
  if (comm->is(Communicator::Inherited)) return ncclSuccess;
  comm->require_started();
  refuse_if_ended(*comm);
  comm->set(Communicator::Revoked);
  comm->revoke();
  return schedule_job({handle, Job::Mode::Teardown, [](Communicator& subject, Meeting&) {
                         subject.stop();
                         subject.wait_for_background();
                         subject.clear(Communicator::Broken);
                         log_ending(subject.describe(), "Revoke");
                       }});
}

ncclResult_t suspend(ncclComm_t handle) {
  return schedule_step(
      handle, [](const Communicator& comm) { comm.require_usable(Communicator::Pending); },
      [](Communicator& comm) {
        comm.executor().drain();
        comm.require_no_fault();
        comm.executor().suspend();
        comm.set(Communicator::Suspended);
      });
}

ncclResult_t resume(ncclComm_t handle) {
  return schedule_step(
      handle,
      [](const Communicator& comm) {
        comm.require_usable(Communicator::Pending | Communicator::Suspended);
        if (!comm.is(Communicator::Suspended)) {
          comm.refuse(ncclInvalidUsage, "the communicator is not suspended");
        }
      },
      [](Communicator& comm) {
        comm.executor().resume();
        comm.clear(Communicator::Suspended);
      });
}

}  // namespace tutti::comm
