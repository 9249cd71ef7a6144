#include "array_memory.h"

#include <map>

namespace tutti::python {
namespace {

constexpr size_t kMostFormatsKept = 64;

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

// The tables here are never freed, as the interpreter would be gone by then.
Dtype* dtype_named(const nb::str& name) {
  static auto& dtypes = *new std::map<std::string, Dtype, std::less<>>;
  const std::string_view text = name.c_str();
  if (const auto found = dtypes.find(text); found != dtypes.end()) return &found->second;
  const nb::object copy = from_package("tutti._elements", "copy_of")(name);
  Dtype dtype{name, nb::cast<int>(copy[0]), nb::cast<size_t>(copy[1])};
  return &dtypes.emplace(text, std::move(dtype)).first->second;
}

// Null where the package has to word a refusal.
Dtype* dtype_of(const Py_buffer& buffer) {
  struct Known {
    std::string format;
    Py_ssize_t width;
    Dtype* dtype;
  };
  static auto& known = *new std::vector<Known>;
  const char* const format = buffer.format != nullptr ? buffer.format : "B";
  for (const Known& each : known) {
    if (each.width == buffer.itemsize && each.format == format) return each.dtype;
  }
  const nb::object name = from_package("tutti._arrays", "dtype_of_format")(format, buffer.itemsize);
  if (name.is_none() || buffer.itemsize == 0) return nullptr;
  Dtype* const dtype = dtype_named(nb::str(name));
  if (known.size() < kMostFormatsKept) known.push_back({format, buffer.itemsize, dtype});
  return dtype;
}

}  // namespace

void refuse(const nb::str& cause) {
  PyErr_SetObject(from_package("tutti._errors", "ArgumentError").ptr(), cause.ptr());
  throw nb::python_error();
}

Reduction Dtype::reduction(nb::handle op, bool is_on_cpu) {
  nb::dict& known = reductions[is_on_cpu ? 1 : 0];
  nb::handle found = PyDict_GetItem(known.ptr(), op.ptr());
  if (!found.is_valid()) {
    const nb::object made = from_package("tutti._elements", "reduction_of")(name, op, is_on_cpu);
    known[op] = made;
    found = made;
  }
  const auto field = [&](int index) { return PyLong_AsLong(PyTuple_GetItem(found.ptr(), index)); };
  return {size_t(field(0)), int(field(1)), int(field(2))};
}

Memory hold_array(Job& job, nb::handle array, const char* name, Access access) {
  const int flags =
      PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (access == Access::Write ? PyBUF_WRITABLE : 0);
  if (const Py_buffer* const buffer = job.hold_buffer(array, flags)) {
    if (Dtype* const dtype = dtype_of(*buffer)) {
      return {reinterpret_cast<uintptr_t>(buffer->buf), size_t(buffer->len / buffer->itemsize),
              size_t(buffer->itemsize), dtype};
    }
  }
  static const nb::handle memory_of = from_package("tutti._arrays", "memory_of").release();
  const nb::object stream = job.stream != 0 ? nb::cast(job.stream) : nb::none();
  const nb::object memory = memory_of(array, name, stream, access == Access::Write);
  job.owners.push_back(memory);
  return {nb::cast<uintptr_t>(memory[0]), nb::cast<size_t>(memory[1]), nb::cast<size_t>(memory[2]),
          dtype_named(nb::str(nb::object(memory[3])))};
}

}  // namespace tutti::python
