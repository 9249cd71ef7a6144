// One rank's notes: short messages that wait for it, from any rank and with no call to match.
// Everything here needs the control mutex.
#pragma once

#include "control/process/hub.h"
#include "control/rendezvous.h"

namespace tutti {

class Site;

class Mailbox {
 public:
  void post(Site& site, int rank, int peer, std::span<const std::byte> body);
  // Takes a new link, with its first note.
  void accept(Site& site, const std::shared_ptr<Link>& link, wire::Note first);
  // The oldest note, after a wait of `limit` at most.
  std::optional<Note> take(Site& site, ControlLock& lock, std::chrono::milliseconds limit);
  void close() noexcept;

 private:
  void listen(Site& site, const std::shared_ptr<Link>& link, int peer);
  void deliver(int peer, ByteString body);
  void deliver_farewells(Site& site);

  std::deque<Note> notes_;
  std::condition_variable arrived_;
  // Notes to a rank go by the first link with it, whoever dialled, and so stay in order.
  std::multimap<int, std::shared_ptr<Link>> links_;
  uint64_t news_seen_ = 0;
  std::map<int, std::optional<Moment>> leavers_;  // When each was seen, until its farewell.
};

}  // namespace tutti
