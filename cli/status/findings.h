// What is wrong with a job, and whom to look at.
#pragma once

#include "status/job.h"

namespace tutti::cli::status {

struct Suspect {
  uint64_t communicator = 0;  // 0 for a rank that has none yet.
  int rank = -1;              // -1 for a process as a whole.
  Member process{};           // Its pid is 0 if it is unknown.
  bool waits_itself = false;
};

// What a straggler costs the other ranks.
struct Delay {
  const char* cause;  // "late" or "link".
  double share;       // Of their time.
  double seconds_per_call;
  double window_seconds;
};

struct Finding {
  // "fault", "mismatch", "wait", "deadlock", "init", "stopped", "no_answer", "departure" or
  // "straggler".
  const char* kind = "";
  bool is_problem = true;  // A short wait is none, and neither is a straggler.
  uint64_t communicator = 0;
  std::string text;
  std::vector<std::string> details;
  std::vector<Suspect> suspects;
  std::optional<Delay> delay = {};
};

struct Verdict {
  bool is_healthy() const;

  std::vector<Finding> findings;  // The most telling first.
  std::vector<Suspect> look_at;   // One for each process, where that is known.
};

Verdict examine(const Job& job);

}  // namespace tutti::cli::status
