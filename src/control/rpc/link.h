// Two-way message channels. Everything here needs the control mutex; callbacks run on the control
// thread.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>

#include "control/messages/clock.h"
#include "control/messages/wire.h"
#include "transport/poll_set.h"

namespace tutti {

using SharedFd = std::shared_ptr<const Fd>;

// Both duplicate the descriptor; an empty one stays empty.
SharedFd share_copy_of(int fd);
Fd own_copy_of(const SharedFd& fd);

// An encoded message. Copies share their bytes.
struct Packet {
  Packet(const wire::Message& message, SharedFd attached = nullptr)  // NOLINT(*-explicit-*)
      : frame(std::make_shared<ByteString>(wire::to_frame(message))), fd(std::move(attached)) {}

  std::shared_ptr<const ByteString> frame;
  SharedFd fd;
};

struct LinkEnd {
  enum class Cause {
    Closed,        // The peer closed it, or died.
    Refused,       // Nothing listens there.
    Rejected,      // What listens there does not know the token.
    Foreign,       // What listens there is not Tutti.
    Unreachable,   // The peer's kernel does not answer.
    Incompatible,  // Another protocol version, or a malformed message.
    Local,         // This process ran out of something.
  };
  static LinkEnd from_errno(int error, std::string_view address);

  Cause cause = Cause::Closed;
  std::string detail;
  int error = 0;  // The errno value, for Cause::Local.
};

// Wakes the control thread. wake() needs no mutex.
class Waker {
 public:
  Waker();
  int fd() const noexcept { return event_.get(); }
  void wake() noexcept;
  // Once the descriptor is ready, and before looking for the work that it stands for.
  void reset() noexcept;

 private:
  Fd event_;
  std::atomic<bool> pending_{false};
};

class Link : public std::enable_shared_from_this<Link> {
 public:
  using OnMessage = std::function<void(wire::Message&, const SharedFd&)>;
  using OnEnd = std::function<void(const LinkEnd&)>;

  explicit Link(Waker& waker) : waker_(waker) {}
  virtual ~Link() = default;

  // No callback follows on_end or close().
  void listen(OnMessage on_message, OnEnd on_end = nullptr);
  void send(const wire::Message& message) { send_packet(message); }
  virtual void send_packet(const Packet& packet) = 0;
  // What was sent still arrives, if the peer takes it soon or the network heals in time.
  virtual void close() noexcept = 0;
  void reply_and_close(const Packet& packet);
  virtual bool in_process() const noexcept { return false; }
  // Only a Unix socket can tell.
  virtual bool is_with_another_user() const noexcept { return false; }
  virtual void watch_peer(double /*seconds*/) noexcept {}
  // Whether closing the link, or the end of this process, could lose some of what was sent.
  virtual bool has_unsent_frames() const noexcept { return false; }

  // For the event loop.
  virtual void add_to(PollSet& /*set*/) const {}
  virtual void advance(const PollSet& set) = 0;
  virtual bool finished() const noexcept = 0;
  bool closed() const noexcept { return closed_; }
  Moment last_used() const noexcept { return last_used_; }  // Opened, or given a message.
  void end(const LinkEnd& end) noexcept;

 protected:
  void deliver(std::span<const std::byte> body, const SharedFd& fd);
  void stop_listening() noexcept;
  Waker& waker() const noexcept { return waker_; }

 private:
  Waker& waker_;
  OnMessage on_message_;
  OnEnd on_end_;
  Moment last_used_ = ControlClock::now();
  bool closed_ = false;
};

// Joins ranks of one process without a descriptor.
std::array<std::shared_ptr<Link>, 2> make_link_pair(Waker& waker);

}  // namespace tutti
