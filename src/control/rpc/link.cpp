#include "control/rpc/link.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/error.h"
#include "base/log.h"
#include "transport/doorbell.h"
#include "transport/stream/stream.h"

namespace tutti {
namespace {

class InProcessLink final : public Link {
 public:
  using Link::Link;

  void send_packet(const Packet& packet) override {
    const auto peer = peer_.lock();
    if (closed() || !peer || peer->closed()) return;
    peer->inbox_.push_back(packet);
    waker().wake();
  }

  void close() noexcept override {
    stop_listening();
    inbox_.clear();
    waker().wake();
  }

  void advance(const PollSet& /*set*/) override {
    while (!inbox_.empty()) {
      const Packet packet = std::move(inbox_.front());
      inbox_.pop_front();
      deliver(std::span(*packet.frame).subspan(wire::kLengthBytes), packet.fd);
    }
    const auto peer = peer_.lock();
    if (!peer || peer->closed()) end({LinkEnd::Cause::Closed, "the connection was closed"});
  }

  bool in_process() const noexcept override { return true; }
  bool finished() const noexcept override { return closed(); }
  void pair_with(const std::shared_ptr<InProcessLink>& peer) { peer_ = peer; }

 private:
  std::weak_ptr<InProcessLink> peer_;
  std::deque<Packet> inbox_;
};

Fd duplicate_descriptor(int fd) {
  Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!copy) fail_with_errno("copying a descriptor");
  return copy;
}

}  // namespace

SharedFd share_copy_of(int fd) {
  return fd < 0 ? nullptr : std::make_shared<Fd>(duplicate_descriptor(fd));
}

Fd own_copy_of(const SharedFd& fd) { return fd ? duplicate_descriptor(fd->get()) : Fd(); }

LinkEnd LinkEnd::from_errno(int error, std::string_view address) {
  const std::string detail = fmt::format("{}: {}", address, describe_stream_error(error));
  if (is_local_failure(error)) {
    return {Cause::Local, describe_errno(fmt::format("a connection with {}", address), error),
            error};
  }
  switch (error) {
    case ECONNABORTED:
    case ECONNRESET:
    case EPIPE:
      return {Cause::Closed, fmt::format("{}: the connection was closed", address)};
    case ECONNREFUSED:
      return {Cause::Refused, detail};
    default:
      return {Cause::Unreachable, detail};
  }
}

Waker::Waker() : event_(open_event()) {
  if (!event_) fail_with_errno("starting the control thread");
}

void Waker::wake() noexcept {
  if (!pending_.exchange(true)) eventfd_write(event_.get(), 1);
}

void Waker::reset() noexcept {
  eventfd_t count = 0;
  eventfd_read(event_.get(), &count);
  pending_.exchange(false);
}

void Link::listen(OnMessage on_message, OnEnd on_end) {
  on_message_ = std::move(on_message);
  on_end_ = std::move(on_end);
}

void Link::reply_and_close(const Packet& packet) {
  send_packet(packet);
  close();
}

void Link::deliver(std::span<const std::byte> body, const SharedFd& fd) {
  last_used_ = ControlClock::now();
  auto message = wire::parse_body(body);
  if (!message) return end({LinkEnd::Cause::Incompatible, "it sent a malformed message"});
  // A copy, since the callback may replace itself.
  if (const OnMessage callback = on_message_) callback(*message, fd);
}

void Link::end(const LinkEnd& end) noexcept {
  if (closed_) return;
  const OnEnd callback = std::move(on_end_);
  close();
  try {
    if (callback) callback(end);
  } catch (const std::exception& error) {
    log::warn("control thread: {}", error.what());
  }
}

void Link::stop_listening() noexcept {
  closed_ = true;
  on_message_ = nullptr;
  on_end_ = nullptr;
}

std::array<std::shared_ptr<Link>, 2> make_link_pair(Waker& waker) {
  const auto near = std::make_shared<InProcessLink>(waker);
  const auto far = std::make_shared<InProcessLink>(waker);
  near->pair_with(far);
  far->pair_with(near);
  return {near, far};
}

}  // namespace tutti
