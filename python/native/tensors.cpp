#include "tensors.h"

#include "line.h"

namespace tutti::python {
namespace {

// It is never freed, as the interpreter would be gone by then.
struct Name : nb::handle {
  explicit Name(const char* text) : nb::handle(PyUnicode_InternFromString(text)) {}
};

// Reaching PyTorch through Python lets one build serve all of its releases.
struct Torch {
  static const Torch& get() {
    static const Torch* torch = nullptr;  // Not a guarded one, as an import may release the GIL.
    if (torch == nullptr) torch = new Torch;
    return *torch;
  }
  static nb::handle in(const char* module, const char* name) {
    return nb::object(nb::module_::import_(module).attr(name)).release();
  }

  nb::handle tensor_type = in("torch", "Tensor");
  nb::handle parameter_type = in("torch.nn", "Parameter");
  nb::handle strided = in("torch", "strided");
  nb::handle is_profiling = in("torch.autograd", "_profiler_enabled");
  nb::handle work_type = in("tutti._torch.work", "Work");
  nb::handle copy_type_of = in("tutti._torch.tensors", "copy_type_of");
  nb::handle plain_reduction = in("tutti._torch.tensors", "plain_reduction");
  Name is_cpu{"is_cpu"}, layout{"layout"}, is_conj{"is_conj"}, is_neg{"is_neg"},
      is_contiguous{"is_contiguous"}, data_ptr{"data_ptr"}, numel{"numel"}, nbytes{"nbytes"},
      dtype{"dtype"}, reduce_op{"reduceOp"}, root_rank{"rootRank"}, timeout{"timeout"},
      total_seconds{"total_seconds"}, async_op{"asyncOp"}, outputs{"outputs"}, line{"handle"},
      start{"start"};
};

bool is_true(const nb::object& value) noexcept { return value.ptr() == Py_True; }

bool is_plain(nb::handle tensor) {
  const Torch& torch = Torch::get();
  return !is_true(tensor.attr(torch.is_conj)()) && !is_true(tensor.attr(torch.is_neg)()) &&
         is_true(tensor.attr(torch.is_contiguous)());
}

struct PlainTensor {
  // Nothing unless the list has just one tensor, of no special sort.
  static std::optional<PlainTensor> only_in(const nb::list& list) {
    const Torch& torch = Torch::get();
    if (list.size() != 1) return std::nullopt;
    const nb::handle tensor = PyList_GET_ITEM(list.ptr(), 0);
    if (!(tensor.type().is(torch.tensor_type) || tensor.type().is(torch.parameter_type)) ||
        !is_true(tensor.attr(torch.is_cpu)) || !torch.strided.is(tensor.attr(torch.layout)) ||
        !is_plain(tensor)) {
      return std::nullopt;
    }
    return PlainTensor{tensor, tensor.attr(torch.dtype),
                       nb::cast<uintptr_t>(tensor.attr(torch.data_ptr)()),
                       nb::cast<size_t>(tensor.attr(torch.nbytes))};
  }

  // Whether it has a block like `part` for each rank, and `part` is this rank's or lies elsewhere.
  bool has_blocks_like(const PlainTensor& part, const Line& line) const noexcept {
    return dtype.is(part.dtype) && bytes == part.bytes * size_t(line.size) &&
           (part.address == address + part.bytes * size_t(line.rank) ||
            part.address >= address + bytes || address >= part.address + part.bytes);
  }

  nb::handle tensor;
  nb::object dtype;
  uintptr_t address;
  size_t bytes;
};

int field_of(const nb::object& tuple, int index) noexcept {
  return int(PyLong_AsLong(PyTuple_GET_ITEM(tuple.ptr(), index)));
}

std::optional<Step> plain_step(const Line& line, Action action, const nb::list& targets,
                               const nb::list& sources, nb::handle options) {
  const Torch& torch = Torch::get();
  const auto source = PlainTensor::only_in(sources);
  const auto target = targets.is(sources) ? source : PlainTensor::only_in(targets);
  if (!source || !target ||
      (action == Action::AllGather && !target->has_blocks_like(*source, line)) ||
      (action == Action::ReduceScatter && !source->has_blocks_like(*target, line))) {
    return std::nullopt;
  }
  Step step{action, source->address, target->address};
  if (action == Action::AllReduce || action == Action::ReduceScatter) {
    const nb::object how =
        torch.plain_reduction(nb::hash(options.attr(torch.reduce_op)), source->dtype);
    if (how.is_none()) return std::nullopt;
    step.count = nb::cast<size_t>(target->tensor.attr(torch.numel)()) * size_t(field_of(how, 0));
    step.type = field_of(how, 1);
    step.op = field_of(how, 2);
    return step;
  }
  const nb::object copy = torch.copy_type_of(source->dtype);
  step.type = field_of(copy, 0);
  step.count = source->bytes / size_t(field_of(copy, 1));
  if (action != Action::Broadcast) return step;
  const auto root = nb::cast<int64_t>(options.attr(torch.root_rank));
  step.root = int(root);
  return root >= 0 && root < line.size ? std::optional(step) : std::nullopt;
}

// Engine.start, for a call that blocks and that nothing watches.
bool only_needs_running(nb::handle options) {
  const Torch& torch = Torch::get();
  return nb::getattr(options, torch.async_op, Py_True).ptr() == Py_False &&
         nb::cast<double>(options.attr(torch.timeout).attr(torch.total_seconds)()) <= 0 &&
         !is_true(torch.is_profiling());
}

nb::object issue_plain(nb::handle engine, nb::handle name, int action, nb::handle targets_given,
                       nb::handle sources_given, nb::handle options) {
  const Torch& torch = Torch::get();
  // The program may empty its own lists while the call still needs their tensors.
  const nb::list sources(sources_given);
  const nb::list targets = targets_given.is(sources_given) ? sources : nb::list(targets_given);
  const nb::object made = Job::make(engine.attr(torch.line));
  Job& job = *nb::inst_ptr<Job>(made);
  std::optional<Step> step = plain_step(job.line, Action(action), targets, sources, options);
  if (!step) return nb::none();
  job.steps.push_back(std::move(*step));
  if (!only_needs_running(options)) {
    return engine.attr(torch.start)(name, options, made, nb::none(), targets, sources);
  }
  ++job.line.calls_made;
  job.line.run(job);
  nb::object work = torch.work_type();
  work.attr(torch.outputs) = targets;
  return work;
}

}  // namespace

void define_tensor_calls(nb::module_& module) {
  module.def("is_plain", is_plain);
  module.def("issue_plain", issue_plain);
}

}  // namespace tutti::python
