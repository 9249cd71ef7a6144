// What becomes of a long wait: a report, a timeout, or a fault for a rank that will never come.
#pragma once

#include "control/health/wait_graph.h"
#include "control/session/site.h"

namespace tutti {

// Tells when a rank that has left is still needed. The first report after its departure may
// describe an earlier moment, and on a GPU so may the second.
class Strikes {
 public:
  // It is out no sooner than `patience_seconds` after its first strike.
  bool is_out(int rank, const CallRecord& wait, double patience_seconds = 0);

 private:
  struct Count {
    int strikes = 0;
    Moment first = ControlClock::now();
  };
  std::map<std::tuple<int, Collective, uint64_t>, Count> counts_;
};

// One rank's. It needs the control mutex.
class StallWatch {
 public:
  StallWatch(Site& site, int rank, const Settings& settings);
  void still_waiting(const Wait& wait);
  void set_own_timeout(double seconds) noexcept { own_timeout_seconds_ = seconds; }

 private:
  bool blame_departure(const Wait& wait, const CallRecord& call);
  bool has_bytes_under_way(int rank, const CallRecord& call) const;
  void tell_other_communicators(const Wait& wait, const CallRecord& call);
  // Of the next report, as far as this rank can tell.
  Moment schedule_report(const Wait& wait);
  void judge(const Wait& wait, const CallRecord& call);
  std::string describe(const Wait& wait, const CallRecord& call, WaitGraph& graph,
                       const Diagnosis& diagnosis) const;

  Site& site_;
  const int rank_;
  const double stall_seconds_;
  const double timeout_seconds_;
  double own_timeout_seconds_ = 0;
  const double delivery_seconds_;
  const bool shares_no_memory_;
  const bool spans_hosts_;
  const int wave_;
  Strikes strikes_;
  Moment judged_wait_;  // When the wait began to which the members below belong.
  Moment next_report_;
  uint64_t stalls_heard_ = 0;
};

}  // namespace tutti
