#pragma once

#include "control/rpc/dialler.h"

namespace tutti {

// Frames over a socket. Messages sent while it is still dialling wait their turn.
class SocketLink final : public Link {
 public:
  SocketLink(Waker& waker, const Endpoint& endpoint, const Origin& origin,
             const ByteString& first_frame);
  SocketLink(Waker& waker, Socket accepted);

  void send_packet(const Packet& packet) override;
  void close() noexcept override;
  bool is_with_another_user() const noexcept override;
  void watch_peer(double seconds) noexcept override { socket_.watch_peer(seconds); }
  void tolerate_slow_peer() noexcept override;
  bool has_unsent_frames() const noexcept override;

  void add_to(PollSet& set) const override;
  void advance(const PollSet& set) override;
  bool finished() const noexcept override { return closed() && !socket_; }

 private:
  void dial();
  void write_frames() noexcept;
  void read_frames();
  bool read_into(std::span<std::byte> buffer);
  void finish_if_drained() noexcept;

  std::optional<Dialler> dialler_;
  Socket socket_;
  std::string peer_;
  Moment closed_at_;

  std::deque<Packet> outbox_;
  size_t written_ = 0;
  int write_error_ = 0;
  bool tolerates_slow_peer_ = false;

  std::array<std::byte, wire::kLengthBytes> length_{};
  ByteString body_;  // Empty while the length is being read.
  size_t filled_ = 0;
  Fd attached_;
};

}  // namespace tutti
