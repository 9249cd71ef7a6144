#pragma once

#include <functional>
#include <string>

#include "guest/injection.h"

namespace tutti::guest {

// Runs a trial that records its call sites, and then trials in which one of them fails: a sample,
// or all with TUTTI_TEST_FULL=1. Several run at once, in processes of their own.
void sweep(const std::function<void(Injection&)>& run_trial);

std::string describe(const Injection& injection);

}  // namespace tutti::guest
