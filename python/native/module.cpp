// tutti._native. Its stubs, in _native.pyi, say what each name does.
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "line.h"
#include "tensors.h"

namespace tutti::python {
namespace {

using namespace nb::literals;

void define_actions(nb::module_& module) {
  nb::enum_<Action>(module, "Action")
      .value("ALL_REDUCE", Action::AllReduce)
      .value("REDUCE", Action::Reduce)
      .value("BROADCAST", Action::Broadcast)
      .value("ALL_GATHER", Action::AllGather)
      .value("REDUCE_SCATTER", Action::ReduceScatter)
      .value("ALL_TO_ALL", Action::AlltoAll)
      .value("GATHER", Action::Gather)
      .value("SCATTER", Action::Scatter)
      .value("SEND", Action::Send)
      .value("RECV", Action::Recv)
      .value("BARRIER", Action::Barrier)
      .value("GROUP_START", Action::GroupStart)
      .value("GROUP_END", Action::GroupEnd)
      .value("COPY", Action::Copy)
      .value("DESTROY", Action::Destroy);
}

template <typename T>
void define_atomic(nb::class_<Line>& line, const char* name, std::atomic<T> Line::*member) {
  line.def_prop_rw(
      name, [member](const Line& self) { return (self.*member).load(); },
      [member](Line& self, T value) { self.*member = value; });
}

void define_line(nb::module_& module) {
  nb::class_<Line> line(module, "Line");
  line.def(nb::init<uintptr_t, int, int>())
      .def_rw("default_stream", &Line::default_stream)
      .def_rw("calls_made", &Line::calls_made)
      .def_prop_ro("is_in_call", &Line::is_in_call)
      .def_prop_ro("is_reentered", &Line::is_reentered)
      .def("serve", &Line::serve)
      .def("wait_until_idle", &Line::wait_until_idle)
      .def("release_messages", &Line::release_messages)
      .def("disown_in_child", &Line::disown_in_child);
  define_atomic(line, "has_ended", &Line::has_ended);
  define_atomic(line, "is_freed", &Line::is_freed);
  define_atomic(line, "timeout", &Line::timeout);
}

void add_step(Job& job, Action action, uintptr_t source, uintptr_t target, size_t count, int type,
              int op, int root) {
  job.steps.push_back({action, source, target, count, type, op, root});
}

void add_uneven_all_to_all(Job& job, uintptr_t source, uintptr_t target, int type,
                           std::vector<size_t> counts) {
  if (counts.size() != 2 * size_t(job.line.size)) throw nb::value_error("two counts for each rank");
  job.steps.push_back({Action::AlltoAllv, source, target, 0, type, ncclSum, 0, std::move(counts)});
}

void make_message(Job& job, int64_t tag) {
  const bool sends = job.steps.at(0).action == Action::Send;
  job.envelope = Envelope{tag, sends ? TUTTI_SEND_SYNCHRONOUS : TUTTI_RECV_SHORTER};
}

void define_job(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def(nb::init<nb::handle>())
      .def("add", add_step, "action"_a, "source"_a = 0, "target"_a = 0, "count"_a = 0,
           "type"_a = int(ncclUint8), "op"_a = 0, "root"_a = 0)
      .def("add_uneven_all_to_all", add_uneven_all_to_all)
      .def("add_scratch", &Job::add_scratch)
      .def("make_message", make_message)
      .def("keep", [](Job& job, nb::object owner) { job.owners.push_back(std::move(owner)); })
      .def("set_function",
           [](Job& job, nb::object function) { job.function = std::move(function); })
      .def("set_callback",
           [](Job& job, nb::object callback) {
             return job.line.set_callback(job, std::move(callback));
           })
      .def("run", [](Job& job) { job.line.run(job); })
      .def("post", [](nb::pointer_and_handle<Job> job) { job.p->line.post(*job.p, job.h); })
      .def("wait", [](Job& job, double seconds,
                      bool may_run) { return job.line.wait(job, seconds, may_run); })
      .def("cancel", [](const Job& job) { job.line.cancel(job); })
      .def_rw("timeout", &Job::timeout)
      .def_ro("handle", &Job::handle)
      .def_ro("owners", &Job::owners)
      .def_ro("stream", &Job::stream)
      .def_ro("source_rank", &Job::source_rank)
      .def_prop_ro("is_message", [](const Job& job) { return job.envelope.has_value(); })
      .def_prop_ro("failure", [](const Job& job) { return Line::describe(job.failure); });
}

}  // namespace
}  // namespace tutti::python

// NOLINTNEXTLINE(readability-identifier-naming, performance-unnecessary-value-param)
NB_MODULE(_native, module) {
  using namespace tutti::python;
  nb::set_leak_warnings(false);  // An unfinished message keeps its buffer until the process ends.
  define_actions(module);
  define_line(module);
  define_job(module);
  define_array_calls(module);
  define_tensor_calls(module);
  module.def("run_together", [](const std::vector<Job*>& jobs) { Line::run_together(jobs); });
  module.def("use_library", use_library);
  module.def("set_main_thread", set_main_thread);
  module.def("interrupt_with", interrupt_with);
  module.def("take_interrupt", take_interrupt);
  module.attr("INTERRUPT_CHECK") = reinterpret_cast<uintptr_t>(&check_for_interrupt);
}
