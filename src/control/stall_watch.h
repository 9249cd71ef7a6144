// What becomes of a long wait: a report, a timeout, or a fault for a rank that will never come.
#pragma once

#include "control/site.h"

namespace tutti {

// Tells when a rank that has left is still needed. The first report after its departure may
// describe an earlier moment, and on a GPU so may the second.
class Strikes {
 public:
  bool is_out(int rank, const CallRecord& wait);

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
  // Who the first absent rank waits for, and so on.
  struct Chain {
    std::vector<int> ranks;
    std::optional<int> loops_back_to;
    int root_cause = 0;
  };

  Chain follow_waits(int first_absent);
  std::string describe(const Wait& wait, const CallRecord& call, const Chain& chain);
  std::string describe_rank(int rank);

  Site& site_;
  const int rank_;
  const double stall_seconds_;
  const double timeout_seconds_;
  double own_timeout_seconds_ = 0;
  Strikes strikes_;
};

}  // namespace tutti
