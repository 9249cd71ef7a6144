// Both directions of one route on one stream: each message is a header and its payload.
#pragma once

#include <array>
#include <optional>

#include "transport/message_queue.h"
#include "transport/stream/stream.h"

namespace tutti {

class TcpConnection {
 public:
  // A message this small takes one system call to receive; the rest of a larger one is not copied.
  static constexpr size_t kReadAheadBytes = 16 * 1024 + kPaddedHeaderBytes;

  explicit TcpConnection(Route own_route) noexcept : route(own_route) {}

  bool wants_to_write() const noexcept { return !sends.empty() && write_error_ == 0; }
  bool wants_to_read() const noexcept { return !receives.empty() && read_error_ == 0 && !refused_; }

  // Each makes a bounded effort, so that the other direction and other routes get their turn, and
  // says whether anything moved.
  bool write() noexcept;
  bool read() noexcept;
  // Finishes the sends that only wait to be acknowledged, at the price of a copy.
  bool finish_early() noexcept;
  bool can_finish_early() const noexcept {
    return write_error_ == 0 && sends.finished() < handed_ && !stream->has_backlog() &&
           stream->fd() >= 0;
  }
  // Serves receives from what has been read ahead.
  bool deliver() noexcept;
  // Throws away what has arrived. False once the peer has closed its end.
  bool discard_input() noexcept;

  // The header that is not what the first receive expects.
  const std::optional<MessageHeader>& refused() const noexcept { return refused_; }
  // These are errno values. A failed write leaves what the peer has sent to be read.
  int read_error() const noexcept { return read_error_; }
  int write_error() const noexcept { return write_error_; }

  const Route route;
  std::shared_ptr<Stream> stream;
  MessageQueue sends;
  MessageQueue receives;
  // False from when the socket ran dry, or full, until there is reason to try again.
  bool may_read = true;
  bool may_write = true;

 private:
  bool finish_released() noexcept;
  bool read_once() noexcept;
  void count_received(size_t bytes) noexcept;

  uint64_t handed_ = 0;      // How many sends the stream has taken whole.
  size_t written_ = 0;       // Of the next, with its header.
  uint64_t sent_bytes_ = 0;  // Of all finished sends.
  bool in_payload_ = false;  // The first receive's header has passed.
  size_t filled_ = 0;        // Of that receive's payload.
  size_t ahead_begin_ = 0;
  size_t ahead_end_ = 0;
  int read_error_ = 0;
  int write_error_ = 0;
  std::optional<MessageHeader> refused_;
  alignas(kPaddedHeaderBytes) std::array<std::byte, kReadAheadBytes> ahead_;
};

}  // namespace tutti
