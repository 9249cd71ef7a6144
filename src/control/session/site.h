// What the ranks of one communicator, process and host share: the host's block, the watch over
// other processes, and the rules that turn a departure into a fault. Unless noted, everything here
// needs the control mutex.
#pragma once

#include <set>

#include "control/health/host_watch.h"
#include "control/health/inquiries.h"
#include "control/session/seat.h"

namespace tutti {

class Site final : public Resident {
 public:
  // The site is made for its first rank, and lives until its last has given up its seat.
  static Site& take_seat(Hub& hub, const std::shared_ptr<const Roster>& roster, int rank,
                         const std::shared_ptr<Seat>& seat, const SharedFd& block,
                         Listeners listeners, const Settings& settings);
  void give_up_seat(int rank) noexcept;

  Site(Hub& hub, std::shared_ptr<const Roster> roster, int leader, const Fd& block,
       Listeners listeners, const Settings& settings);

  // These four need no mutex.
  Hub& hub() const noexcept { return hub_; }
  const Roster& roster() const noexcept { return *roster_; }
  HostBlock& block() noexcept { return block_; }
  const Origin& origin() const noexcept { return origin_; }

  Neighbours& neighbours() noexcept { return neighbours_; }
  Heartbeat& heartbeat() noexcept { return heartbeat_; }
  Inquiries& inquiries() noexcept { return inquiries_; }

  // One of its ranks waits, or has news for the control thread.
  void rouse() { hub_.rouse({roster_->id, origin_.host_key}); }
  void set_name(std::string_view name) { name_ = name; }
  // Prints a fault or a stall, with the communicator's name if it has one.
  void alert(const std::string& text) const noexcept;

  void raise(const Fault& fault);
  // Raises the fault for a rank that has died, if one has. True if there is a fault now.
  bool blame_the_dead();
  // A rank that has died is named in place of one that merely left, which may be its victim.
  void blame_departure(int rank, const CallRecord& missed);
  // One of this site's ranks aborts or revokes. If it is not `idle`, that fails all ranks at once.
  void stop_rank(int rank, Presence how, bool idle);
  // Prints the fault, once for the site.
  void announce_fault();
  bool has_announced_fault() const noexcept { return announced_; }  // Needs no mutex.

  // Fixes the epoch's failed ranks for this host, unless there are none yet.
  std::vector<int> decide_verdict(int epoch);

  void receive(const std::shared_ptr<Link>& link, wire::Message& message,
               const SharedFd& fd) override;
  void look_around(bool tick, Errands& errands) override;
  bool is_busy() const noexcept override;
  void process_is_exiting(int exit_code) override;
  void out_of_descriptors(const Error& error) override;

  // From here to put_off_stall_dumps(), in site_reports.cpp.
  void note_distraction(const Distraction& distraction) override;
  CommunicatorReport report(Detail detail) override;
  void add_activity(std::vector<RankActivity>& all, uint64_t recorder, size_t most_events) override;
  std::vector<Card> contacts(size_t most) const override;
  bool is_troubled() const override;
  // One of this site's ranks has reported a stall, so all ranks write their dumps.
  void note_stall(const std::string& report);
  void dump_if_due();
  bool writes_dumps() const noexcept { return !dump_folder_.empty(); }  // Needs no mutex.

 private:
  std::set<int> ranks_known_to_host() const;
  std::set<int> ranks_worth_telling() const;
  std::vector<int> nearby_sites(size_t most) const;
  void mark_statistics(Moment moment) noexcept;
  void dump(const std::string& reason);
  void put_off_stall_dumps() noexcept;

  void take_tick();
  void count_down_grace();
  void announce_if_concerned();

  Hub& hub_;
  const std::shared_ptr<const Roster> roster_;
  const Origin origin_;
  const Listeners listeners_;
  const std::vector<int> site_leaders_;
  const std::string dump_folder_;
  HostBlock block_;
  HostBlock::Slot& own_slot_;
  HostWatch host_watch_;
  Heartbeat heartbeat_;
  Neighbours neighbours_;
  Inquiries inquiries_;
  std::map<int, std::shared_ptr<Seat>> seats_;

  std::string name_;
  uint64_t ticks_ = 0;
  uint64_t calls_seen_ = 0;
  Moment busy_until_;
  uint64_t news_seen_ = 0;
  std::map<int, Moment> casualties_;  // When each was first seen.
  uint64_t stalls_seen_ = 0;
  Moment next_stall_dump_;
  bool has_dumped_fault_ = false;
  bool weighed_fault_ = false;
  std::atomic<bool> announced_{false};
};

}  // namespace tutti
