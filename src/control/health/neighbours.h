// A site's view of other hosts. Site i keeps TCP links to sites i ± 1, 2, 4, ... that lie on other
// hosts, and passes on whatever is new in its host's block. Everything here needs the control
// mutex.
#pragma once

#include "control/health/heartbeat.h"

namespace tutti {

class Neighbours {
 public:
  using Raise = Heartbeat::Raise;

  Neighbours(Hub& hub, const Roster& roster, const std::vector<int>& sites, HostBlock& block,
             Heartbeat& heartbeat, int own_leader, Origin origin, Raise raise);
  Neighbours(const Neighbours&) = delete;
  Neighbours& operator=(const Neighbours&) = delete;
  ~Neighbours();

  // Once all sites exist. Later calls do nothing.
  void connect();
  // Waits one tick at most, and gives the ranks that have yet to answer connect().
  std::vector<int> wait_for_answers(ControlLock& lock);
  void accept(const std::shared_ptr<Link>& link, int from);

  void pass_on_news();
  // Only a fault, a verdict or a casualty. When a job ends, N ranks leave at once, and passing each
  // on by itself would take N messages on every link.
  void pass_on_urgent_news();
  void say_exiting(int exit_code);
  void learn(const wire::News& news);
  // Every rank that is no longer simply present.
  std::vector<wire::Change> known_departures() const;

  // The link to a rank has ended. If its process closed it, the site's ranks get this standing.
  void lose_contact(int rank, Standing standing, const LinkEnd& end);

 private:
  struct Neighbour {
    std::shared_ptr<Link> link;
    int rank = 0;
    bool answered = false;
    Standing fate{Presence::Vanished};  // Of its ranks, should the link close.
  };

  bool is_adjacent(int rank) const;
  void befriend(const std::shared_ptr<Link>& link, int rank, bool answered);
  void declare_unreachable(int rank, const LinkEnd& end);

  Hub& hub_;
  const Roster& roster_;
  const std::vector<int>& sites_;  // The lowest rank of each.
  HostBlock& block_;
  Heartbeat& heartbeat_;
  const int own_leader_;
  const Origin origin_;
  const Raise raise_;

  std::list<Neighbour> neighbours_;
  bool connected_ = false;
  std::condition_variable answered_;

  uint64_t news_told_ = 0;
  uint64_t urgent_news_told_ = 0;
  bool fault_told_ = false;
  std::vector<Standing> standings_told_;
  std::array<bool, HostBlock::kVerdictEpochs> verdicts_told_{};
};

}  // namespace tutti
