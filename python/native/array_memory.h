// An array's memory and element type. A plain buffer is read here, and all else by the package.
#pragma once

#include <string>

#include "job.h"

namespace tutti::python {

// Raises the package's ArgumentError.
[[noreturn]] void refuse(const nb::str& cause);
template <typename... Args>
[[noreturn]] void refuse(const char* format, const Args&... args) {
  refuse(nb::str(format).format(args...));
}

struct Reduction {
  size_t parts;  // The library's elements for one of the array's.
  int type;
  int op;
};

// There is one for each name, which lives for good.
struct Dtype {
  Reduction reduction(nb::handle op, bool is_on_cpu);

  nb::str name;
  int copy_type;
  size_t copy_width;
  std::array<nb::dict, 2> reductions = {};  // By operator, for a GPU and for the CPU.
};

struct Memory {
  // The library's elements in a copy of so many of the array's.
  size_t copied(size_t elements) const noexcept { return elements * width / dtype->copy_width; }

  uintptr_t address;
  size_t length;
  size_t width;
  Dtype* dtype;
};

enum class Access : uint8_t { Read, Write };

// The job keeps the array where it is. `name` is the argument's.
Memory hold_array(Job& job, nb::handle array, const char* name, Access access);

}  // namespace tutti::python
