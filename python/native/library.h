// The C library, as the package has loaded it. That may be a preloaded one, so nothing links to it.
#pragma once

#include <tutti.h>

#include <string>

namespace tutti::python {

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TUTTI_FOR_EACH_FUNCTION(X)                                                              \
  X(ncclAllReduce) X(ncclReduce) X(ncclBroadcast) X(ncclAllGather) X(ncclReduceScatter)         \
  X(ncclAlltoAll) X(ncclGather) X(ncclScatter) X(ncclSend) X(ncclRecv) X(tuttiBarrier)          \
  X(tuttiAllGatherv) X(tuttiReduceScatterv) X(tuttiAlltoAllv) X(ncclGroupStart) X(ncclGroupEnd) \
  X(ncclCommDestroy) X(tuttiCommSetTimeout) X(tuttiGetThreadError) X(tuttiMessageSend)          \
  X(tuttiMessageRecv) X(tuttiMessageWait) X(tuttiMessageCancel) X(tuttiCommNoteOverlap)
// clang-format on

struct Library {
#define TUTTI_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
  TUTTI_FOR_EACH_FUNCTION(TUTTI_DECLARE_FUNCTION)
#undef TUTTI_DECLARE_FUNCTION
};
// NOLINTEND(bugprone-macro-parentheses)

inline Library library;

// Takes what dlopen returned.
void use_library(uintptr_t handle);

struct Failure {
  // For a result that this thread's latest call gave.
  static Failure of(ncclResult_t code);

  ncclResult_t code = ncclSuccess;
  int culprit = -1;
  std::string cause;
};

}  // namespace tutti::python
