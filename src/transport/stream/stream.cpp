#include "transport/stream/stream.h"

#include <system_error>

namespace tutti {
namespace {

// The log of small messages is trimmed this often, so it stays in the cache.
constexpr size_t kTrimEveryBytes = 32 * 1024;
constexpr size_t kSealedBytesPerWrite = 128 * 1024;
constexpr size_t kLeastReadBytes = 2048;

iovec part_of(std::span<const std::byte> bytes) noexcept {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace

std::string describe_stream_error(int error) {
  switch (error) {
    case kStreamForged:
      return "what arrived was altered on the way";
    case kStreamLostBytes:
      return "the connection broke, and with it went bytes that were acknowledged, as by a proxy";
    case kStreamLosesLargePackets:
      return "it is unreachable for data, which is never acknowledged; check the MTU";
    default:
      return std::generic_category().message(error);
  }
}

// Holds the mutex, and at the end publishes what the user reads without it.
class Stream::Access {
 public:
  explicit Access(Stream& stream, bool tells_user = false) noexcept
      : stream_(stream), lock_(stream.mutex_), tells_user_(tells_user) {}
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;

  ~Access() {
    Stream& s = stream_;
    const bool has_backlog = s.socket_ && s.written_ < s.log_.end();
    const bool has_bytes =
        s.opener_ ? s.opener_->bytes_missing(s.arrived_) == 0 : !s.arrived_.empty();
    s.released_.store(s.count_released(), std::memory_order_release);
    s.has_backlog_.store(has_backlog, std::memory_order_release);
    s.has_input_.store(has_bytes || s.error_ != 0, std::memory_order_release);
    const bool has_changed = s.fd() != s.socket_.fd();
    s.fd_.store(s.socket_.fd(), std::memory_order_relaxed);
    if ((tells_user_ || has_changed) && s.on_change_) s.on_change_();
  }

 private:
  Stream& stream_;
  const std::lock_guard<std::mutex> lock_;
  const bool tells_user_;
};

Stream::Stream(Connection connection, Encryption encryption)
    : is_local_(!connection.socket.is_tcp()),
      fd_(connection.socket.fd()),
      socket_(std::move(connection.socket)) {
  if (is_local_ || encryption == Encryption::None) return;
  const auto cipher_of = [&](bool caller) {
    return Cipher::make(encryption, derive_key(connection.key, caller ? "caller" : "listener"),
                        caller == connection.is_caller);
  };
  sealer_ = cipher_of(connection.is_caller);
  opener_.emplace(cipher_of(!connection.is_caller));
}

uint64_t Stream::count_released() noexcept {
  if (!sealer_) return log_.copied_until();
  // A sealed record holds no part, but counts as sent only once the kernel has it.
  const auto unwritten =
      std::find_if(records_.begin(), records_.end(),
                   [this](const Record& record) { return record.end > written_; });
  const uint64_t count =
      unwritten == records_.begin() ? released() : std::prev(unwritten)->accepted;
  records_.erase(records_.begin(), unwritten);
  return count;
}

Transfer Stream::send(std::span<const iovec> parts) noexcept {
  if (is_local_) {
    const Transfer step = parts.empty() ? Transfer{} : socket_.send_parts(parts);
    released_.store(released() + step.bytes, std::memory_order_release);
    return step;
  }
  const Access access(*this);
  if (const int error = error_ != 0 ? error_ : write_backlog()) return {0, error};
  if (!socket_ || written_ < log_.end()) return {};
  try {
    return sealer_ ? send_sealed(parts) : send_plain(parts);
  } catch (const std::bad_alloc&) {
    return {0, error_ = ENOMEM};
  }
}

Transfer Stream::send(std::span<const std::byte> bytes, int descriptor) noexcept {
  if (is_local_ && descriptor >= 0) return socket_.send(bytes, descriptor);
  const iovec part = part_of(bytes);
  return send(std::span(&part, bytes.empty() ? 0 : 1));
}

Transfer Stream::send_plain(std::span<const iovec> parts) noexcept {
  // Not after the send, whose own bytes cannot have been acknowledged yet.
  if (log_.borrows() || log_.end() - asked_at_ > kTrimEveryBytes) forget_acknowledged();
  const Transfer step = parts.empty() ? Transfer{} : note_written(socket_.send_parts(parts));
  for (Parts taken(parts); taken.passed() < step.bytes;) {
    const size_t count = std::min(taken.front().size(), step.bytes - taken.passed());
    log_.add(taken.front().first(count));
    taken.advance(count);
  }
  return step;
}

Transfer Stream::send_sealed(std::span<const iovec> parts) {
  Parts plain(parts);
  int error = 0;
  while (!plain.empty() && socket_ && written_ == log_.end() && error == 0) {
    if (log_.end() - asked_at_ > kTrimEveryBytes) forget_acknowledged();
    while (!plain.empty() && log_.end() - written_ < kSealedBytesPerWrite) {
      seal_record(*sealer_, plain, log_);
      records_.push_back({log_.end(), accepted_ + plain.passed()});
    }
    error = write_backlog();
  }
  accepted_ += plain.passed();
  return {plain.passed(), error};
}

int Stream::write_backlog() noexcept {
  if (!socket_ || written_ == log_.end()) return 0;
  return note_written(socket_.send(log_.copies_from(written_))).error;
}

Transfer Stream::note_written(Transfer step) noexcept {
  written_ += step.bytes;
  return absorb_break(step);
}

Transfer Stream::receive(std::span<const iovec> parts) noexcept {
  if (is_local_) return socket_.receive_parts(parts);
  const Access access(*this);
  Parts plain(parts);
  Transfer step;
  if (opener_) {
    try {
      step = receive_sealed(plain);
    } catch (const std::bad_alloc&) {
      step = {plain.passed(), ENOMEM};
    }
  } else if (arrived_.empty()) {
    step = read_socket(parts);
  } else {
    step.bytes = plain.fill_from(arrived_.bytes());
    arrived_.drop(step.bytes);
  }
  const bool is_drained = opener_ ? opener_->bytes_missing(arrived_) > 0 : arrived_.empty();
  if (step.bytes == 0 && step.error == 0 && is_drained) step.error = error_;
  return step;
}

Transfer Stream::receive(std::span<std::byte> bytes, Fd* descriptor) noexcept {
  if (is_local_) return socket_.receive(bytes, descriptor);
  const iovec part = part_of(bytes);
  return receive(std::span(&part, 1));
}

Transfer Stream::receive_sealed(Parts& plain) {
  for (bool may_have_more = true;;) {
    if (!opener_->read(arrived_, plain)) {
      error_ = kStreamForged;
      socket_.close();
      arrived_ = {};
      return {plain.passed(), 0};
    }
    if (plain.empty() || !may_have_more) return {plain.passed(), 0};
    // Little more than the next record, so that what is left over is cheap to move.
    const size_t wanted = opener_->bytes_missing(arrived_) + kLeastReadBytes;
    const iovec room = part_of(arrived_.make_room(wanted).first(wanted));
    const Transfer step = read_socket(std::span(&room, 1));
    if (step.error != 0) return {plain.passed(), step.error};
    arrived_.commit(step.bytes);
    may_have_more = step.bytes == wanted;
  }
}

Transfer Stream::read_socket(std::span<const iovec> parts) noexcept {
  const Transfer step = socket_ ? socket_.receive_parts(parts) : Transfer{};
  received_ += step.bytes;
  return absorb_break(step);
}

Transfer Stream::absorb_break(Transfer step) noexcept {
  if (step.error == 0 || is_local_failure(step.error)) return step;
  // Linux gives EPIPE for a reset that follows the peer's close.
  drop_connection(step.error == EPIPE || socket_.state().is_closed_by_peer);
  if (!alert_ && error_ == 0) error_ = step.error;
  if (alert_) alert_();
  return {};
}

void Stream::forget_acknowledged() noexcept {
  if (!socket_) return;
  asked_at_ = log_.end();
  // The end of the stream counts as a byte.
  const size_t in_kernel = std::max<size_t>(socket_.unacknowledged_bytes(), size_t(has_finished_));
  log_.forget_before(written_ - std::min<uint64_t>(in_kernel - size_t(has_finished_), written_));
}

void Stream::drop_connection(bool was_closed_by_peer) noexcept {
  if (!socket_) return;
  was_closed_by_peer_ = was_closed_by_peer;
  forget_acknowledged();
  log_.copy_borrowed();
  // From here on the kernel acknowledges nothing new, so what it holds is all that it ever will.
  shutdown(socket_.fd(), SHUT_RDWR);
  try {
    while (const size_t waiting = socket_.unread_bytes()) {
      const size_t bytes = socket_.receive(arrived_.make_room(waiting)).bytes;
      if (bytes == 0) break;
      arrived_.commit(bytes);
      received_ += bytes;
    }
  } catch (const std::bad_alloc&) {
    error_ = ENOMEM;
  }
  socket_.close();
  has_finished_ = false;
}

void Stream::release_all() noexcept {
  if (is_local_) return;
  const Access access(*this);
  if (log_.borrows()) forget_acknowledged();
  if (log_.borrows()) log_.copy_borrowed();
}

void Stream::abandon_parts() noexcept {
  if (is_local_ || generation_ != fork_generation()) return;
  const Access access(*this);
  if (log_.borrows()) log_.forget_before(log_.end());
}

void Stream::on_change(std::function<void()> callback) noexcept {
  const std::lock_guard lock(mutex_);
  on_change_ = std::move(callback);
}

bool Stream::is_with_another_user() const noexcept {
  return is_local_ && socket_.is_with_another_user();
}

void Stream::watch_peer(double seconds, double probe_seconds) noexcept {
  const std::lock_guard lock(mutex_);
  patience_seconds_ = seconds;
  probe_seconds_ = probe_seconds;
  socket_.keep_alive(probe_seconds);
}

size_t Stream::unacknowledged_bytes() noexcept {
  if (is_local_) return 0;
  const Access access(*this);
  forget_acknowledged();
  return error_ == 0 ? log_.end() - log_.begin() : 0;
}

bool Stream::is_held_up() noexcept {
  if (unacknowledged_bytes() == 0) return false;
  const std::lock_guard lock(mutex_);
  const SocketState state = socket_.state();
  return !socket_ || written_ < log_.end() || state.is_broken || state.seconds_unanswered > 0 ||
         socket_.unsent_bytes() > 0;
}

void Stream::finish_sending() noexcept {
  const std::lock_guard lock(mutex_);
  if (is_local_ || !socket_ || written_ < log_.end() || has_finished_) return;
  has_finished_ = shutdown(socket_.fd(), SHUT_WR) == 0;
}

void Stream::close() noexcept {
  if (generation_ != fork_generation()) return;  // The mutex may have been held at the fork.
  const std::lock_guard lock(mutex_);
  on_change_ = nullptr;
  socket_.close();
  fd_ = -1;
  log_ = {};
  written_ = 0;
  if (std::exchange(error_, EBADF) != EBADF && alert_) alert_();
}

bool Stream::is_over() noexcept {
  const std::lock_guard lock(mutex_);
  return error_ != 0;
}

Stream::Condition Stream::examine() noexcept {
  const Access access(*this);
  if (error_ != 0) return {.is_over = true};
  write_backlog();
  if (log_.begin() < log_.end()) forget_acknowledged();
  const bool is_owed = log_.begin() < log_.end();
  const SocketState state = socket_.state();
  // Where nothing is owed, the next use finds the break soon enough.
  if (state.is_broken && is_owed) drop_connection(false);
  if (const uint64_t moved = log_.end() + received_; std::exchange(examined_at_, moved) == moved) {
    log_.free_if_empty();
    arrived_.free_if_empty();
  }
  return {false,
          !socket_,
          was_closed_by_peer_,
          state.seconds_unanswered,
          is_owed ? std::optional(log_.begin()) : std::nullopt,
          patience_seconds_};
}

uint64_t Stream::detach() noexcept {
  const Access access(*this);
  drop_connection(false);
  return received_;
}

void Stream::attach(Socket socket, uint64_t peer_received) noexcept {
  const Access access(*this, true);
  if (error_ != 0) return;
  if (peer_received < log_.begin() || peer_received > log_.end()) {
    error_ = kStreamLostBytes;
    return;
  }
  log_.forget_before(peer_received);
  written_ = peer_received;
  socket_ = std::move(socket);
  socket_.keep_alive(probe_seconds_);
  write_backlog();
}

void Stream::end(int error) noexcept {
  if (is_local_) {
    shutdown(socket_.fd(), SHUT_RD);
    return;
  }
  const Access access(*this, true);
  drop_connection(false);
  if (error_ == 0) error_ = error;
}

}  // namespace tutti
