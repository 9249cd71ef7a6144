#include "control/rpc/socket_link.h"

namespace tutti {
namespace {

constexpr double kDrainSeconds = 2;

}  // namespace

SocketLink::SocketLink(Waker& waker, const Endpoint& endpoint, const Origin& origin,
                       const ByteString& first_frame)
    : Link(waker), dialler_(std::in_place, endpoint, origin, first_frame) {}

SocketLink::SocketLink(Waker& waker, Socket accepted) : Link(waker), socket_(std::move(accepted)) {
  const auto address = socket_.peer_address();
  peer_ = address ? ip_text(*address) : "its Unix socket";
}

void SocketLink::send_packet(const Packet& packet) {
  if (closed() || write_error_ != 0) return;
  outbox_.push_back(packet);
  write_frames();
  if (!outbox_.empty()) waker().wake();
}

void SocketLink::close() noexcept {
  if (closed()) return;
  stop_listening();
  closed_at_ = ControlClock::now();
  dialler_.reset();
  finish_if_drained();
  waker().wake();
}

bool SocketLink::is_with_another_user() const noexcept {
  if (socket_.peer_address()) return false;
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket_.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
         peer.uid != geteuid();
}

void SocketLink::tolerate_slow_peer() noexcept {
  tolerates_slow_peer_ = true;
  if (socket_.own_address()) socket_.prepare_for_data(true);
}

bool SocketLink::has_unsent_frames() const noexcept {
  return !outbox_.empty() || has_unsent_bytes(socket_.fd());
}

void SocketLink::add_to(PollSet& set) const {
  if (dialler_) dialler_->add_to(set);
  if (socket_) set.add(socket_.fd(), !outbox_.empty());
}

void SocketLink::advance(const PollSet& set) {
  if (dialler_) return dial();
  if (socket_ && set.ready(socket_.fd())) {
    write_frames();
    read_frames();
  }
  if (closed()) finish_if_drained();
}

void SocketLink::dial() {
  socket_ = dialler_->advance();
  if (socket_) {
    peer_ = dialler_->address();
    dialler_.reset();
    if (tolerates_slow_peer_) tolerate_slow_peer();
    write_frames();
  } else if (const auto failure = dialler_->failure()) {
    end(*failure);
  }
}

void SocketLink::write_frames() noexcept {
  while (socket_ && !outbox_.empty()) {
    const Packet& packet = outbox_.front();
    const Transfer step = socket_.send(std::span(*packet.frame).subspan(written_),
                                       written_ == 0 && packet.fd ? packet.fd->get() : -1);
    if (step.error != 0) {
      // The peer's last messages may still be unread, so the reading side ends the link.
      write_error_ = step.error;
      outbox_.clear();
      shutdown(socket_.fd(), SHUT_RD);
    }
    if (step.bytes == 0) return;
    written_ += step.bytes;
    if (written_ == packet.frame->size()) {
      outbox_.pop_front();
      written_ = 0;
    }
  }
}

bool SocketLink::read_into(std::span<std::byte> buffer) {
  const Transfer step = socket_.receive(buffer.subspan(filled_), &attached_);
  if (step.error != 0) {
    socket_.close();
    end(LinkEnd::from_errno(write_error_ != 0 ? write_error_ : step.error, peer_));
  }
  filled_ += step.bytes;
  if (filled_ < buffer.size()) return false;
  filled_ = 0;
  return true;
}

void SocketLink::read_frames() {
  while (socket_) {
    if (body_.empty()) {
      if (!read_into(length_)) return;
      const auto length = wire::parse_length(length_);
      if (!length) {
        socket_.close();
        return end({LinkEnd::Cause::Incompatible, "it sent a message of an impossible length"});
      }
      body_.resize(*length);
    }
    if (!read_into(body_)) return;
    const SharedFd fd = attached_ ? std::make_shared<Fd>(std::move(attached_)) : nullptr;
    deliver(std::exchange(body_, {}), fd);
  }
}

void SocketLink::finish_if_drained() noexcept {
  if (!socket_ || (outbox_.empty() && !socket_.awaits_acknowledgement()) ||
      seconds_since(closed_at_) > kDrainSeconds) {
    socket_.close();
    outbox_.clear();
  } else if (outbox_.empty()) {
    shutdown(socket_.fd(),
             SHUT_WR);  // The peer then closes, which beats a delayed acknowledgement.
  }
}

}  // namespace tutti
