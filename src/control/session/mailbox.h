// One rank's notes: short messages that wait for it, from any rank and with no call to match.
// Everything here needs the control mutex.
#pragma once

#include <set>

#include "control/process/exit_delay.h"
#include "control/process/hub.h"
#include "control/rendezvous.h"

namespace tutti {

class Site;

class Mailbox {
 public:
  void post(Site& site, int rank, int peer, const Packet& note);
  // Takes a new link, with its first note.
  void accept(Site& site, const std::shared_ptr<Link>& link, const wire::Note& first);
  // The oldest note, after a wait of `limit` at most.
  std::optional<Note> take(Site& site, ControlLock& lock, std::chrono::milliseconds limit);
  std::vector<Note> take_frames(Site& site);
  void watch_frames(const std::function<void()>& on_frame) { on_frame_ = on_frame; }
  // Each time that the control thread wakes. Until all notes have left, the process's exit waits a
  // little, and the rank's departure tells its peers that notes were lost.
  void look_around(Site& site, int rank);
  // Adds the ranks that may yet miss a note if this one left now.
  void list_slow_receivers(std::vector<int>& ranks) const;
  bool is_awaited() const noexcept { return takers_ > 0 || takes_frames_; }
  void close() noexcept;

 private:
  void listen(Site& site, const std::shared_ptr<Link>& link, int rank, int peer);
  void deliver(Site& site, const wire::Note& note);
  void deliver_farewells(Site& site);

  std::deque<Note> notes_;
  std::condition_variable arrived_;
  std::vector<Note> frames_;
  std::function<void()> on_frame_;
  bool takes_frames_ = false;
  // Notes to a rank go by the first link with it, whoever dialled, and so stay in order.
  std::multimap<int, std::shared_ptr<Link>> links_;
  std::set<int> receivers_behind_;  // Their links may hold notes that have not left.
  // Links that the far end closed, until that rank is known to have gone.
  struct Breach {
    std::string detail;
    Moment since = ControlClock::now();
  };
  std::map<int, Breach> breaches_;
  ExitDelay exit_delay_;
  int takers_ = 0;
  uint64_t news_seen_ = 0;
  std::map<int, std::optional<Moment>> leavers_;  // When each was seen, until its farewell.
};

}  // namespace tutti
