#include "comm/group.h"

#include <algorithm>
#include <cstdio>

#include "base/per_thread.h"
#include "comm/tracing.h"

namespace tutti::comm {
namespace {

struct Group {
  int depth = 0;
  Batch batch;
  GroupTrace trace;
  std::vector<Job> jobs;
  ncclResult_t error = ncclSuccess;
  char reason[1024] = {};
};

Group& this_group() { return PerThread<Group>::get(); }

// In a shared library each look at a thread_local is a call, so this is the only one.
Group* open_group() noexcept {
  Group* const group = PerThread<Group>::find();
  return group != nullptr && group->depth > 0 ? group : nullptr;
}

// A forked child that ended its parent's group would join, or end, communicators in its place.
void disown_group_in_child() noexcept {
  Group* const group = open_group();
  if (group == nullptr || group->jobs.empty()) return;
  std::construct_at(&group->jobs);  // Even destroying a job speaks to other ranks.
  spoil_group("fork", {ncclInvalidUsage, "a forked child cannot end its parent's group"});
}

void refuse_mixed_modes(const std::vector<Job>& held, const Job& job) {
  if (job.mode == Job::Mode::Teardown) return;
  // Those that it holds agree with each other, so the newest speaks for them.
  const auto other = std::find_if(held.rbegin(), held.rend(),
                                  [](const Job& each) { return each.mode != Job::Mode::Teardown; });
  if (other != held.rend() && other->mode != job.mode) {
    fail(ncclInvalidArgument,
         "this group already holds such a call for a {} communicator; give blocking and "
         "non-blocking ones separate groups",
         job.mode == Job::Mode::Blocking ? "non-blocking" : "blocking");
  }
}

void add_call(Group& group, ncclComm_t handle, const Request& request) {
  if (is_tracing()) [[unlikely]] {
    return group.trace.add(group.batch, handle, request, group.depth);
  }
  group.batch.add(handle, request);
}

void run_calls(Group& group) {
  if (is_tracing()) [[unlikely]] {
    return group.trace.run(group.batch);
  }
  group.batch.run();
}

void finish_calls(Group& group, ncclSimInfo_t* prediction) {
  if (group.error != ncclSuccess) {
    group.batch.clear();
    group.trace.clear();
    fail(std::exchange(group.error, ncclSuccess), "ran nothing, because of {}", group.reason);
  }
  if (prediction == nullptr) {
    run_calls(group);
  } else {
    group.trace.clear();
    prediction->estimatedTime = float(group.batch.predict_seconds() * 1e6);
  }
}

}  // namespace

void start_group() { ++this_group().depth; }

ncclResult_t end_group(ncclSimInfo_t* prediction) {
  Group* const group = open_group();
  if (group == nullptr) fail(ncclInvalidUsage, "this thread has no open ncclGroupStart");
  if (--group->depth > 0) return ncclSuccess;
  if (group->jobs.empty()) {
    finish_calls(*group, prediction);
    return ncclSuccess;
  }
  std::vector<Job> jobs = std::exchange(group->jobs, {});
  try {
    finish_calls(*group, prediction);
  } catch (...) {
    drop_jobs(std::move(jobs));
    throw;
  }
  return run_jobs(std::move(jobs));
}

void spoil_group(const char* call, const Failure& failure) noexcept {
  Group* const group = open_group();
  if (group == nullptr || group->error != ncclSuccess) return;
  group->error = failure.code;
  std::snprintf(group->reason, sizeof(group->reason), "%s: %s", call, failure.message);
}

void issue(ncclComm_t handle, const Request& request) {
  if (Group* const group = open_group()) {
    add_call(*group, handle, request);
  } else if (is_tracing()) [[unlikely]] {
    GroupTrace::run_alone(handle, request);
  } else {
    run_alone(handle, request);
  }
}

void issue_together(ncclComm_t handle, std::span<const Request> requests) {
  Group& group = this_group();
  try {
    for (const Request& request : requests) add_call(group, handle, request);
  } catch (...) {
    group.batch.clear();  // An open group fails as a whole anyway.
    group.trace.clear();
    throw;
  }
  if (open_group() == nullptr) run_calls(group);
}

void issue_checked(const Communicator& comm, std::span<const Call> calls) {
  Group& group = this_group();
  try {
    group.batch.add_checked(comm, calls);
  } catch (...) {
    group.batch.clear();
    group.trace.clear();
    throw;
  }
  if (group.depth == 0) group.batch.run();
}

ncclResult_t schedule_jobs(std::vector<Job> jobs) {
  Group* const group = open_group();
  if (group == nullptr) return run_jobs(std::move(jobs));
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, disown_group_in_child);
  for (Job& job : jobs) {
    refuse_mixed_modes(group->jobs, job);
    group->jobs.push_back(std::move(job));
  }
  return ncclSuccess;
}

ncclResult_t schedule_job(Job job) {
  std::vector<Job> jobs;
  jobs.push_back(std::move(job));
  return schedule_jobs(std::move(jobs));
}

}  // namespace tutti::comm
