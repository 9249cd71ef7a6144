#pragma once

namespace tutti::test {

// In place of RUN_ALL_TESTS: runs each suite in a process of its own, several at once, so that
// one's sleep overlaps another's work. Suites whose names start with Gpu_ have a limit of their
// own. TUTTI_TEST_JOBS replaces both limits, and 1 runs everything in this process.
int run_suites_side_by_side(int at_once, int at_once_on_gpu);

}  // namespace tutti::test
