#pragma once

#include "control/bootstrap/founding.h"

namespace tutti {

// Stall reports, timeouts and cancellation for ranks that have no session yet. Departures count
// too, where a parent knows of them; its fault does not.
class FoundingVigil final : public Vigil {
 public:
  FoundingVigil(Hub& hub, const Convocation& convocation);
  FoundingVigil(const FoundingVigil&) = delete;
  FoundingVigil& operator=(const FoundingVigil&) = delete;
  ~FoundingVigil() override;

  // While waiting elsewhere, notice that the main meeting has been called off.
  void also_watch(Attendance& attendance, FoundingVigil& its_vigil) noexcept;
  void learn_host_rank(int rank) noexcept { host_rank_ = rank; }
  void wait_for(const std::vector<int>& ranks, size_t total, bool reports);
  void end_round();
  void dump(const std::string& reason);

  void check() override;
  void still_absent(const wire::Absent& absent) override;
  void still_silent(const wire::Node& node) override;
  Fault explain_loss_of(const wire::Node& node, const LinkEnd& end) override;

 private:
  bool is_root(const wire::Node& node) const noexcept { return node.key == convocation_.key; }
  int rank_at(const wire::Node& node) const noexcept {
    return is_root(node) ? host_rank_ : node.rank;
  }
  std::string name_of(const wire::Node& node) const;
  void note_absent(const std::vector<int>& ranks, size_t total, std::string silent_host);
  void keep_time(const std::string& whom, int culprit, bool reports);
  bool may_hear_why_it_left(int rank) const;
  std::optional<Fault> departure_of(int rank) const;

  Hub& hub_;
  const Convocation& convocation_;
  StatusDesk::Entry entry_;
  const Moment since_ = ControlClock::now();
  double next_report_seconds_;
  int host_rank_;
  Strikes strikes_;
  Attendance* main_attendance_ = nullptr;
  FoundingVigil* main_vigil_ = nullptr;
};

}  // namespace tutti
