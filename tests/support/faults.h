// What every fault must lead to, and ways to bring faults about.
#pragma once

#include <string>
#include <vector>

#include "support/cases.h"
#include "support/system.h"

namespace tutti::test {

// The second within which Tutti promises an error, an abort or a destroy.
inline double prompt_seconds() { return with_slack(1); }

// A TUTTI_TIMEOUT that a test can wait for, and that setting up on a busy machine stays under.
inline constexpr double kShortTimeout = kSanitized ? 4 : 1.5;
Environment short_waits(bool with_timeout);

// "rank 2", but not "rank 21"; a list as in "ranks 1, 2" counts.
bool names_rank(const std::string& text, int rank);

struct Failure {
  ncclResult_t code;
  std::vector<std::string> words = {};  // What the message has to hold.
  int culprit = -1;                     // The rank that it has to name.
};

// For a member whose call gave `returned`. Checks that the
// communicator has the error promptly after `since`, and that later calls are refused with it.
void expect_failure(Communicator& comm, ncclResult_t returned, const Failure& failure,
                    double since);

// Aborts or destroys this worker's handles, which has to be prompt.
void expect_prompt_end(Communicator& comm, bool abort);

// Waits for a line of the world's output that reports a stall and names the rank.
std::string wait_for_stall_report(Worker& worker, int absent_rank);

void wait_until_stopped(int pid);

}  // namespace tutti::test
