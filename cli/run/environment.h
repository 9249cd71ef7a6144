// The variables that `tutti run` sets in its own environment, for the program to inherit.
#pragma once

#include <string>

#include "base/fd.h"

namespace tutti::cli {

// Returns a descriptor that must stay open while the job runs, if one was needed.
Fd preload(const std::string& library);

// A dlopen of libnccl.so.2 gets the preloaded library by its soname. Other names need help.
void redirect_other_names(const std::string& library, bool is_own);

// Unique on this host.
std::string name_for_job();

// The variables that torchrun sets, apart from each rank's own.
void describe_world(int ranks);

}  // namespace tutti::cli
