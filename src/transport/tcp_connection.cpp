#include "transport/tcp_connection.h"

#include <cstring>

namespace tutti {
namespace {

constexpr size_t kHeaderBytes = kPaddedHeaderBytes;
static_assert(offsetof(QueuedMessage, data) == kHeaderBytes);
constexpr size_t kMostBytesPerWrite = size_t{1} << 20;
constexpr size_t kMostPartsPerWrite = 32;

}  // namespace

bool TcpConnection::write() noexcept {
  if (!may_write || !wants_to_write()) return false;
  std::array<iovec, kMostPartsPerWrite> parts;
  size_t count = 0;
  size_t offered = 0;
  size_t skip = written_;
  const auto offer = [&](void* data, size_t bytes) {
    const size_t skipped = std::min(skip, bytes);
    const size_t taken = std::min(bytes - skipped, kMostBytesPerWrite + kHeaderBytes - offered);
    skip -= skipped;
    offered += taken;
    if (taken > 0) parts[count++] = {static_cast<std::byte*>(data) + skipped, taken};
  };
  for (uint64_t i = handed_;
       i < sends.pushed() && count + 2 <= parts.size() && offered < kMostBytesPerWrite; ++i) {
    QueuedMessage& message = sends.at(i);
    offer(&message, kHeaderBytes);
    offer(message.data, message.header.bytes);
  }

  const Transfer step = stream->send(std::span(parts).first(count));
  write_error_ = step.error;
  may_write = step.bytes == offered && !stream->has_backlog() && stream->fd() >= 0;
  written_ += step.bytes;
  while (handed_ < sends.pushed() && written_ >= kHeaderBytes + sends.at(handed_).header.bytes) {
    written_ -= kHeaderBytes + sends.at(handed_++).header.bytes;
  }
  return finish_released() || step.bytes > 0;
}

bool TcpConnection::finish_early() noexcept {
  if (!can_finish_early()) return false;
  stream->release_all();
  return finish_released();
}

bool TcpConnection::finish_released() noexcept {
  const uint64_t finished = sends.finished();
  while (!sends.empty() &&
         stream->released() - sent_bytes_ >= kHeaderBytes + sends.front().header.bytes) {
    sent_bytes_ += kHeaderBytes + sends.front().header.bytes;
    sends.pop();
  }
  return sends.finished() != finished;
}

bool TcpConnection::read() noexcept {
  // The caller hears of each message at once, while it is still in the cache.
  const uint64_t finished = receives.finished();
  bool moved = false;
  while (may_read && wants_to_read() && receives.finished() == finished) moved |= read_once();
  return moved;
}

bool TcpConnection::read_once() noexcept {
  // At most the start of a header is left, and nothing in the middle of a payload.
  ahead_end_ -= ahead_begin_;
  std::memmove(ahead_.data(), ahead_.data() + std::exchange(ahead_begin_, 0), ahead_end_);
  const QueuedMessage& message = receives.front();
  const size_t missing = in_payload_ ? message.header.bytes - filled_ : 0;
  // Where a payload is large, reading ahead saves no call and costs a copy.
  const size_t room =
      (message.header.bytes + kHeaderBytes > ahead_.size() ? kHeaderBytes : ahead_.size()) -
      ahead_end_;
  const std::array<iovec, 2> parts{
      {{message.data + filled_, missing}, {ahead_.data() + ahead_end_, room}}};

  const Transfer step = stream->receive(std::span(parts).subspan(in_payload_ ? 0 : 1));
  read_error_ = step.error;
  may_read = step.bytes == missing + room || stream->has_input();
  const size_t in_place = std::min(step.bytes, missing);
  ahead_end_ += step.bytes - in_place;
  if (in_payload_) count_received(in_place);
  deliver();
  return step.bytes > 0;
}

bool TcpConnection::deliver() noexcept {
  const uint64_t finished = receives.finished();
  while (!receives.empty() && !refused_ && ahead_begin_ < ahead_end_) {
    const QueuedMessage& message = receives.front();
    if (!in_payload_) {
      if (ahead_end_ - ahead_begin_ < kHeaderBytes) break;
      MessageHeader arrived;
      std::memcpy(&arrived, ahead_.data() + ahead_begin_, sizeof arrived);
      if (!arrived.matches(message.header)) {
        refused_ = arrived;
        break;
      }
      ahead_begin_ += kHeaderBytes;
      in_payload_ = true;
    }
    const size_t bytes = std::min(ahead_end_ - ahead_begin_, message.header.bytes - filled_);
    if (bytes > 0) std::memcpy(message.data + filled_, ahead_.data() + ahead_begin_, bytes);
    ahead_begin_ += bytes;
    count_received(bytes);
  }
  return receives.finished() != finished;
}

void TcpConnection::count_received(size_t bytes) noexcept {
  filled_ += bytes;
  if (filled_ < receives.front().header.bytes) return;
  receives.pop();
  filled_ = 0;
  in_payload_ = false;
}

bool TcpConnection::discard_input() noexcept {
  Transfer step;
  do {
    step = stream->receive(std::span(ahead_));
  } while (step.bytes == ahead_.size());
  return step.error == 0;
}

}  // namespace tutti
