#include "status/figures.h"

#include "common/units.h"

namespace tutti::cli::status {

Period sum_of(const TimeWindow& window) {
  Period sum;
  for (const Period& part : window) {
    sum = {sum.length + part.length, sum.in_calls + part.in_calls, sum.calls + part.calls};
  }
  return sum;
}

double share_in_calls(const Period& period) {
  if (period.length <= 0) return 0;
  return std::clamp(double(period.in_calls) / double(period.length), 0.0, 1.0);
}

std::vector<CallFigures> mean_figures(const Communicator& communicator) {
  struct Total {
    CallFigures sum;
    Nanoseconds ranks = 0, timed_ranks = 0;
  };
  std::map<std::pair<Collective, uint64_t>, Total> totals;
  for (const auto& [rank, activity] : communicator.activity) {
    for (const CallFigures& each : activity.figures) {
      auto& [sum, ranks, timed_ranks] = totals[{each.kind, each.size}];
      ++ranks;
      sum.count += each.count;
      sum.bytes += each.bytes;
      sum.waiting += each.waiting;
      if (each.algorithm) sum.algorithm = each.algorithm;
      if (!each.moving) continue;
      ++timed_ranks;
      sum.moving = sum.moving.value_or(0) + *each.moving;
    }
  }
  std::vector<CallFigures> means;
  for (const auto& [key, total] : totals) {
    const auto& [sum, ranks, timed_ranks] = total;
    means.push_back({key.first, key.second, sum.count / uint64_t(ranks),
                     sum.bytes / uint64_t(ranks), sum.waiting / ranks,
                     sum.moving ? std::optional(*sum.moving / timed_ranks) : std::nullopt,
                     sum.algorithm});
  }
  sort_by_time(means);
  return means;
}

void sort_by_time(std::vector<CallFigures>& figures) {
  std::ranges::stable_sort(figures, std::greater(), [](const CallFigures& each) {
    return std::pair(each.waiting + each.moving.value_or(0), each.bytes);
  });
}

Delay delay_of(const char* cause, double share, const Period& period) {
  const double seconds = to_seconds(period.length);
  return {cause, share, share * seconds / double(period.calls), seconds};
}

std::string describe_delay(const Delay& delay) {
  return fmt::format("by {} a call, or {:.0f}% of the last {:.1f} s",
                     format_time(delay.seconds_per_call), 100 * delay.share, delay.window_seconds);
}

}  // namespace tutti::cli::status
