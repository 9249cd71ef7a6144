// A stream of bytes that outlives its TCP connection, and may be encrypted.
//
// Bytes that the peer's kernel has acknowledged are safe: Linux keeps them readable even after a
// reset. So a stream keeps only the unacknowledged ones, and adds nothing to the wire. Once both
// ends have said on a new connection how much they received, each sends the rest again.
//
// One thread uses a stream, and the control thread repairs it. On a Unix socket, which cannot
// break, all calls pass straight through.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "transport/socket.h"
#include "transport/stream/records.h"

namespace tutti {

// A socket whose ends have proved to each other that they know a secret.
struct Connection {
  explicit operator bool() const noexcept { return bool(socket); }

  Socket socket;
  Key key{};  // The same at both ends, and new for each connection.
  bool is_caller = false;
  SocketAddress peer = {};  // These two are for TCP.
  std::vector<SocketAddress> peer_listeners = {};
};

// Why a stream ended, beside the usual errno values.
inline constexpr int kStreamForged = EBADMSG;
inline constexpr int kStreamLostBytes = ENODATA;
inline constexpr int kStreamLosesLargePackets = EMSGSIZE;
std::string describe_stream_error(int error);

class Stream {
 public:
  Stream(Connection connection, Encryption encryption);

  // For its user. While the connection is broken, nothing moves and nothing fails. Errors come only
  // once all that had arrived has been read.
  //
  // The parts stay in use until released() has passed them. A descriptor needs a Unix socket.
  Transfer send(std::span<const iovec> parts) noexcept;
  Transfer send(std::span<const std::byte> bytes, int descriptor = -1) noexcept;
  Transfer receive(std::span<const iovec> parts) noexcept;
  Transfer receive(std::span<std::byte> bytes, Fd* descriptor = nullptr) noexcept;
  uint64_t released() const noexcept { return released_.load(std::memory_order_acquire); }
  // Copies what has yet to be acknowledged.
  void release_all() noexcept;
  // Touches no part again, even though the stream may then be past repair.
  void abandon_parts() noexcept;

  // To wait for. It is -1 while there is no connection.
  int fd() const noexcept { return fd_.load(std::memory_order_relaxed); }
  // receive() has something to say, whatever the descriptor shows.
  bool has_input() const noexcept { return has_input_.load(std::memory_order_acquire); }
  // The socket has yet to take some of what send() took. Any send() tries again, an empty one too.
  bool has_backlog() const noexcept { return has_backlog_.load(std::memory_order_acquire); }
  // Any thread may call it, when fd() or has_input() has changed.
  void on_change(std::function<void()> callback) noexcept;

  bool is_local() const noexcept { return is_local_; }
  bool is_with_another_user() const noexcept;
  // Probes an idle connection, and sets how long the peer's host may be silent. 0 is for ever.
  void watch_peer(double seconds, double probe_seconds) noexcept;
  size_t unacknowledged_bytes() noexcept;
  // Some bytes wait for the peer to make room, or for the network to heal. After close() they
  // would be lost within minutes.
  bool is_held_up() noexcept;
  // The peer's own close then brings the last acknowledgement sooner than its timer would.
  void finish_sending() noexcept;
  void close() noexcept;

  // For whoever repairs it. Without one, a broken connection ends the stream.
  struct Condition {
    bool is_over = false;
    bool is_broken = false;
    bool was_closed_by_peer = false;  // In order, as when its process ends.
    double seconds_unanswered = 0;
    std::optional<uint64_t> oldest_unacknowledged = {};
    double patience_seconds = 0;
  };
  // Any thread may call `alert`, when the connection breaks or the stream is closed.
  void entrust(std::function<void()> alert) noexcept { alert_ = std::move(alert); }
  bool is_over() noexcept;
  Condition examine() noexcept;
  // Gives up the connection, and says how many bytes have arrived in all.
  uint64_t detach() noexcept;
  void attach(Socket socket, uint64_t peer_received) noexcept;
  void end(int error) noexcept;  // The user may call this too.

 private:
  class Access;

  uint64_t count_released() noexcept;
  Transfer send_plain(std::span<const iovec> parts) noexcept;
  Transfer send_sealed(std::span<const iovec> parts);
  Transfer receive_sealed(Parts& plain);
  int write_backlog() noexcept;
  Transfer read_socket(std::span<const iovec> parts) noexcept;
  // These two leave only an error that lies with this process.
  Transfer note_written(Transfer step) noexcept;
  Transfer absorb_break(Transfer step) noexcept;
  void forget_acknowledged() noexcept;
  void drop_connection(bool was_closed_by_peer) noexcept;

  const unsigned generation_ = fork_generation();
  const bool is_local_;
  std::function<void()> alert_;

  // What the user may read without the mutex.
  std::atomic<int> fd_;
  std::atomic<uint64_t> released_{0};
  std::atomic<bool> has_input_{false};
  std::atomic<bool> has_backlog_{false};

  std::mutex mutex_;
  Socket socket_;
  std::function<void()> on_change_;
  int error_ = 0;
  bool was_closed_by_peer_ = false;
  bool has_finished_ = false;
  double patience_seconds_ = 0;
  double probe_seconds_ = 0;

  SendLog log_;
  uint64_t written_ = 0;   // To the socket.
  uint64_t accepted_ = 0;  // From the user, which under encryption is less.
  uint64_t asked_at_ = 0;  // The end of the log when the kernel was last asked about it.
  uint64_t examined_at_ = 0;
  std::unique_ptr<Cipher> sealer_;
  struct Record {
    uint64_t end;
    uint64_t accepted;
  };
  std::vector<Record> records_;  // Those that have yet to be written whole.

  ByteQueue arrived_;  // Taken from a socket, and not yet by the user.
  uint64_t received_ = 0;
  std::optional<RecordReader> opener_;
};

}  // namespace tutti
