// PyTorch's commonest collectives, on one plain tensor each way. The package takes all others, and
// words every refusal.
#pragma once

#include "interpreter.h"

namespace tutti::python {

void define_tensor_calls(nb::module_& module);

}  // namespace tutti::python
