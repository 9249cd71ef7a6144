// Stream sockets that never block, raise no SIGPIPE and hide EINTR.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/fd.h"
#include "transport/socket_address.h"

namespace tutti {

// Rises by one in the child of each fork.
unsigned fork_generation() noexcept;

// The outcome of one send or receive. No bytes and no error means "try again later".
struct Transfer {
  size_t bytes = 0;
  int error = 0;  // An errno value; the end of the stream reads as ECONNRESET.
};

// Whether an error of a socket lies with this process or its host, and not with the peer or the
// path.
inline bool is_local_failure(int error) noexcept {
  return is_shortage(error) || error == EPERM || error == EACCES || error == ENOSYS ||
         error == EFAULT || error == EBADF || error == ENOTSOCK;
}

// Whether an open TCP connection holds bytes for which its peer has had no room yet. Once the
// socket is closed, the kernel gives those only a few minutes.
bool has_unsent_bytes(int fd) noexcept;

// A forked child closes its copies of all sockets, so peers always see a process's death.
class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept { *this = std::move(other); }
  Socket& operator=(Socket&& other) noexcept;
  ~Socket() { close(); }

  // These throw. A local name is a number in the abstract Unix namespace, which leaves no file.
  static Socket listen_on(const SocketAddress& address);
  static Socket listen_locally(uint64_t name);

  // These give an empty socket and set errno on failure. A connection may still be under way.
  static Socket connect_to(const SocketAddress& address) noexcept;
  static Socket connect_locally(uint64_t name) noexcept;
  Socket accept() const noexcept;

  explicit operator bool() const noexcept { return fd_ >= 0; }
  int fd() const noexcept { return fd_; }
  void close() noexcept;

  // Both give nothing for a local socket.
  std::optional<SocketAddress> own_address() const noexcept;
  std::optional<SocketAddress> peer_address() const noexcept;

  // Makes the connection fail once the peer's kernel has been silent for this long.
  void watch_peer(double seconds) const noexcept;
  // Takes the place of watch_peer() where the peer may leave data unread for any length of time.
  void prepare_for_data(bool keep_alive) const noexcept;
  // True while closing a TCP socket could still lose bytes that were sent.
  bool awaits_acknowledgement() const noexcept { return unacknowledged_bytes() > 0; }
  size_t unacknowledged_bytes() const noexcept;
  // While the kernel is retransmitting, the time since the peer's last answered; else 0.
  double seconds_unanswered() const noexcept;

  // A descriptor travels with the first byte, on a local socket only.
  Transfer send(std::span<const std::byte> bytes, int descriptor = -1) const noexcept;
  Transfer receive(std::span<std::byte> bytes, Fd* descriptor = nullptr) const noexcept;
  Transfer send_parts(std::span<const iovec> parts) const noexcept;
  Transfer receive_parts(std::span<const iovec> parts) const noexcept;

 private:
  template <typename Open>
  static Socket adopt(bool is_tcp, Open open) noexcept;
  static Socket open_stream(int family) noexcept;
  Socket start_connecting(const void* address, socklen_t length) && noexcept;

  int fd_ = -1;
  bool is_tcp_ = false;
  unsigned generation_ = 0;
};

}  // namespace tutti
