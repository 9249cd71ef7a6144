// Rank 0's roll call of the launcher's processes.
#pragma once

#include "doctor/options.h"
#include "doctor/report.h"
#include "meeting/channel.h"
#include "meeting/entrance.h"

namespace tutti::cli::doctor {

struct Attendee {
  Channel channel;
  Json card;
};

struct Roll {
  std::map<int, Attendee> attendees;  // By rank.
  std::vector<int> absent_ranks;
  Checks complaints;
};

// Returns when all have arrived, or after the wait. `own` leads to rank 0 itself.
Roll call_roll(Entrance& entrance, Socket own, int processes, double wait_seconds);

}  // namespace tutti::cli::doctor
