// From the arguments of a Communicator's calls to jobs.
#pragma once

#include "interpreter.h"

namespace tutti::python {

void define_array_calls(nb::module_& module);

}  // namespace tutti::python
