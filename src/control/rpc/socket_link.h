#pragma once

#include "control/rpc/reconnector.h"

namespace tutti {

// Frames over a stream, which between hosts is encrypted. Messages sent while it is still dialling
// wait their turn.
class SocketLink final : public Link {
 public:
  SocketLink(Waker& waker, Reconnector& reconnector, const Endpoint& endpoint,
             const Origin& origin);
  SocketLink(Waker& waker, Reconnector& reconnector, Connection accepted,
             double unreachable_seconds);
  ~SocketLink() override { drop_stream(); }

  void send_packet(const Packet& packet) override;
  void close() noexcept override;
  bool is_with_another_user() const noexcept override;
  void watch_peer(double seconds) noexcept override;
  bool has_unsent_frames() const noexcept override;

  void add_to(PollSet& set) const override;
  void advance(const PollSet& set) override;
  bool finished() const noexcept override { return closed() && !stream_; }

 private:
  void dial();
  void open(Connection connection);
  void write_frames() noexcept;
  void read_frames();
  bool read_into(std::span<std::byte> buffer);
  void finish_if_drained() noexcept;
  void drop_stream() noexcept;

  Reconnector& reconnector_;
  double unreachable_seconds_;
  std::optional<Dialler> dialler_;
  std::shared_ptr<Stream> stream_;
  std::string peer_;
  Moment closed_at_;

  std::deque<Packet> outbox_;
  size_t written_ = 0;
  int write_error_ = 0;
  bool has_said_goodbye_ = false;

  std::array<std::byte, wire::kLengthBytes> length_{};
  ByteString body_;  // Empty while the length is being read.
  size_t filled_ = 0;
  Fd attached_;
};

}  // namespace tutti
