#pragma once

#include "chaos/ledger.h"

namespace tutti::test::chaos {

// The life of one forked process. It plays its ranks in run after run, and looks for leaks between.
[[noreturn]] void serve(const Setting& setting, Ledger& ledger, int process);

}  // namespace tutti::test::chaos
