#include "library.h"

#include <dlfcn.h>

#include <stdexcept>

namespace tutti::python {
namespace {

template <typename Function>
void look_up(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (function == nullptr) throw std::runtime_error(std::string("it lacks ") + name);
}

}  // namespace

void use_library(uintptr_t handle) {
#define TUTTI_LOOK_UP(name) look_up(reinterpret_cast<void*>(handle), #name, library.name);
  TUTTI_FOR_EACH_FUNCTION(TUTTI_LOOK_UP)
#undef TUTTI_LOOK_UP
}

Failure Failure::of(ncclResult_t code) {
  Failure failure;
  failure.code = code;
  if (code != ncclSuccess) failure.cause = library.tuttiGetThreadError(&failure.culprit);
  return failure;
}

}  // namespace tutti::python
