#pragma once

#include "chaos/judge.h"

namespace tutti::test::chaos {

// Holds one run at a time, on child processes that serve until a run kills them.
class Supervisor {
 public:
  explicit Supervisor(const Setting& setting);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  Ruling run(const Plan& plan);
  // What each rank did and printed in the latest run.
  std::string account(const Plan& plan) const;

 private:
  void start(const Plan& plan);
  Ruling watch(const Plan& plan);
  std::optional<Verdict> excuse_stall(const Plan& plan, const Judge& judge) const;
  std::optional<Ruling> reap(const Plan& plan);
  void end_stop_if_noticed(const Plan& plan, const Judge& judge);
  void end_process(int process);

  Setting setting_;
  Ledger& ledger_;
  std::array<pid_t, kMaxRanks> children_{};  // 0 where there is none.
  std::vector<pid_t> pids_of_run_;
  bool stop_ended_ = false;
};

}  // namespace tutti::test::chaos
