#pragma once

#include <list>
#include <shared_mutex>
#include <vector>

#include "control/process/hub.h"
#include "control/session/connection_meter.h"
#include "control/session/mailbox.h"

namespace tutti {

class Executor;
class Statistics;

// The part of one rank that the control thread works with: its observer, and requests to it.
class Seat : public std::enable_shared_from_this<Seat> {
 public:
  // These two need the control mutex. The errands keep the seat alive.
  void plan_callbacks(bool failed, bool tick, Errands& errands);
  void serve(const std::shared_ptr<Link>& link, wire::Request request, const SharedFd& fd);

  // These two must be called without it.
  void set_observer(SessionObserver* observer) noexcept;
  void finish_requests() noexcept;

  // Revoked or Aborted, once the rank itself has done so.
  std::atomic<Presence> stopped{Presence::Present};
  Executor* executor = nullptr;      // To ask at exit. It needs the control mutex.
  Statistics* statistics = nullptr;  // Likewise.
  Mailbox mailbox;
  // The rank's open data connections, which its networks own. They need the control mutex.
  struct Connection {
    const void* opener;
    int peer;
    std::shared_ptr<Stream> stream;
    ConnectionMeter meter = {};
  };
  std::vector<Connection> connections;
  // These need the control mutex too. Each tick samples the next few connections.
  void sample_connections(Nanoseconds now) noexcept;
  std::vector<LinkFigures> links(Nanoseconds now) const;

 private:
  struct Server {
    std::thread thread;
    bool done = false;
  };

  std::optional<wire::Message> answer(const wire::Request& request, const SharedFd& fd);

  std::shared_mutex observer_mutex_;  // Shared while a callback runs.
  SessionObserver* observer_ = nullptr;

  size_t next_sampled_ = 0;
  bool observed_ = false;
  bool told_of_fault_ = false;
  std::list<Server> servers_;
};

}  // namespace tutti
