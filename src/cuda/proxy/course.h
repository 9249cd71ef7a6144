// A schedule as the proxy runs it, and the calls that one launch serves.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/call.h"
#include "schedule/pattern.h"
#include "schedule/schedule.h"

namespace tutti::cuda {

struct CourseStep {
  Step step;
  std::vector<int> senders, receivers;  // The peers among its sources, and among its targets.
  bool uses_output = false;
};

struct Course {
  explicit Course(Schedule schedule);

  size_t parts;
  bool reads_output = false;
  std::vector<CourseStep> steps;
};

struct PlannedCall {
  Call call;
  // One for each channel. A transfer has one, or none if the rank is its own peer.
  std::shared_ptr<const std::vector<Course>> courses;
  size_t chunk_bytes;
  Protocol protocol = Protocol::Simple;
};

// All collectives, or all transfers.
struct Errand {
  std::vector<PlannedCall> calls;
  int blocks = 1;
  uint32_t passes = 0;                              // After the first, each behind a gate.
  int lead = 0;                                     // The rank of the island whose gate that is.
  std::optional<std::weak_ptr<const void>> graphs;  // If it is captured: those that replay it.
};

}  // namespace tutti::cuda
