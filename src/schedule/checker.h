// Proves schedules right, by running those of all ranks on symbols in place of data.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "schedule/schedule.h"

namespace tutti {

// What the schedules are meant to do.
struct Claim {
  Collective kind;
  Layout layout;
  int root = 0;
  bool keeps_order = false;  // That which kOrderRadix describes.
};

// Takes one schedule per rank, and describes the first flaw. With none, in place and out of place:
//  - every phase obeys the rules in schedule.h, and only outputs are written;
//  - no input is overwritten before its last use;
//  - each output holds each of its contributions once, combined in order if that is claimed;
//  - `completes` marks exactly the steps that finish a reduction;
//  - each source of a step that combines holds as many inputs as its `terms` says;
//  - all ranks of an AllReduce get the same expression, and so the same bits;
//  - with queues of kQueueDepth slots nothing deadlocks, and no message is left over.
std::optional<std::string> find_flaw(const Claim& claim, std::span<const Schedule> schedules);

}  // namespace tutti
