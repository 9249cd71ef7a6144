// What the TUTTI_TEST_* variables and the machine allow a test run to do.
#pragma once

#include <tutti.h>

#include <cstdint>

namespace tutti::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

struct Options {
  bool full;      // TUTTI_TEST_FULL=1: every case, long repeats and multi-GiB buffers.
  bool verbose;   // TUTTI_TEST_VERBOSE=1: print the ranks' output for passing tests too.
  uint64_t seed;  // TUTTI_TEST_SEED: picks the samples, inputs and random programs.
  double share;   // TUTTI_TEST_SHARE: scales how many cases are sampled.
  double slack;   // TUTTI_TEST_SLACK: scales the limits that Tutti promises; 1 is to the letter.
  int restarts;   // TUTTI_TEST_RESTARTS: how often a placement's world is replaced after breaking.
  int jobs;       // TUTTI_TEST_JOBS: how many suites run at once. 0 leaves that to the program.
};
const Options& options();

// TUTTI_TEST_TIMEOUT: the ranks' TUTTI_TIMEOUT. A world that stands still twice as long is killed.
double timeout_seconds(tuttiKind_t kind);

inline double with_slack(double promised) { return promised * options().slack; }

// Asks a child process, so the caller can still fork. 0 in a build without CUDA, and -1 where a GPU
// is present but unusable.
int gpu_count();
// Under scripts/virtual-gpus, whose GPUs are far slower than real ones.
bool gpus_are_virtual();
bool gpus_are_virtual_amd();

// A clock that all processes share.
double now_seconds();
void sleep_seconds(double seconds);

// Polls until `condition` holds, and is false if `seconds` pass first.
bool holds_within(double seconds, auto&& condition) {
  const double deadline = now_seconds() + seconds;
  while (!condition()) {
    if (now_seconds() > deadline) return condition();
    sleep_seconds(0.002);
  }
  return true;
}

}  // namespace tutti::test
