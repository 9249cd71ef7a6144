#include "comm/batch.h"

#include <algorithm>
#include <map>

#include "comm/communicator.h"
#include "host/host.h"

namespace tutti::comm {
namespace {

bool is_loop(const Communicator& comm, const Call& call) noexcept {
  return is_point_to_point(call.kind) && call.root == comm.rank();
}

[[noreturn]] void refuse_unpaired(const Communicator& comm, Collective kind) {
  comm.refuse(ncclInvalidUsage, "a {} itself needs its {} in the same group",
              kind == Collective::Send ? "send to" : "receive from",
              kind == Collective::Send ? "ncclRecv" : "ncclSend");
}

}  // namespace

void run_alone(ncclComm_t handle, const Request& request) {
  const Turn comm(handle);
  const CheckedCall checked = check_request(*comm, request);
  if (is_loop(*comm, checked.call)) refuse_unpaired(*comm, request.kind);
  const Task task{&comm->executor(), checked.call};
  if (comm->kind() == Kind::Host) {
    // A call that has finished has succeeded, even if a peer fails right after it.
    if (checked.has_work() && host::submit({&task, 1}) != nullptr) comm->require_no_fault();
    return;
  }
  if (checked.has_work()) cuda::submit({&task, 1});
  if (checked.event != nullptr) {
    cuda::record_event(comm->setup().binding, checked.event, request.stream);
  }
  comm->require_no_fault();
}

const Call* Batch::add(ncclComm_t handle, const Request& request) {
  const Turn comm(handle);
  const CheckedCall checked = check_request(*comm, request);
  if (handles_.empty() || handles_.back() != handle) handles_.push_back(handle);
  if (is_loop(*comm, checked.call)) pair_loop(*comm, checked.call);
  if (checked.event != nullptr) events_.push_back({handle, checked.event, request.stream});
  if (!checked.has_work()) return nullptr;
  auto& tasks = comm->kind() == Kind::Host ? host_tasks_ : device_tasks_;
  tasks.push_back({&comm->executor(), checked.call});
  return &tasks.back().call;
}

void Batch::add_checked(const Communicator& comm, std::span<const Call> calls) {
  if (handles_.empty() || handles_.back() != comm.handle()) handles_.push_back(comm.handle());
  std::vector<Task>& tasks = comm.kind() == Kind::Device ? device_tasks_ : host_tasks_;
  for (const Call& call : calls) tasks.push_back({&comm.executor(), call});
}

void Batch::pair_loop(const Communicator& comm, const Call& call) {
  auto loops = std::find_if(loops_.begin(), loops_.end(), [&](const Loops& each) {
    return each.handle == comm.handle() || each.handle == nullptr;
  });
  if (loops == loops_.end()) loops = loops_.emplace(loops);
  loops->handle = comm.handle();
  if (loops->paired == loops->bytes.size()) loops->kind = call.kind;
  if (loops->kind == call.kind) return loops->bytes.push_back(call.segment_bytes());
  if (const size_t bytes = loops->bytes[loops->paired]; bytes != call.segment_bytes()) {
    comm.refuse(ncclInvalidUsage, "a {} of {} bytes meets its own {} of {} bytes",
                name_of(call.kind), call.segment_bytes(), name_of(loops->kind), bytes);
  }
  ++loops->paired;
}

void Batch::take_turns() {
  for (const Loops& loops : loops_) {
    if (loops.handle == nullptr) break;
    if (loops.paired < loops.bytes.size()) refuse_unpaired(*Visit(loops.handle), loops.kind);
  }
  if (handles_.size() > 1) {
    // In one order for all threads, so that two groups cannot hold each other up.
    std::sort(handles_.begin(), handles_.end());
    handles_.erase(std::unique(handles_.begin(), handles_.end()), handles_.end());
  }
  for (ncclComm_t handle : handles_) turns_.emplace_back(handle)->require_usable();
}

void Batch::run() {
  const ClearAtExit clear_at_exit{*this};
  take_turns();
  // The GPU's work goes first: it only enqueues, where the host's may block.
  if (!device_tasks_.empty()) cuda::submit(device_tasks_);
  for (const Event& event : events_) {
    cuda::record_event(Visit(event.handle)->setup().binding, event.event, event.stream);
  }
  const Executor* failed = host_tasks_.empty() ? nullptr : host::submit(host_tasks_);
  for (const Turn& comm : turns_) {
    if (comm->kind() == Kind::Device || &comm->executor() == failed) comm->require_no_fault();
  }
}

double Batch::predict_seconds() {
  const ClearAtExit clear_at_exit{*this};
  take_turns();
  // A rank's calls follow each other, and ranks run side by side.
  double longest = 0;
  std::map<const Executor*, double> totals;
  for (const auto* tasks : {&host_tasks_, &device_tasks_}) {
    for (const Task& task : *tasks) {
      double& total = totals[task.executor];
      total += task.executor->predict_seconds(task.call);
      longest = std::max(longest, total);
    }
  }
  return longest;
}

void Batch::clear() noexcept {
  host_tasks_.clear();
  device_tasks_.clear();
  handles_.clear();
  events_.clear();
  for (Loops& loops : loops_) {
    if (std::exchange(loops.handle, nullptr) == nullptr) break;
    loops.bytes.clear();
    loops.paired = 0;
  }
  turns_.clear();
}

}  // namespace tutti::comm
