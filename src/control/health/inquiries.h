// A site's questions to other hosts about their ranks, which it asks only during a long wait.
// Everything here needs the control mutex.
#pragma once

#include "control/health/neighbours.h"

namespace tutti {

class Inquiries {
 public:
  Inquiries(Hub& hub, const Roster& roster, HostBlock& block, Neighbours& neighbours,
            int own_leader, Origin origin);
  Inquiries(const Inquiries&) = delete;
  Inquiries& operator=(const Inquiries&) = delete;
  ~Inquiries();

  // Asks the rank's process, ever more rarely. That finds a departure which no chain of
  // neighbours is left to tell of.
  void probe(int rank);

  // Asks every other host, unless a census that began at `not_before` or later has done so. True
  // once each host has answered or had its time.
  bool take_census(Moment not_before);
  // For this host as of now, and for others as of the last census.
  RankReport report_on(int rank) const;
  void on_tick();

 private:
  struct Question {
    std::shared_ptr<Link> link;
    Moment asked_at;
    double pause_seconds = 0;  // Before a probe is repeated.
  };

  struct Host {
    std::vector<int> processes;  // A rank of each, in the order in which to ask them.
    size_t asked = 0;
    Moment asked_at;
    bool answered = false;
  };

  Question ask(int rank, const std::function<void(CommunicatorReport&)>& on_answer,
               Link::OnEnd on_end);
  void begin_census();
  void advance_census();
  void enter(CommunicatorReport& answer);
  void end_census() noexcept;

  Hub& hub_;
  const Roster& roster_;
  HostBlock& block_;
  Neighbours& neighbours_;
  const int own_leader_;
  const Origin origin_;

  std::map<int, Question> probes_;

  std::optional<Moment> census_began_;
  bool census_is_complete_ = false;
  std::vector<Host> hosts_;
  std::list<Question> open_questions_;  // The oldest first.
  std::map<int, RankReport> answers_;
};

}  // namespace tutti
