// Sums and means over the statistics of ranks.
#pragma once

#include <algorithm>

#include "status/findings.h"

namespace tutti::cli::status {

Period sum_of(const TimeWindow& window);
double share_in_calls(const Period& period);

// For each kind and size, the mean over the ranks that have made such calls. The longest first.
std::vector<CallFigures> mean_figures(const Communicator& communicator);
void sort_by_time(std::vector<CallFigures>& figures);

Delay delay_of(const char* cause, double share, const Period& period);
// "by 8 ms a call, or 66% of the last 3 s".
std::string describe_delay(const Delay& delay);

// The upper one of two in the middle.
template <typename Value>
int median_by(std::vector<int> ranks, Value value) {
  const auto middle = ranks.begin() + std::ssize(ranks) / 2;
  std::ranges::nth_element(ranks, middle, {}, value);
  return *middle;
}

}  // namespace tutti::cli::status
