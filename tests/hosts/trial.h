// A trial makes a world of its own, often in namespaces, and mostly sleeps. All run at once, each
// in its own process, as Host_Name.Holds and Gpu_Name.Holds.
#pragma once

#include <gmock/gmock.h>

#include "support/faults.h"
#include "support/must.h"
#include "support/world.h"

namespace tutti::test {

bool add_trial(const char* name, void (*body)(tuttiKind_t), const char* file, int line);

#define TRIAL(name)                                                             \
  struct name {                                                                 \
    static void run(tuttiKind_t kind);                                          \
    static inline const bool added = add_trial(#name, run, __FILE__, __LINE__); \
  };                                                                            \
  void name::run(tuttiKind_t kind)

}  // namespace tutti::test
