// The sentences in faults and stall reports. docs/troubleshooting.md explains each.
#pragma once

#include <span>
#include <string>

#include "control/messages/reports.h"
#include "control/messages/roster.h"

namespace tutti {

inline constexpr const char* kGroupAdvice =
    "a thread that calls for several ranks must put the calls between ncclGroupStart and "
    "ncclGroupEnd";

// "rank 3", or "ranks 1, 4-7 and 12 more". `total` counts those that are not listed, too.
std::string list_ranks(std::span<const int> ranks, size_t total = 0);

// "call 2 (AllReduce of 200 float32 with sum)".
std::string describe_call(const CallRecord& call);
// "was killed by signal 9", to follow a rank's name.
std::string describe_fate(Standing standing);
// With its host and pid, where they are known.
std::string name_of(const RankReport& report);
// "the last call of rank 1 (host node7, pid 4711) was call 1 (...)", or what it waits for.
std::string describe_activity(const RankReport& report);
// `in_one_call` is for ranks that all wait in the same collective.
std::string describe_cycle(const std::string& ranks, bool in_one_call);

Fault mismatch_fault(const Mismatch& mismatch);
// For a difference that lies further back than the ranks' chains reach.
Fault forgotten_mismatch_fault(uint64_t latest_call_number, int rank, int other_rank);
// `missed` is the call in which another rank still needs it, if there is one.
Fault departure_fault(const Roster& roster, int rank, Standing standing,
                      const CallRecord& missed = {});
Fault timeout_fault(int culprit, double limit_seconds, const std::string& stall);

}  // namespace tutti
