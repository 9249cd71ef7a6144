// A scenario is one test body, which runs in each kind and layout that it names. Its tests are
// called Kind_Layout.Scenario, as in Gpu_Processes4.EveryRoot, and a suite's tests share a world.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>

#include "support/cases.h"
#include "support/must.h"

namespace tutti::test {

// The layouts. In "Grouped", one thread drives all ranks; "Mixed" has processes of threads that
// drive several each. "Bare" GPU layouts leave CUDA with its default of 8 hardware queues.
inline constexpr uint32_t kThreads2 = 1U << 0;
inline constexpr uint32_t kThreads5 = 1U << 1;
inline constexpr uint32_t kGrouped3 = 1U << 2;
inline constexpr uint32_t kProcesses2 = 1U << 3;
inline constexpr uint32_t kProcesses4 = 1U << 4;
inline constexpr uint32_t kMixed8 = 1U << 5;
inline constexpr uint32_t kBareThreads8 = 1U << 6;
inline constexpr uint32_t kBareProcesses8 = 1U << 7;
inline constexpr uint32_t kBareThreads64 = 1U << 8;
inline constexpr uint32_t kProcesses16 = 1U << 9;
inline constexpr uint32_t kMixed64 = 1U << 10;
// "Net" layouts span hosts. Net2x1 also runs the scenarios of Processes2, and Net2x2 those of
// Processes4, but for the ones marked kOneHost.
inline constexpr uint32_t kEveryNet = 1U << 11;  // All but Net8 and Net11x2.
inline constexpr uint32_t kNet8 = 1U << 12;
inline constexpr uint32_t kNet11 = 1U << 13;      // More hosts than one level of a sum combines.
inline constexpr uint32_t kNetVerbs4 = 1U << 14;  // It also runs the scenarios of Processes4.
inline constexpr uint32_t kCore =
    kThreads2 | kThreads5 | kGrouped3 | kProcesses2 | kProcesses4 | kMixed8 | kEveryNet;
// One of each sort, for scenarios that make many communicators.
inline constexpr uint32_t kEachSort = kThreads5 | kGrouped3 | kProcesses4 | kMixed8;

inline constexpr uint32_t kOneHost = 1U << 23;
inline constexpr uint32_t kHostOnly = 1U << 24;
inline constexpr uint32_t kGpuOnly = 1U << 25;
inline constexpr uint32_t kFullOnly = 1U << 26;  // Needs TUTTI_TEST_FULL=1.
// These run last, in this order, and with no communicator left over from earlier tests.
inline constexpr uint32_t kFault = 1U << 30;
inline constexpr uint32_t kDeadly = 1U << 31;  // Starts with at least 4 living ranks.

bool add_scenario(const char* name, uint32_t where, void (*body)(Worker&), const char* file,
                  int line);

#define SCENARIO(name, where)                                                             \
  struct name {                                                                           \
    static void run(Worker& worker);                                                      \
    static inline const bool added = add_scenario(#name, where, run, __FILE__, __LINE__); \
  };                                                                                      \
  void name::run(Worker& worker)

}  // namespace tutti::test
