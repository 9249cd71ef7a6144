// What a network needs of the control plane.
#pragma once

#include <string_view>
#include <vector>

#include "transport/doorbell.h"
#include "transport/message_queue.h"
#include "transport/stream/stream.h"

namespace tutti {

enum class Direction : uint8_t { Send, Receive };

// Turns what a network runs into into the session's fault.
class NetworkFaults {
 public:
  virtual ~NetworkFaults() = default;

  virtual void mismatch(Route route, MessageHeader expected, MessageHeader arrived) noexcept = 0;
  // The message cannot move. The cause may lie with any rank, so the fault may take a while.
  virtual void lose(Route route, Direction direction, MessageHeader message,
                    std::string_view detail) noexcept = 0;
  // A loss on kNoteLane is no fault by itself, as a rank listens there for as long as it lives.
  // This blames such a loss, if there has been one, for a message that does not move.
  virtual bool blame_lost_notes(Route /*route*/, Direction /*direction*/,
                                MessageHeader /*message*/) {
    return false;
  }
  // Call it while handling an exception, which is this rank's own failure.
  virtual void fail_here() noexcept = 0;
  virtual bool failed() const noexcept = 0;
};

// Opens one stream for each route, which serves both directions, and keeps it in repair.
class Connector {
 public:
  struct Opened {
    Route route;
    std::shared_ptr<Stream> stream;  // The connector closes it, when that is destroyed.
  };

  virtual ~Connector() = default;

  virtual NetworkFaults& faults() noexcept = 0;
  // Tells of a route's first message in one direction. Only a send opens the connection.
  virtual void need(Route route, Direction direction, MessageHeader message) = 0;
  // The bell rings when there is something to take, and when a stream has been repaired or ended.
  virtual std::vector<Opened> take_opened() = 0;
  bool has_opened() const noexcept { return has_opened_.load(std::memory_order_acquire); }
  Doorbell& bell() noexcept { return bell_; }

 protected:
  void set_has_opened(bool value) noexcept { has_opened_.store(value, std::memory_order_release); }

 private:
  std::atomic<bool> has_opened_{false};
  Doorbell bell_;
};

// Logs a route's first use in NCCL's shape. `via` is like "Socket/0".
void log_route(int rank, Route route, Direction direction, std::string_view via) noexcept;

}  // namespace tutti
