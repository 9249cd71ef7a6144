// The calling thread's group. Outside one, calls and jobs run at once.
#pragma once

#include <span>
#include <vector>

#include "comm/failure.h"
#include "comm/jobs.h"
#include "comm/request.h"

namespace tutti::comm {

void start_group();
// With `prediction`, the calls are timed by the cost model instead of run. Only the outermost end
// does anything.
ncclResult_t end_group(ncclSimInfo_t* prediction = nullptr);
// Makes the open group, if there is one, fail with this at its end.
void spoil_group(const char* call, const Failure& failure) noexcept;

void issue(ncclComm_t handle, const Request& request);
// As one group, where none is open.
void issue_together(ncclComm_t handle, std::span<const Request> requests);
// The same for one-sided calls, which come already checked.
void issue_checked(const Communicator& comm, std::span<const Call> calls);

ncclResult_t schedule_jobs(std::vector<Job> jobs);
ncclResult_t schedule_job(Job job);

}  // namespace tutti::comm
