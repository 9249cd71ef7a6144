#include "comm/group.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>

#include "comm/batch.h"

namespace tutti::comm {
namespace {

struct Group {
  int depth = 0;
  Batch batch;
  std::vector<Job> jobs;
  ncclResult_t error = ncclSuccess;
  char reason[1024] = {};
};

// A thread_local with a destructor would be gone before exit handlers, which may still end
// communicators in a group. A pthread key's value is freed only when its thread ends.
constinit thread_local Group* own_group = nullptr;

[[gnu::noinline]] Group& create_group() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    errno = pthread_key_create(&created, [](void* group) {
      own_group = nullptr;
      delete static_cast<Group*>(group);
    });
    if (errno != 0) fail_with_errno("create a thread-specific key");
    return created;
  }();
  own_group = new Group;
  pthread_setspecific(key, own_group);
  return *own_group;
}

Group& this_group() { return own_group != nullptr ? *own_group : create_group(); }

// In a shared library each look at a thread_local is a call, so this is the only one.
Group* open_group() noexcept {
  Group* const group = own_group;
  return group != nullptr && group->depth > 0 ? group : nullptr;
}

void refuse_mixed_modes(const std::vector<Job>& held, const Job& job) {
  if (job.mode == Job::Mode::Teardown) return;
  if (std::any_of(held.begin(), held.end(), [&](const Job& other) {
        return other.mode != Job::Mode::Teardown && other.mode != job.mode;
      })) {
    fail(ncclInvalidArgument,
         "this group already holds such a call for a {} communicator; give blocking and "
         "non-blocking ones separate groups",
         job.mode == Job::Mode::Blocking ? "non-blocking" : "blocking");
  }
}

void finish_calls(Group& group, ncclSimInfo_t* prediction) {
  if (group.error != ncclSuccess) {
    group.batch.clear();
    fail(std::exchange(group.error, ncclSuccess), "ran nothing, because of {}", group.reason);
  }
  if (prediction == nullptr) {
    group.batch.run();
  } else {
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
    group->batch.add(handle, request);
  } else {
    run_alone(handle, request);
  }
}

void issue_together(ncclComm_t handle, std::span<const Request> requests) {
  Batch& batch = this_group().batch;
  try {
    for (const Request& request : requests) batch.add(handle, request);
  } catch (...) {
    batch.clear();  // An open group fails as a whole anyway.
    throw;
  }
  if (open_group() == nullptr) batch.run();
}

ncclResult_t schedule_jobs(std::vector<Job> jobs) {
  Group* const group = open_group();
  if (group == nullptr) return run_jobs(std::move(jobs));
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
