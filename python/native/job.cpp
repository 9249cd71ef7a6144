#include "job.h"

#include <cstring>

#include "line.h"

namespace tutti::python {

Job::Job(nb::handle line_object)
    : handle(nb::borrow(line_object)), line(nb::cast<Line&>(line_object)) {
  if (line.has_ended) Line::raise_ending(handle);
}

nb::object Job::make(nb::handle line_object) {
  nb::object made = nb::inst_alloc(nb::type<Job>());
  std::construct_at(nb::inst_ptr<Job>(made), line_object);
  nb::inst_mark_ready(made);
  return made;
}

const Py_buffer* Job::hold_buffer(nb::handle array, int flags) noexcept {
  if (buffer_count == buffers.size() || PyObject_CheckBuffer(array.ptr()) == 0) return nullptr;
  if (PyObject_GetBuffer(array.ptr(), &buffers[buffer_count], flags) == 0) {
    return &buffers[buffer_count++];
  }
  PyErr_Clear();
  return nullptr;
}

uintptr_t Job::add_scratch(size_t bytes) {
  scratch.push_back(std::make_unique_for_overwrite<std::byte[]>(bytes));
  return reinterpret_cast<uintptr_t>(scratch.back().get());
}

void Job::release_memory() noexcept {
  while (buffer_count > 0) PyBuffer_Release(&buffers[--buffer_count]);
  scratch.clear();
  std::exchange(owners, {}).clear();  // Letting go of one may run any Python.
  function.reset();
}

ncclResult_t Job::perform(const Step& step) noexcept {
  const auto* const source = reinterpret_cast<const void*>(step.source);
  auto* const target = reinterpret_cast<void*>(step.target);
  const size_t count = step.count;
  const size_t* const counts = step.counts.data();
  const auto type = ncclDataType_t(step.type);
  const auto op = ncclRedOp_t(step.op);
  ncclComm_t comm = line.comm;
  auto* const on = reinterpret_cast<cudaStream_t>(stream);
  switch (step.action) {
    case Action::AllReduce:
      return library.ncclAllReduce(source, target, count, type, op, comm, on);
    case Action::Reduce:
      return library.ncclReduce(source, target, count, type, op, step.root, comm, on);
    case Action::Broadcast:
      return library.ncclBroadcast(source, target, count, type, step.root, comm, on);
    case Action::AllGather:
      return library.ncclAllGather(source, target, count, type, comm, on);
    case Action::ReduceScatter:
      return library.ncclReduceScatter(source, target, count, type, op, comm, on);
    case Action::AlltoAll:
      return library.ncclAlltoAll(source, target, count, type, comm, on);
    case Action::Gather:
      return library.ncclGather(source, target, count, type, step.root, comm, on);
    case Action::Scatter:
      return library.ncclScatter(source, target, count, type, step.root, comm, on);
    case Action::Send:
      return library.ncclSend(source, count, type, step.root, comm, on);
    case Action::Recv:
      return library.ncclRecv(target, count, type, step.root, comm, on);
    case Action::Barrier:
      return library.tuttiBarrier(comm, on);
    case Action::AllGatherv:
      return library.tuttiAllGatherv(source, target, counts, nullptr, type, comm, on);
    case Action::ReduceScatterv:
      return library.tuttiReduceScatterv(source, counts, nullptr, target, type, op, comm, on);
    case Action::AlltoAllv:
      return library.tuttiAlltoAllv(source, counts, nullptr, target, counts + line.size, nullptr,
                                    type, comm, on);
    case Action::GroupStart:
      return library.ncclGroupStart();
    case Action::GroupEnd:
      return library.ncclGroupEnd();
    case Action::Copy:
      if (count != 0) std::memmove(target, source, count);
      return ncclSuccess;
    case Action::Destroy:
      break;
  }
  if (line.has_ended.exchange(true)) return ncclSuccess;
  const ncclResult_t result = library.ncclCommDestroy(comm);
  line.is_freed = true;
  return result;
}

ncclResult_t Job::perform_steps() noexcept {
  ncclResult_t result = ncclSuccess;
  bool is_in_group = false;
  for (const Step& step : steps) {
    result = perform(step);
    if (step.action == Action::GroupStart) is_in_group = result == ncclSuccess;
    if (step.action == Action::GroupEnd) is_in_group = false;
    if (result != ncclSuccess && !is_in_group) break;  // A group's end repeats any refusal.
  }
  return result;
}

ncclResult_t Job::post_message() noexcept {
  const Step& step = steps.front();
  auto& [tag, flags, message] = *envelope;
  const auto type = ncclDataType_t(step.type);
  return step.action == Action::Send
             ? library.tuttiMessageSend(reinterpret_cast<const void*>(step.source), step.count,
                                        type, step.root, tag, flags, line.comm, &message)
             : library.tuttiMessageRecv(reinterpret_cast<void*>(step.target), step.count, type,
                                        step.root, tag, flags, line.comm, &message);
}

ncclResult_t Job::wait_for_message(int milliseconds) noexcept {
  const ncclResult_t result =
      library.tuttiMessageWait(line.comm, envelope->message, milliseconds, &source_rank, nullptr);
  if (result != ncclInProgress) failure = Failure::of(result);
  return result;
}

}  // namespace tutti::python
