// Who waits for whom in one communicator, and whom one waiting rank really lacks.
#pragma once

#include <functional>
#include <map>

#include "control/messages/reports.h"

namespace tutti {

// How strongly a rank that is in no collective is suspected of holding up collective `number`.
enum class Suspicion : uint8_t {
  Certain,     // It has not made the call, is stopped, has left, or waits for something else.
  Unanswered,  // Its host says nothing.
  Slight,      // It has made the call and runs, or has left with its last call unknown.
};
// A number of 0 stands for a call whose place in the rank's journal is unknown.
Suspicion suspicion_of(const RankReport& report, uint64_t number) noexcept;

struct Diagnosis {
  // In a collective, ranks that only wait in it themselves are passed over.
  std::vector<int> missing;
  int root_cause = 0;      // Where the waits end, or the lowest rank of the cycle.
  std::vector<int> cycle;  // Ranks that wait for each other, where the waits have no end.
};

class WaitGraph {
 public:
  using Source = std::function<RankReport(int rank)>;

  // With `counts_replays`, a rank's count of collectives shows whether it has made a call.
  WaitGraph(int size, bool counts_replays, Source source);

  Diagnosis diagnose(int waiter, const CallRecord& call, std::span<const int> absent);
  const RankReport& report_on(int rank);

 private:
  std::vector<int> awaited_by(int rank);
  bool waits_in_collective(int rank);
  std::vector<int> find_missing(std::span<const int> absent);
  std::vector<int> most_suspect(const std::vector<int>& ranks);
  // Breadth first from `start`, through the ranks that `passes`. Gives the others that it reaches.
  std::vector<int> find_ends(std::span<const int> start, const std::function<bool(int)>& passes);
  std::vector<int> find_cycle(int start);

  const int size_;
  const bool counts_replays_;
  const Source source_;
  std::map<int, RankReport> reports_;
  std::map<uint64_t, int> first_rank_of_process_;
  uint64_t number_ = 0;  // Of the collective in question, for suspicion_of().
};

}  // namespace tutti
