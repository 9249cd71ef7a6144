#include "control/rpc/socket_link.h"

namespace tutti {
namespace {

constexpr double kDrainSeconds = 2;
// A length of 0. Without it the peer would call back, to learn whether the close was meant.
constexpr std::array<std::byte, wire::kLengthBytes> kGoodbye{};

}  // namespace

SocketLink::SocketLink(Waker& waker, Reconnector& reconnector, const Endpoint& endpoint,
                       const Origin& origin)
    : Link(waker),
      reconnector_(reconnector),
      unreachable_seconds_(origin.unreachable_seconds),
      dialler_(reconnector.dialler(endpoint, origin)) {}

SocketLink::SocketLink(Waker& waker, Reconnector& reconnector, Connection accepted,
                       double unreachable_seconds)
    : Link(waker),
      reconnector_(reconnector),
      unreachable_seconds_(unreachable_seconds),
      peer_(accepted.socket.is_tcp() ? ip_text(accepted.peer) : "its Unix socket") {
  open(std::move(accepted));
}

void SocketLink::open(Connection connection) {
  stream_ = reconnector_.open(std::move(connection), Encryption::ForControl);
  stream_->on_change([&waker = waker()] { waker.wake(); });
  watch_peer(unreachable_seconds_);
}

void SocketLink::watch_peer(double seconds) noexcept {
  constexpr double kProbesPerLimit = 10;
  unreachable_seconds_ = seconds;
  if (stream_) stream_->watch_peer(seconds, seconds / kProbesPerLimit);
}

void SocketLink::drop_stream() noexcept {
  if (const auto stream = std::exchange(stream_, nullptr)) stream->close();
}

void SocketLink::send_packet(const Packet& packet) {
  if (closed() || write_error_ != 0) return;
  outbox_.push_back(packet);
  write_frames();
  if (!outbox_.empty() || (stream_ && stream_->has_backlog())) waker().wake();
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
  return !stream_ || stream_->is_with_another_user();
}

bool SocketLink::has_unsent_frames() const noexcept {
  return !outbox_.empty() || (stream_ && stream_->is_held_up());
}

void SocketLink::add_to(PollSet& set) const {
  if (dialler_) dialler_->add_to(set);
  if (stream_) set.add(stream_->fd(), !outbox_.empty() || stream_->has_backlog());
}

void SocketLink::advance(const PollSet& set) {
  if (dialler_) return dial();
  if (stream_ && (set.ready(stream_->fd()) || stream_->has_input())) {
    write_frames();
    read_frames();
  }
  if (closed()) finish_if_drained();
}

void SocketLink::dial() {
  if (!dialler_) return;
  if (Connection connection = dialler_->advance()) {
    peer_ = dialler_->address();
    dialler_.reset();
    open(std::move(connection));
    write_frames();
  } else if (const auto failure = dialler_->failure()) {
    end(*failure);
  }
}

void SocketLink::write_frames() noexcept {
  if (stream_ && stream_->has_backlog()) stream_->send(std::span<const iovec>());
  while (stream_ && !outbox_.empty()) {
    const Packet& packet = outbox_.front();
    const Transfer step = stream_->send(std::span(*packet.frame).subspan(written_),
                                        written_ == 0 && packet.fd ? packet.fd->get() : -1);
    if (step.error != 0) {
      // The peer's last messages may still be unread, so the reading side ends the link.
      write_error_ = step.error;
      outbox_.clear();
      stream_->end(step.error);
      return;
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
  const Transfer step = stream_->receive(buffer.subspan(filled_), &attached_);
  if (step.error != 0) {
    drop_stream();
    end(LinkEnd::from_errno(write_error_ != 0 ? write_error_ : step.error, peer_));
  }
  filled_ += step.bytes;
  if (filled_ < buffer.size()) return false;
  filled_ = 0;
  return true;
}

void SocketLink::read_frames() {
  while (stream_) {
    if (body_.empty()) {
      if (!read_into(length_)) return;
      const auto length = wire::parse_length(length_);
      if (!length) {
        drop_stream();
        if (length_ == kGoodbye) return end(LinkEnd::from_errno(ECONNRESET, peer_));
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
  if (stream_ && outbox_.empty() && !has_said_goodbye_) {
    // The peer then closes, which beats a delayed acknowledgement.
    has_said_goodbye_ = stream_->is_local() || stream_->send(kGoodbye).bytes > 0;
  }
  const double waited = seconds_since(closed_at_);
  // A stream that cannot reach its peer ends by itself, and until then may be repaired. A peer that
  // is merely slow gets all that was queued for it.
  const bool has_hope =
      waited < kDrainSeconds || !outbox_.empty() ||
      (stream_ && !stream_->is_local() && waited < kDrainSeconds + unreachable_seconds_);
  if (!stream_ || !has_hope || (has_said_goodbye_ && stream_->unacknowledged_bytes() == 0)) {
    drop_stream();
    outbox_.clear();
  }
}

}  // namespace tutti
